/* The heap's descriptors. They are in host memory, because the CPU cannot read the ranges that they describe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { VRAM_GRANULE = 512 };
#define VRAM_BLOCK_MAX_BYTES ((size_t)1 << 47)

/* The streams whose work may still access a free block. Any higher number is the id of a created stream. */
enum {
    VRAM_NO_STREAM = 0,   /* none: the block is clean */
    VRAM_ALL_STREAMS = 1, /* after a synchronous free */
    VRAM_LEGACY_STREAM = 2,
    VRAM_FIRST_OTHER_STREAM = 3,
};

/* Each size class has its own regions, so that a long-lived block cannot retain a region that is far larger. */
enum vram_size_class { VRAM_CLASS_LARGE, VRAM_CLASS_SMALL, VRAM_CLASS_HUGE, VRAM_CLASS_COUNT };

enum vram_block_state {
    VRAM_BLOCK_UNUSED,   /* the descriptor describes no range */
    VRAM_BLOCK_FREE,     /* in a bin */
    VRAM_BLOCK_CACHED,   /* free, but in the size cache and not merged */
    VRAM_BLOCK_DETACHED, /* allocated. The caller may replace this with any higher state */
    VRAM_BLOCK_FIRST_CALLER_STATE,
};

/* A contiguous address range. The caller allocates it, and may embed it in a larger struct. */
struct vram_region {
    uintptr_t base;
    size_t bytes;
    enum vram_size_class size_class;
    struct vram_block *first;
    struct vram_region *prev, *next;
    /* For each interval of 2^VRAM_HINT_BITS bytes, a block that once overlapped it. May be NULL or stale. */
    struct vram_block **hints;
};

enum { VRAM_HINT_BITS = 16 };

/* Freeing a neighbour reads only the first cache line. No field is a char, whose stores would alias every other. */
struct vram_block {
    size_t bytes;
    struct vram_block *before, *after; /* its neighbours in the region */
    struct vram_block *prev, *next;    /* in its bin; `next` also links cached blocks and unused descriptors */
    struct vram_free_list *list;       /* if it is free or cached */
    uint64_t epoch;                    /* of the latest free that was merged into it */
    uint32_t bin;
    uint16_t size_class;
    uint16_t state;
    uintptr_t address;
    struct vram_region *region;
};
