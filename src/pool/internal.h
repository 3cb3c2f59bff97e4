/* What the pool's files call in each other. Each function needs the pool's lock and returns with it. Those marked as
 * blocking unlock it meanwhile, so a block that the caller has found but not allocated may then be gone. */
#pragma once

#include "pool/state.h"
#include "trace/log.h"

/* ---- reuse.c */

/* A free block, or the first of several free neighbours, that needs no more than `max_wait`; or NULL. It searches the
 * request's size class, and then the others whose regions the growth policy lets it share. */
struct vram_block *vram_pool_find_block(struct vram_pool *pool, struct vram_search_params *params,
                                        enum vram_wait max_wait);
/* Replaces `*block`, which a search has found, with the allocated block, and orders the request's stream after the work
 * that is pending on it. Sets `needs_synchronize` if the host must also synchronize before the block is used. */
vram_status vram_pool_allocate_found(struct vram_pool *pool, struct vram_block **block,
                                     struct vram_search_params *params, vram_stream handle, bool *needs_synchronize);
/* Synchronizes the device, after which every block that was free before is clean. Blocking. */
vram_status vram_pool_synchronize_locked(struct vram_pool *pool);

/* ---- free.c */

/* Frees every live block without a CUDA call, and logs each as released by a reset. */
void vram_pool_free_all_after_reset(struct vram_pool *pool);

/* ---- growth.c */

/* Allocates a block by the first reclaim step that succeeds, or records an allocation failure. Blocking. */
vram_status vram_pool_grow(struct vram_pool *pool, struct vram_pool_request *request, struct vram_search_params params,
                           struct vram_block **block);

/* ---- regions.c. VRAM_ERR_OUT_OF_MEMORY from the provider sets no last error. */

void vram_pool_count_reserved(struct vram_pool *pool, uintptr_t base, size_t bytes);
void vram_pool_count_released(struct vram_pool *pool, uintptr_t base, size_t bytes);

/* Adds a region, and sets `block` to its only block: clean, or unmapped if `is_paged`. If the provider has no memory,
 * `block` is NULL and that is no error. Needs the growth_mutex. Blocking. */
vram_status vram_pool_reserve_region(struct vram_pool *pool, size_t bytes, enum vram_size_class size_class,
                                     bool is_paged, struct vram_block **block);
/* The region is wholly free or wholly unmapped. Needs the release_mutex. Blocking. */
vram_status vram_pool_release_region(struct vram_pool *pool, struct vram_pool_region *region);
/* Drops a region whatever its blocks' states, without calling the provider or changing a counter. */
void vram_pool_forget_region(struct vram_pool *pool, struct vram_pool_region *region);

struct vram_range {
    uintptr_t start, end;
};

/* Decommits clean chunks outside `excluded`, and releases free regions, until the pool has no more than
 * `max_reserved_bytes` or nothing is left to release. Needs the growth_mutex if the provider has paging. Blocking. */
vram_status vram_pool_release_unused(struct vram_pool *pool, size_t max_reserved_bytes, struct vram_range excluded);
/* Likewise, but takes the growth_mutex, and synchronizes if pending blocks would free more pages. */
vram_status vram_pool_shrink(struct vram_pool *pool, size_t max_reserved_bytes);

/* ---- pages.c. These need the growth_mutex. */

/* Adjacent free and unmapped blocks that would serve a request once the unmapped part is committed. */
struct vram_span {
    struct vram_region *region; /* NULL if there is no span */
    struct vram_range range;
    size_t unmapped_bytes;
    size_t excess_bytes; /* of its last block */
};

void vram_pages_add_unmapped(struct vram_pool *pool, struct vram_block *block);
void vram_pages_remove_unmapped(struct vram_pool *pool, struct vram_block *block);
/* The span that needs the fewest new pages. */
struct vram_span vram_pages_find_span(struct vram_pool *pool, struct vram_search_params *params,
                                      enum vram_wait max_wait);
/* Sets `block` to the span's first block, if it is now all free. Running out of memory is no error. Blocking. */
vram_status vram_pages_commit_span(struct vram_pool *pool, struct vram_span span, struct vram_search_params *params,
                                   enum vram_wait max_wait, struct vram_block **block);
/* Commits the first `bytes` of an unmapped block, which become clean. After a failure, fewer have. Blocking. */
vram_status vram_pages_commit(struct vram_pool *pool, struct vram_block *unmapped, size_t bytes);
/* The part of vram_pool_release_unused that concerns chunks. Blocking. */
vram_status vram_pages_decommit(struct vram_pool *pool, size_t max_reserved_bytes, struct vram_range excluded);

/* The size of the chunk that starts at a page of a paged region, or 0. Needs only the lock. */
size_t vram_pages_get_chunk_bytes(const struct vram_region *region, uintptr_t address);

/* ---- fixed_limits.c. Call it with growth_mutex before a fixed reservation. Blocking. */
void vram_pool_fit_fixed_limits(struct vram_pool *pool);

/* ---- failure.c. Fills in the request's oom_info, and returns VRAM_ERR_OUT_OF_MEMORY. */
vram_status vram_pool_record_failure(struct vram_pool *pool, struct vram_pool_request *request, size_t needed_bytes);

/* ---- Counters */

/* With no limit set, limit_bytes is the GPU's size, which need not be a multiple of the granule. */
static inline size_t vram_pool_get_limit_headroom(const struct vram_pool *pool)
{
    return (pool->limit_bytes - pool->stats.reserved_bytes) / VRAM_GRANULE * VRAM_GRANULE;
}

/* What external allocations have charged to the pool's limit. A partition's limit is its own. */
static inline size_t vram_pool_get_external_share(const struct vram_pool *pool)
{
    const struct vram_provider *provider = pool->provider;
    if (!pool->external.entries || provider->pool_count > 1)
        return 0;
    return vram_min(provider->external_bytes,
                    vram_saturating_sub(vram_limit_get_charged_bytes(provider->limit), provider->reserved_bytes));
}

/* What the pool could still reserve, as of the last sample of the driver's free memory. */
static inline size_t vram_pool_get_headroom(const struct vram_pool *pool)
{
    return vram_min(vram_pool_get_limit_headroom(pool), vram_provider_get_available_bytes(pool->provider));
}

static inline size_t vram_pool_get_idle_bytes(const struct vram_pool *pool)
{
    return pool->stats.reserved_bytes - pool->used_bytes;
}

static inline size_t vram_pool_get_pending_bytes(const struct vram_pool *pool)
{
    return vram_pool_get_idle_bytes(pool) - pool->heap.clean.bytes;
}

VRAM_INLINE void vram_pool_count_used(struct vram_pool *pool, size_t bytes)
{
    pool->used_bytes += bytes;
    if (VRAM_UNLIKELY(pool->used_bytes > pool->peak_used_bytes))
        pool->peak_used_bytes = pool->used_bytes;
}

/* ---- Fast-path helpers */

VRAM_INLINE bool vram_is_logging(void)
{
    return VRAM_UNLIKELY(atomic_load_explicit(&vram_log_level, memory_order_relaxed));
}

/* The size cache takes only blocks under this fraction of peak use, and is flushed before a search once its blocks
 * together exceed the fraction. */
VRAM_INLINE bool vram_pool_fits_cache(const struct vram_pool *pool, size_t bytes)
{
    enum { PEAK_DIVISOR = 256 };
    return bytes <= pool->peak_used_bytes / PEAK_DIVISOR;
}

VRAM_INLINE struct vram_free_list *vram_pool_get_stream_list(struct vram_pool *pool, uint64_t stream)
{
    struct vram_stream_list *stream_list =
        stream < VRAM_LEGACY_STREAM ? NULL : vram_streams_find(&pool->streams, stream);
    return stream_list ? &stream_list->list : &pool->heap.clean;
}

/* ---- The provider's mutexes, which come before the pool's lock. Locking one is blocking. */

static inline void vram_pool_lock_mutex(struct vram_pool *pool, pthread_mutex_t *mutex)
{
    vram_unlock(&pool->lock);
    vram_mutex_lock(mutex);
    vram_lock(&pool->lock);
}

static inline void vram_pool_begin_growth(struct vram_pool *pool)
{
    vram_pool_lock_mutex(pool, &pool->provider->growth_mutex);
}

static inline void vram_pool_end_growth(struct vram_pool *pool)
{
    vram_mutex_unlock(&pool->provider->growth_mutex);
}

static inline void vram_pool_begin_release(struct vram_pool *pool)
{
    vram_pool_lock_mutex(pool, &pool->provider->release_mutex);
}

static inline void vram_pool_end_release(struct vram_pool *pool)
{
    vram_mutex_unlock(&pool->provider->release_mutex);
}
