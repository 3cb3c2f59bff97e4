/* How much a growing pool reserves, which regions a request may share, and how much a free releases. No driver calls;
 * each function needs the pool's lock.
 *
 * An allocation cannot release, so an idle region that is too small for the next request adds to the footprint:
 *   - A program with only async frees never releases. Its regions are made larger than its requests, to be reusable.
 *   - Synchronous frees at first release every idle region. Once they have released as much as the peak use, and the
 *     peak has not jumped, the program is repeating itself. The pool then regrows in one piece and keeps it.
 *   - Under high memory pressure a large request gets a region of its own size, and shares none that is much larger. */
#pragma once

#include "heap/heap.h"

struct vram_pool;

struct vram_growth_policy {
    size_t max_small_bytes;          /* of a request of VRAM_CLASS_SMALL */
    size_t max_large_bytes;          /* of a request of VRAM_CLASS_LARGE, and of a region of either class */
    size_t min_end_placed_bytes;     /* of a block that vram_get_placement puts at the end of a region */
    size_t max_unsynchronized_bytes; /* a synchronous free synchronizes once more than this is pending */
    size_t max_idle_bytes;           /* VRAM_MAX_IDLE, or SIZE_MAX if that is not set */
    bool is_high_pressure;
    bool has_synchronizing_frees;

    /* Reset, wholly or in part, when peak use rises. */
    struct vram_hysteresis {
        size_t peak_bytes;
        size_t released_bytes;
        size_t retained_bytes;      /* in use after the latest synchronizing free */
        size_t peak_reserved_bytes; /* before the pool regrew */
        bool keeps_target;          /* the pool has regrown towards its target size */
        unsigned overflow_count;    /* releases since then that found it above the target */
        unsigned merge_count;       /* releases that were made to replace several regions with one */
    } hysteresis;
};

void vram_growth_policy_init(struct vram_pool *pool, size_t max_idle_bytes);
/* After the pool has grown or shrunk. */
void vram_growth_policy_update(struct vram_pool *pool);

/* The size of a new region for the request. */
size_t vram_growth_policy_plan_growth(struct vram_pool *pool, const struct vram_search_params *params);
/* Its size class, which is the request's unless the region takes the pool past half of its capacity. */
enum vram_size_class vram_growth_policy_classify_region(const struct vram_pool *pool,
                                                        const struct vram_search_params *params);
/* The reserved bytes that may remain after a free has synchronized. */
size_t vram_growth_policy_plan_release(struct vram_pool *pool);

VRAM_INLINE enum vram_size_class vram_get_size_class(const struct vram_growth_policy *policy, size_t bytes)
{
    if (VRAM_UNLIKELY(bytes > policy->max_large_bytes))
        return VRAM_CLASS_HUGE;
    return bytes <= policy->max_small_bytes ? VRAM_CLASS_SMALL : VRAM_CLASS_LARGE;
}

/* The largest huge region that a request may use, and so retain. */
VRAM_INLINE size_t vram_get_max_region_bytes(const struct vram_growth_policy *policy, size_t bytes)
{
    return bytes + (policy->is_high_pressure ? bytes / 16 : bytes);
}

/* Where a request starts in a free block that a search has found. A big one goes at the region's end if the start is in
 * use, so that the free range between the two stays in one piece whichever is freed first. */
VRAM_INLINE uintptr_t vram_get_placement(const struct vram_growth_policy *policy, const struct vram_block *block,
                                         const struct vram_search_params *params)
{
    if (VRAM_LIKELY(params->bytes < policy->min_end_placed_bytes) || !block->before || block->after)
        return vram_get_aligned_address(block, params);
    return block->region->base + ((block->region->bytes - params->bytes) & ~params->offset_mask);
}
