/* Recovery from a device reset, which destroys the context's allocations, streams and events. */
#include "pool/deferred.h"
#include "pool/internal.h"

/* Paged regions stay, with all their pages free: a reset does not destroy the driver's virtual memory. */
static void drop_regions(struct vram_pool *pool)
{
    for (struct vram_region *region = pool->heap.regions, *next = NULL; region; region = next) {
        struct vram_region range = *region;
        next = region->next;
        if (vram_get_pool_region(region)->chunk_page_counts)
            continue;
        vram_pool_forget_region(pool, vram_get_pool_region(region));
        vram_provider_forget(pool->provider, range.bytes);
        vram_pool_count_released(pool, range.base, range.bytes);
    }
}

static void discard_contents(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
    vram_pool_free_all_after_reset(pool);
    vram_graphs_close(pool);
    pool->gpu->completed_epoch = atomic_fetch_add(&pool->gpu->epoch, 1);
    vram_streams_reclaim_all(pool);
    drop_regions(pool);
    pool->peak_used_bytes = pool->unsynchronized_bytes = 0;
    vram_unlock(&pool->lock);
}

/* Until the error is cleared, no call gives an old address to the driver or to the program. */
static VRAM_COLD void recover_from_reset(struct vram_provider *provider)
{
    vram_deferred_flush(); /* a later block may get the address of a deferred free */
    vram_mutex_lock(&provider->growth_mutex);
    vram_mutex_lock(&provider->release_mutex);
    if (provider->gpu->sticky_error == VRAM_STICKY_ERROR_RESET) {
        for (int i = 0; i < provider->pool_count; i++)
            discard_contents(provider->pools[i]);
        provider->has_context = false;
        provider->gpu->sticky_error = 0;
    }
    vram_mutex_unlock(&provider->release_mutex);
    vram_mutex_unlock(&provider->growth_mutex);
}

static bool recover_if_reset(struct vram_pool *pool)
{
    if (VRAM_LIKELY(pool->gpu->sticky_error != VRAM_STICKY_ERROR_RESET))
        return false;
    recover_from_reset(pool->provider);
    return true;
}

bool vram_pool_handle_reset(struct vram_pool *pool)
{
    if (!vram_stream_tracker.is_active)
        pool->gpu->ops->detect_reset(pool->gpu);
    return recover_if_reset(pool);
}

vram_status vram_pool_check_device(struct vram_pool *pool)
{
    if (!vram_stream_tracker.is_active)
        pool->gpu->ops->check_context(pool->gpu);
    recover_if_reset(pool);
    return pool->gpu->sticky_error ? vram_gpu_report_sticky_error(pool->gpu) : VRAM_OK;
}
