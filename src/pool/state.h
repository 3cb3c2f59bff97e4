/* The pool's state, private to this directory. */
#pragma once

#include "base/lock.h"
#include "pool/external.h"
#include "pool/graphs.h"
#include "pool/growth_policy.h"
#include "pool/pool.h"
#include "pool/streams.h"
#include "pool/table.h"

/* Why a free cannot take the fast path. */
enum {
    VRAM_SLOW_FREE_RELEASE = 1,    /* VRAM_POOL=off, or VRAM_MAX_IDLE */
    VRAM_SLOW_FREE_NO_STREAMS = 4, /* no work is ever queued */
    VRAM_SLOW_FREE_GRAPHS = 8,
    VRAM_SLOW_FREE_HOST_ACCESSIBLE = 16, /* pinned and managed memory */
};

struct vram_pool_region {
    struct vram_region range;
    struct vram_pool *pool;
    struct vram_pool_region *next_unused; /* under the release_mutex */
    /* NULL unless the region is paged: its pages are committed in chunks, and the rest are unmapped blocks. For each
     * page, the length in pages of the chunk that starts there, or 0. */
    uint16_t *chunk_page_counts;
};

struct vram_pool {
    union {
        struct vram_pool_header header;
        struct { /* the same members, for this directory's code */
            struct vram_gpu *gpu;
            struct vram_provider *provider;
            struct vram_device_label label;
            size_t limit_bytes;
        };
    };
    struct vram_lock lock;
    unsigned slow_free_flags;
    bool is_growth_exclusive;    /* other requests queue behind one that they keep overtaking */
    size_t used_bytes;           /* of live and retained blocks, after rounding */
    size_t peak_used_bytes;      /* since the last trim */
    size_t unsynchronized_bytes; /* of the synchronous frees since the pool last synchronized */
    vram_stats stats;            /* vram_pool_get_stats computes the free bytes and the live blocks */
    struct vram_table table;
    struct vram_growth_policy policy;

    bool keeps_regions;                        /* false with VRAM_POOL=off */
    struct vram_pool_region *releasing_region; /* from the driver's free until that is counted */
    struct vram_block *unmapped_blocks;        /* of the paged regions; changes only under the growth_mutex */

    struct vram_graphs graphs;

    struct vram_heap heap;
    struct vram_streams streams;
    struct vram_external_list external;
};

static inline struct vram_pool_region *vram_get_pool_region(const struct vram_region *region)
{
    return (struct vram_pool_region *)region;
}
