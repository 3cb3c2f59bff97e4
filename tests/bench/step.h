/* One call of a workload, and the loop that makes such calls. Shared by C and C++. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { STEP_BYTES_BITS = 40, STEP_SLOT_BITS = 23 };

/* Eight bytes, so that reading a workload takes little cache from the allocator under test. */
struct step {
    uint64_t is_free : 1;
    uint64_t slot : STEP_SLOT_BITS;   /* where the block's pointer is kept */
    uint64_t bytes : STEP_BYTES_BITS; /* also on a free, which some allocators need */
};

/* A block's stream is chosen by the low bits of its size, which rounding hides from the allocator. */
struct streams {
    void *const *handles;
    size_t mask;
};

/* Defines a allocator's loop, so that each allocator is called directly, as its users call it. False if a call failed.
 */
#define REPLAY(name, allocate, release) \
    static bool name(const struct step *steps, size_t count, void **slots, struct streams streams) \
    { \
        for (const struct step *step = steps; step < steps + count; step++) { \
            void **slot = &slots[step->slot], *stream = streams.handles[step->bytes & streams.mask]; \
            if (!(step->is_free ? release(*slot, step->bytes, stream) : allocate(slot, step->bytes, stream))) \
                return false; \
        } \
        return true; \
    }
