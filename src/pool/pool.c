/* Creating, locking and closing a pool. */
#include "base/error.h"
#include "pool/internal.h"

#include <stdlib.h>

vram_status vram_pool_create(struct vram_pool **out, int index, struct vram_provider *provider,
                             const struct vram_device_label *label, const struct vram_settings *settings)
{
    struct vram_pool *pool = calloc(1, sizeof *pool);
    if (!pool || !vram_table_reserve(&pool->table, 0)) {
        free(pool);
        return VRAM_FAIL_NO_HOST_MEMORY();
    }
    *out = provider->pools[provider->pool_count++] = pool;
    pool->header = (struct vram_pool_header){
        .gpu = provider->gpu,
        .provider = provider,
        .label = *label,
        .limit_bytes = vram_min(label->limit_bytes, provider->total_bytes),
        .index = index,
    };
    pool->keeps_regions = settings->pool;

    size_t max_idle_bytes = vram_resolve_amount(settings->max_idle.amount, provider->total_bytes);
    vram_growth_policy_init(pool, settings->max_idle.given ? vram_min(max_idle_bytes, pool->limit_bytes) : SIZE_MAX);
    if (!pool->keeps_regions || (label->growth && pool->policy.max_idle_bytes < pool->limit_bytes))
        pool->slow_free_flags |= VRAM_SLOW_FREE_RELEASE;
    if (!pool->gpu->queues_work)
        pool->slow_free_flags |= VRAM_SLOW_FREE_NO_STREAMS;
    if (provider->host_accessible)
        pool->slow_free_flags |= VRAM_SLOW_FREE_HOST_ACCESSIBLE;
    vram_heap_init(&pool->heap, sizeof(struct vram_live_block));
    vram_streams_init(pool);
    return VRAM_OK;
}

void vram_pool_close(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
    vram_graphs_close(pool);
    vram_pool_shrink(pool, 0);
    vram_streams_reclaim(pool);
    while (pool->heap.regions)
        vram_pool_forget_region(pool, vram_get_pool_region(pool->heap.regions));
    vram_streams_close(pool);
    vram_unlock(&pool->lock);
}

void vram_pool_destroy(struct vram_pool *pool)
{
    vram_table_destroy(&pool->table);
    vram_heap_destroy(&pool->heap);
    free(pool);
}

void vram_pool_lock(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
}

void vram_pool_unlock(struct vram_pool *pool)
{
    vram_unlock(&pool->lock);
}

void vram_pool_unlock_after_fork(struct vram_pool *pool, bool in_child)
{
    vram_unlock_after_fork(&pool->lock, in_child);
}
