/* Safe reuse. A free block's list says what may still access it, and a request is ordered after that work:
 *
 *                    clean, or the request's stream    another stream        all streams
 *   async            no wait                           stream_wait_event     device synchronization
 *   synchronous      no wait                           device synchronization
 *
 * Only vram_pool_grow accepts a block that needs a wait, and only when the pool cannot grow. */
#include "base/error.h"
#include "pool/internal.h"

static struct vram_block *find_in_class(const struct vram_heap *heap, const struct vram_search_params *params,
                                        enum vram_wait max_wait)
{
    struct vram_block *block = params->offset_mask ? NULL : vram_heap_find(heap, params);
    return block ? block : vram_heap_search(heap, params, max_wait);
}

struct vram_block *vram_pool_find_block(struct vram_pool *pool, struct vram_search_params *params,
                                        enum vram_wait max_wait)
{
    VRAM_ASSERT_LOCKED(&pool->lock);
    if (params->bytes > vram_pool_get_idle_bytes(pool))
        return NULL;
    vram_streams_reclaim(pool);
    params->stream_list = vram_pool_get_stream_list(pool, params->stream);
    struct vram_block *block = find_in_class(&pool->heap, params, max_wait);
    if (block || params->size_class == VRAM_CLASS_SMALL)
        return block;
    struct vram_search_params other_class = *params;
    other_class.size_class = params->size_class == VRAM_CLASS_LARGE ? VRAM_CLASS_HUGE : VRAM_CLASS_LARGE;
    other_class.max_region_bytes = vram_get_max_region_bytes(&pool->policy, params->bytes);
    return find_in_class(&pool->heap, &other_class, max_wait);
}

vram_status vram_pool_allocate_found(struct vram_pool *pool, struct vram_block **block,
                                     struct vram_search_params *params, vram_stream handle, bool *needs_synchronize)
{
    VRAM_ASSERT_LOCKED(&pool->lock);
    if (!vram_heap_reserve_descriptors(&pool->heap))
        return VRAM_FAIL_NO_HOST_MEMORY();

    params->stream_list = vram_pool_get_stream_list(pool, params->stream);
    uintptr_t address = vram_get_placement(&pool->policy, *block, params);
    bool has_stream_wait = false;
    for (const struct vram_block *part = *block; part && part->address < address + params->bytes; part = part->after) {
        enum vram_wait wait = vram_get_required_wait(part->list, params);
        *needs_synchronize |= wait == VRAM_WAIT_HOST;
        if (wait == VRAM_WAIT_STREAM) {
            vram_status status = vram_streams_wait_for_block(pool, handle, part);
            if (status == VRAM_ERR_CAPTURING)
                *needs_synchronize = true;
            else if (status != VRAM_OK)
                return status;
            has_stream_wait = true;
        }
    }
    *block = vram_heap_allocate_at(&pool->heap, *block, address, params->bytes);
    vram_pool_count_used(pool, params->bytes);
    if (has_stream_wait) { /* vram_streams_find_pending_list must see the other stream's work as this one's */
        struct vram_free_list *list = NULL;
        *needs_synchronize |= vram_streams_record_free(pool, params->stream, handle, &list) == VRAM_OK &&
                              list == &pool->streams.synchronous;
    }
    return VRAM_OK;
}

vram_status vram_pool_synchronize_locked(struct vram_pool *pool)
{
    pool->stats.device_waits += pool->gpu->queues_work;
    pool->unsynchronized_bytes = 0;
    vram_unlock(&pool->lock);
    vram_status status = vram_gpu_synchronize(pool->gpu);
    vram_lock(&pool->lock);
    vram_streams_reclaim_all(pool);
    return status;
}

vram_status vram_pool_synchronize(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
    vram_status status = vram_pool_synchronize_locked(pool);
    vram_unlock(&pool->lock);
    return status;
}
