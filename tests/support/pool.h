/* Shorthands for tests of the public API. Each fails the test if its call fails. */
#pragma once

#include "support/support.h"

static inline void *block_of(size_t bytes)
{
    void *block = NULL;
    assert_ok(vram_malloc(&block, bytes));
    return block;
}

static inline vram_stats stats_of(vram_device *device)
{
    vram_stats stats;
    assert_ok(vram_device_stats(device, &stats));
    return stats;
}

#define assert_allocation_fails(bytes, cause) \
    do { \
        void *block_ = &block_; \
        assert_fails(vram_malloc(&block_, bytes), VRAM_ERR_OUT_OF_MEMORY, "(cause: " cause ")"); \
        ck_assert_ptr_null(block_); \
    } while (0)
