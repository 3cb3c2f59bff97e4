/* Allocation: from the size cache, then the best fit, then a longer search, and last by vram_pool_grow. */
#include "base/error.h"
#include "pool/inspect.h"
#include "pool/internal.h"

VRAM_INLINE struct vram_search_params make_search_params(struct vram_pool *pool, size_t bytes, uint64_t stream)
{
    struct vram_search_params params = {
        .bytes = vram_round_up(bytes, VRAM_GRANULE),
        .stream = stream,
        .stream_list = vram_pool_get_stream_list(pool, stream),
        .size_class = vram_get_size_class(&pool->policy, bytes),
    };
    if (VRAM_UNLIKELY(params.size_class == VRAM_CLASS_HUGE))
        params.max_region_bytes = vram_get_max_region_bytes(&pool->policy, params.bytes);
    return params;
}

/* Constant time. NULL if the request needs a longer search, a wait or host memory. */
VRAM_INLINE struct vram_block *allocate_ready_block(struct vram_pool *pool, const struct vram_search_params *params)
{
    struct vram_block *block = vram_heap_allocate_cached(&pool->heap, params, pool->gpu->completed_epoch);
    if (!block) {
        if (!vram_pool_fits_cache(pool, pool->heap.cached_bytes))
            vram_heap_flush_cache(&pool->heap, pool->gpu->completed_epoch);
        block = vram_heap_find(&pool->heap, params);
        if (VRAM_UNLIKELY(!block || !pool->heap.free_descriptors))
            return NULL;
        uintptr_t address = vram_get_placement(&pool->policy, block, params);
        if (VRAM_LIKELY(address == block->address))
            vram_heap_allocate(&pool->heap, block, params->bytes);
        else
            block = vram_heap_allocate_at(&pool->heap, block, address, params->bytes);
    }
    vram_pool_count_used(pool, params->bytes);
    return block;
}

/* The block's `allocation` has been set to these values. */
VRAM_INLINE void make_live(struct vram_pool *pool, struct vram_live_block *live, void *pointer, size_t bytes,
                           const struct vram_tag *tag, uint64_t stream)
{
    VRAM_ASSERT(live->block.state == VRAM_BLOCK_DETACHED && pool->used_bytes <= pool->stats.reserved_bytes);
    live->block.state = VRAM_BLOCK_LIVE;
    live->stream = stream;
    pool->stats.allocations++;
    pool->stats.live_bytes += bytes;
    if (VRAM_UNLIKELY(pool->stats.live_bytes > pool->stats.peak_live_bytes))
        pool->stats.peak_live_bytes = pool->stats.live_bytes;
    vram_table_add(&pool->table, live, pointer);
    vram_tag_retain(tag);
}

bool vram_pool_allocate_fast(struct vram_pool *pool, void **out, size_t bytes, uint64_t stream, struct vram_site *site,
                             const struct vram_allocation *model)
{
    vram_lock(&pool->lock);
    struct vram_search_params params = make_search_params(pool, bytes, stream);
    bool is_eligible = !vram_is_logging() && !pool->gpu->sticky_error && !pool->is_growth_exclusive;
    struct vram_live_block *live = is_eligible ? (struct vram_live_block *)allocate_ready_block(pool, &params) : NULL;
    if (VRAM_LIKELY(live)) {
        void *pointer = (void *)live->block.address;
        const struct vram_tag *tag = model->tag;
        size_t cols = model->bytes ? model->cols : bytes;
        live->allocation = *model;
        live->allocation.pointer = *out = pointer;
        live->allocation.bytes = bytes;
        live->allocation.cols = cols;
        live->allocation.site = site;
        make_live(pool, live, pointer, bytes, tag, stream);
    }
    vram_unlock(&pool->lock);
    return live;
}

static vram_status allocate_block(struct vram_pool *pool, struct vram_pool_request *request, struct vram_block **block)
{
    struct vram_search_params params = make_search_params(pool, request->padded_bytes, request->stream.id);
    if (request->is_page_aligned)
        params.offset_mask = VRAM_DRIVER_PAGE_BYTES - 1;
    else if ((*block = allocate_ready_block(pool, &params)))
        return VRAM_OK;

    if (!vram_table_reserve(&pool->table, pool->stats.allocations - pool->stats.frees))
        return VRAM_FAIL_NO_HOST_MEMORY();
    if (!(*block = vram_pool_find_block(pool, &params, VRAM_WAIT_NONE))) {
        vram_streams_poll(pool, params.stream);
        *block = vram_pool_find_block(pool, &params, VRAM_WAIT_NONE);
    }
    bool needs_synchronize = false;
    return *block ? vram_pool_allocate_found(pool, block, &params, request->stream.handle, &needs_synchronize)
                  : vram_pool_grow(pool, request, params, block);
}

static VRAM_COLD vram_status allocate_block_with_graphs(struct vram_pool *pool, struct vram_pool_request *request,
                                                        struct vram_block **block)
{
    struct vram_graph *graph = NULL;
    vram_graphs_collect(pool);
    vram_status status = vram_graph_enter(pool, request->capture, &graph);
    if (graph)
        status = vram_graph_reuse(pool, graph, request->stream.handle,
                                  vram_round_up(request->padded_bytes, VRAM_GRANULE), block);
    if (status == VRAM_OK && !*block)
        status = allocate_block(pool, request, block);
    if (status != VRAM_OK) {
        vram_graph_leave(pool, graph);
    } else if (request->capture) {
        ((struct vram_live_block *)*block)->graph = graph;
        request->allocation.graph_use = VRAM_ALLOCATED_IN_CAPTURE;
    }
    return status;
}

static void log_allocation(const struct vram_pool *pool, const struct vram_live_block *live,
                           const struct vram_pool_request *request)
{
    vram_log_event(&(struct vram_event){.kind = VRAM_EVENT_ALLOCATE,
                                        .counters = vram_pool_get_counters(pool),
                                        .allocation = &live->allocation,
                                        .stream = (uintptr_t)request->stream.handle,
                                        .no_wait = request->no_wait,
                                        .bytes = live->block.bytes});
}

vram_status vram_pool_allocate(struct vram_pool *pool, struct vram_pool_request *request)
{
    vram_lock(&pool->lock);
    if (VRAM_UNLIKELY(pool->is_growth_exclusive)) {
        vram_pool_begin_growth(pool); /* only to wait until that request has finished */
        vram_pool_end_growth(pool);
    }
    struct vram_block *block = NULL;
    vram_status status = VRAM_UNLIKELY(request->capture || pool->slow_free_flags & VRAM_SLOW_FREE_GRAPHS)
                             ? allocate_block_with_graphs(pool, request, &block)
                             : allocate_block(pool, request, &block);
    if (status == VRAM_OK) {
        struct vram_live_block *live = (struct vram_live_block *)block;
        uintptr_t mask = request->alignment_mask;
        void *pointer = (void *)((block->address + request->guard_bytes + mask) & ~mask);
        live->allocation = request->allocation; /* first: reading a field that was just stored would stall the copy */
        live->allocation.pointer = request->allocation.pointer = pointer;
        make_live(pool, live, pointer, request->allocation.bytes, request->allocation.tag, request->stream.id);
        if (vram_is_logging())
            log_allocation(pool, live, request);
    }
    vram_unlock(&pool->lock);
    return status;
}
