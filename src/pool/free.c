/* Freeing. A synchronous free is also where the pool synchronizes, amortized over many frees: its blocks then become
 * reusable, and idle regions are released. */
#include "base/error.h"
#include "pool/inspect.h"
#include "pool/internal.h"

VRAM_INLINE void count_free(struct vram_pool *pool, const struct vram_live_block *live)
{
    VRAM_ASSERT(live->block.state == VRAM_BLOCK_LIVE);
    pool->stats.frees++;
    pool->stats.live_bytes -= live->allocation.bytes;
    pool->used_bytes -= live->block.bytes;
}

/* `list` is that of the work which may still access the block, and `stream` is the free's. */
VRAM_INLINE void return_to_heap(struct vram_pool *pool, struct vram_live_block **link, struct vram_free_list *list,
                                uint64_t stream)
{
    struct vram_heap *heap = &pool->heap;
    struct vram_live_block *live = *link;
    uint64_t epoch = pool->gpu->epoch;
    vram_table_remove(link);
    vram_tag_release(live->allocation.tag);
    if (!vram_pool_fits_cache(pool, live->block.bytes)) {
        vram_heap_free(heap, &live->block, list, epoch);
        return;
    }
    if (VRAM_UNLIKELY(heap->cached_count >= VRAM_MAX_CACHED))
        vram_heap_flush_cache(heap, pool->gpu->completed_epoch);
    vram_heap_cache_block(heap, &live->block, list, epoch, stream);
}

VRAM_INLINE size_t get_free_bytes(const struct vram_block *block)
{
    return block && block->state == VRAM_BLOCK_FREE ? block->bytes : 0;
}

/* What a synchronous free withholds until the next synchronization: the block, and a free range that it cuts off. */
VRAM_INLINE size_t get_withheld_bytes(const struct vram_block *block)
{
    return block->bytes + vram_min(get_free_bytes(block->before), get_free_bytes(block->after));
}

VRAM_INLINE vram_status record_async_free(struct vram_pool *pool, const struct vram_live_block *live,
                                          struct vram_stream_ref stream, struct vram_free_list **list)
{
    if (live->allocation.is_same_stream) {
        *list = vram_streams_record_same_stream_free(pool, stream.id);
        return VRAM_OK;
    }
    struct vram_stream_list *found = vram_streams_find(&pool->streams, stream.id);
    if (!vram_is_covered_by_deferred_event(&pool->heap, found))
        return vram_streams_record_free(pool, stream.id, stream.handle, list);
    *list = &found->list;
    return VRAM_OK;
}

/* Sets `list` for a free that needs no synchronization. False if it does, or if the stream is not this GPU's. */
VRAM_INLINE bool prepare_fast_free(struct vram_pool *pool, const struct vram_live_block *live,
                                   struct vram_stream_ref stream, struct vram_free_list **list)
{
    if (stream.id != VRAM_ALL_STREAMS)
        return record_async_free(pool, live, stream, list) == VRAM_OK;
    size_t bytes = get_withheld_bytes(&live->block);
    if (pool->unsynchronized_bytes + bytes > pool->policy.max_unsynchronized_bytes)
        return false;
    pool->unsynchronized_bytes += bytes;
    *list = &pool->streams.synchronous;
    return true;
}

bool vram_pool_free_fast(struct vram_pool *pool, void *pointer, struct vram_stream_ref stream)
{
    vram_lock(&pool->lock);
    struct vram_live_block **link = vram_table_find(&pool->table, pointer);
    struct vram_free_list *list = NULL;
    bool is_eligible = *link && !vram_is_logging() && !pool->gpu->sticky_error && !pool->slow_free_flags &&
                       prepare_fast_free(pool, *link, stream, &list);
    if (VRAM_LIKELY(is_eligible)) {
        count_free(pool, *link);
        return_to_heap(pool, link, list, stream.id);
    }
    vram_unlock(&pool->lock);
    return is_eligible;
}

static void count_and_log_free(struct vram_pool *pool, const struct vram_live_block *live,
                               const struct vram_pool_free *call)
{
    count_free(pool, live);
    if (vram_is_logging())
        vram_log_event(&(struct vram_event){.kind = VRAM_EVENT_FREE,
                                            .counters = vram_pool_get_counters(pool),
                                            .allocation = &live->allocation,
                                            .stream = (uintptr_t)call->stream.handle,
                                            .synchronized = call->synchronizes,
                                            .released_by_reset = call->by_reset,
                                            .site = call->site});
}

static VRAM_COLD vram_status free_block_with_graphs(struct vram_pool *pool, struct vram_live_block **link,
                                                    const struct vram_pool_free *call, struct vram_free_list *list)
{
    struct vram_live_block *live = *link;
    struct vram_graph *freeing_graph = NULL;
    vram_status status = vram_graph_enter(pool, call->capture, &freeing_graph);
    if (status != VRAM_OK)
        return status;
    count_and_log_free(pool, live, call);
    const struct vram_tag *tag = live->allocation.tag;
    vram_table_remove(link);
    if (!vram_graphs_retain(pool, live, freeing_graph, call->stream.handle))
        vram_heap_free(&pool->heap, &live->block, list, pool->gpu->epoch);
    vram_tag_release(tag);
    vram_graph_leave(pool, freeing_graph);
    return VRAM_OK;
}

static vram_status free_block(struct vram_pool *pool, const struct vram_pool_free *call)
{
    struct vram_live_block **link = vram_table_find(&pool->table, call->pointer);
    if (VRAM_UNLIKELY(!*link))
        return VRAM_ERR_INVALID_POINTER;
    if (VRAM_UNLIKELY(pool->gpu->sticky_error == VRAM_STICKY_ERROR_FORKED))
        return vram_report_forked();

    struct vram_stream_ref stream = pool->slow_free_flags & VRAM_SLOW_FREE_NO_STREAMS ? VRAM_COMPLETED : call->stream;
    struct vram_free_list *list = stream.id == VRAM_NO_STREAM ? &pool->heap.clean : &pool->streams.synchronous;
    if (stream.id >= VRAM_LEGACY_STREAM) {
        vram_status status = record_async_free(pool, *link, stream, &list);
        if (status != VRAM_OK)
            return status;
    } else if (stream.id == VRAM_NO_STREAM && pool->gpu->queues_work) {
        list = vram_streams_find_pending_list(pool, (*link)->stream);
    }
    if (call->stream.id == VRAM_ALL_STREAMS)
        pool->unsynchronized_bytes += get_withheld_bytes(&(*link)->block);
    if (VRAM_UNLIKELY(call->capture || (*link)->allocation.graph_use == VRAM_ALLOCATED_IN_CAPTURE))
        return free_block_with_graphs(pool, link, call, list);
    count_and_log_free(pool, *link, call);
    return_to_heap(pool, link, list, stream.id);
    return VRAM_OK;
}

void vram_pool_free_all_after_reset(struct vram_pool *pool)
{
    for (size_t bucket = 0; bucket <= SIZE_MAX >> pool->table.shift; bucket++) {
        for (const struct vram_live_block *live = NULL; (live = pool->table.buckets[bucket]);)
            free_block(pool, &(struct vram_pool_free){live->allocation.pointer, VRAM_SYNCHRONOUS, .by_reset = true});
    }
}

/* With VRAM_POOL=off each block is a region. If the driver fails to release it, the pool keeps it. */
static VRAM_COLD vram_status free_block_and_region(struct vram_pool *pool, const struct vram_pool_free *call)
{
    vram_pool_begin_release(pool);
    const struct vram_live_block *live = *vram_table_find(&pool->table, call->pointer);
    struct vram_region *region = live ? live->block.region : NULL;
    vram_status status = free_block(pool, call);
    vram_streams_reclaim(pool);
    if (region && vram_region_is_free(region))
        vram_pool_release_region(pool, vram_get_pool_region(region));
    vram_pool_end_release(pool);
    return status;
}

static vram_status synchronize_and_release(struct vram_pool *pool)
{
    vram_status status = vram_pool_synchronize_locked(pool);
    vram_growth_policy_update(pool);
    size_t max_reserved_bytes = vram_growth_policy_plan_release(pool);
    if (status == VRAM_OK && pool->label.growth && pool->stats.reserved_bytes > max_reserved_bytes)
        status = vram_pool_shrink(pool, max_reserved_bytes);
    return status;
}

/* The block has been freed whether or not this succeeds, so a failure is left for the next call to report. */
static void reclaim_after_free(struct vram_pool *pool, const struct vram_pool_free *call)
{
    bool may_synchronize =
        call->stream.id == VRAM_ALL_STREAMS && !call->stream.handle && !call->no_wait && !call->synchronizes;
    if (may_synchronize && pool->unsynchronized_bytes > pool->policy.max_unsynchronized_bytes)
        synchronize_and_release(pool);
    else if (pool->slow_free_flags & VRAM_SLOW_FREE_RELEASE &&
             vram_pool_get_idle_bytes(pool) > pool->policy.max_idle_bytes)
        vram_pool_shrink(pool, pool->used_bytes + pool->policy.max_idle_bytes);
}

vram_status vram_pool_free(struct vram_pool *pool, const struct vram_pool_free *call)
{
    vram_lock(&pool->lock);
    vram_status status = VRAM_LIKELY(pool->keeps_regions) ? free_block(pool, call) : free_block_and_region(pool, call);
    if (status == VRAM_OK && pool->keeps_regions && !pool->gpu->sticky_error)
        reclaim_after_free(pool, call);
    vram_unlock(&pool->lock);
    return status;
}

vram_status vram_pool_synchronize_after_free(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
    vram_status status = synchronize_and_release(pool);
    vram_unlock(&pool->lock);
    return status;
}
