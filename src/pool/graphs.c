#include "base/error.h"
#include "pool/inspect.h"
#include "pool/internal.h"

#include <stdlib.h>
#include <time.h>
#include <utlist.h>

/* The driver reports a graph's end after about 0.1 ms. Each timeout halves the next. Polls are counted, since a
 * deadline could expire while the whole process is stopped, before the driver's thread has run. */
enum { POLL_INTERVAL_NS = 100000, MAX_POLL_COUNT = 640, MAX_HALVING_COUNT = 6 };

/* What one stream of a capture has freed, for its later requests. */
struct vram_capture_stream {
    vram_stream stream;
    struct vram_capture_dependencies dependencies; /* these two are of the latest free */
    struct vram_gpu_event *event;
    bool is_of_earlier_capture; /* in the group, so the order holds already */
    struct vram_capture_stream *next;
    struct vram_bins bins;
};

/* A graph, or all those of one group. */
struct vram_graph {
    atomic_int reference_count; /* the pool, and CUDA until each graph ends */
    uint64_t capture_id;        /* the latest */
    uint64_t group;
    size_t user_count;           /* calls under way, and blocks that were allocated in it and are not reusable */
    struct vram_block *retained; /* those that no request can reuse */
    struct vram_capture_stream *streams;
    struct vram_graph *prev, *next;
};

static _Atomic uint64_t ended_graph_count; /* of all pools' graphs */

static void drop_reference(struct vram_graph *graph)
{
    if (atomic_fetch_sub(&graph->reference_count, 1) == 1)
        free(graph);
}

/* On a thread of the driver's, which may neither call CUDA nor block, and perhaps after the pool has closed. */
static void on_graph_destroyed(void *graph)
{
    drop_reference(graph);
    ended_graph_count++;
}

/* A GPU with a sticky error will replay nothing. */
static bool has_ended(const struct vram_pool *pool, const struct vram_graph *graph)
{
    return graph->reference_count == 1 || pool->gpu->sticky_error;
}

/* A graph may be launched on any stream, so its calls are ordered as synchronous calls are. */
vram_status vram_pool_find_capture(struct vram_pool *pool, struct vram_stream_ref *stream, struct vram_capture *capture)
{
    stream->id = VRAM_ALL_STREAMS;
    capture->group = 0;
    return pool->gpu->ops->get_capture_info(pool->gpu, stream->handle, capture);
}

static struct vram_graph *find_or_add_group(struct vram_pool *pool, uint64_t group)
{
    struct vram_graph *graph = NULL;
    DL_FOREACH (pool->graphs.all, graph)
        if (group && graph->group == group && !has_ended(pool, graph))
            return graph;
    if ((graph = calloc(1, sizeof *graph))) {
        graph->reference_count = 1;
        graph->capture_id = UINT64_MAX;
        graph->group = group;
        DL_PREPEND(pool->graphs.all, graph);
        pool->slow_free_flags |= VRAM_SLOW_FREE_GRAPHS;
    }
    return graph;
}

/* After a failure the destructor still runs, and vram_graphs_collect then removes a record that has no other graph. */
static vram_status add_capture(struct vram_pool *pool, struct vram_graph *graph, const struct vram_capture *capture)
{
    graph->reference_count++;
    vram_status status = pool->gpu->ops->add_graph_destructor(pool->gpu, capture->graph, on_graph_destroyed, graph);
    if (status != VRAM_OK)
        return status;
    graph->capture_id = capture->id;
    for (struct vram_capture_stream *stream_blocks = graph->streams; stream_blocks; stream_blocks = stream_blocks->next)
        stream_blocks->is_of_earlier_capture = true;
    return VRAM_OK;
}

vram_status vram_graph_enter(struct vram_pool *pool, const struct vram_capture *capture, struct vram_graph **graph)
{
    *graph = NULL;
    if (!capture || capture->state != VRAM_CAPTURING)
        return VRAM_OK;
    DL_SEARCH_SCALAR(pool->graphs.all, *graph, capture_id, capture->id);
    if (!*graph) {
        struct vram_graph *record = find_or_add_group(pool, capture->group);
        vram_status status = record ? add_capture(pool, record, capture) : VRAM_FAIL_NO_HOST_MEMORY();
        if (status != VRAM_OK)
            return status;
        *graph = record;
    }
    (*graph)->user_count++;
    return VRAM_OK;
}

static void remove_if_unused(struct vram_pool *pool, struct vram_graph *graph)
{
    if (graph->user_count || graph->retained || graph->streams || !has_ended(pool, graph))
        return;
    DL_DELETE(pool->graphs.all, graph);
    drop_reference(graph);
    if (!pool->graphs.all)
        pool->slow_free_flags &= ~(unsigned)VRAM_SLOW_FREE_GRAPHS;
}

void vram_graph_leave(struct vram_pool *pool, struct vram_graph *graph)
{
    if (!graph)
        return;
    graph->user_count--;
    remove_if_unused(pool, graph);
}

/* ---- Retained blocks. The log and failure reports list them with the site of their last owner. */

static struct vram_live_block *get_descriptor(struct vram_block *block)
{
    return (struct vram_live_block *)block;
}

static void log_retained_block(struct vram_pool *pool, struct vram_block *block, enum vram_event_kind kind)
{
    if (vram_is_logging())
        vram_log_event(&(struct vram_event){.kind = kind,
                                            .counters = vram_pool_get_counters(pool),
                                            .allocation = &get_descriptor(block)->allocation,
                                            .bytes = block->bytes});
}

static void retain_block(struct vram_pool *pool, struct vram_block *block, struct vram_allocation last_owner,
                         struct vram_capture_stream *stream_blocks)
{
    if (stream_blocks)
        vram_bins_add(&stream_blocks->bins, block);
    block->state = VRAM_BLOCK_RETAINED;
    get_descriptor(block)->capture_stream = stream_blocks;
    get_descriptor(block)->allocation = (struct vram_allocation){.pointer = (void *)block->address,
                                                                 .bytes = block->bytes,
                                                                 .rows = 1,
                                                                 .cols = block->bytes,
                                                                 .site = last_owner.site,
                                                                 .tag = last_owner.tag,
                                                                 .kind = VRAM_KIND_GRAPH};
    vram_tag_retain(last_owner.tag);
    pool->graphs.retained_bytes += block->bytes;
    pool->used_bytes += block->bytes;
    log_retained_block(pool, block, VRAM_EVENT_ALLOCATE);
}

static void unretain_block(struct vram_pool *pool, struct vram_block *block)
{
    if (get_descriptor(block)->capture_stream)
        vram_bins_remove(&get_descriptor(block)->capture_stream->bins, block);
    block->state = VRAM_BLOCK_DETACHED;
    pool->graphs.retained_bytes -= block->bytes;
    pool->used_bytes -= block->bytes;
    log_retained_block(pool, block, VRAM_EVENT_FREE);
    vram_tag_release(get_descriptor(block)->allocation.tag);
}

/* ---- Reuse within a capture */

static struct vram_capture_stream *find_capture_stream(const struct vram_graph *graph, vram_stream stream)
{
    struct vram_capture_stream *stream_blocks = NULL;
    LL_SEARCH_SCALAR(graph->streams, stream_blocks, stream, stream);
    return stream_blocks;
}

/* A destroyed stream's handle can come back as another branch of the capture, and threads share the per-thread one.
 * Waiting for the event adds edges to the program's graph, so it is done only if the graph does not show the order
 * already. */
static vram_status order_after_last_free(struct vram_gpu *gpu, const struct vram_capture_stream *stream_blocks)
{
    return stream_blocks->is_of_earlier_capture ||
                   gpu->ops->stream_depends_on(gpu, stream_blocks->stream, stream_blocks->dependencies)
               ? VRAM_OK
               : gpu->ops->stream_wait_event(gpu, stream_blocks->stream, stream_blocks->event);
}

/* The clean bytes after `block`. Sets `unmapped` to the unmapped block after those, or NULL. */
static size_t get_clean_bytes_after(const struct vram_pool *pool, const struct vram_block *block,
                                    struct vram_block **unmapped)
{
    bool clean = vram_is_free_on(block->after, &pool->heap.clean);
    struct vram_block *beyond = clean ? block->after->after : block->after;
    *unmapped = beyond && beyond->state == VRAM_BLOCK_UNMAPPED ? beyond : NULL;
    return clean ? block->after->bytes : 0;
}

/* A block that fits; or else one of the longest that would with what comes after it, so that a graph whose sizes rise
 * holds only the last of them. `missing_bytes` of `unmapped` would have to be committed first. */
static struct vram_block *find_retained_block(const struct vram_pool *pool,
                                              const struct vram_capture_stream *stream_blocks, size_t bytes,
                                              struct vram_block **unmapped, size_t *missing_bytes)
{
    enum { MAX_BIN_COUNT = 8 };
    struct vram_block *block = stream_blocks ? vram_bins_find(&stream_blocks->bins, bytes) : NULL;
    unsigned bin = VRAM_BIN_COUNT;
    *missing_bytes = 0;
    for (int count = 0;
         stream_blocks && !block && count < MAX_BIN_COUNT && (bin = vram_bins_find_below(&stream_blocks->bins, bin));
         count++) {
        struct vram_block *longest = stream_blocks->bins.heads[bin];
        size_t missing = vram_saturating_sub(bytes, longest->bytes + get_clean_bytes_after(pool, longest, unmapped));
        if (missing && (!*unmapped || missing > (*unmapped)->bytes))
            continue;
        *missing_bytes = missing;
        block = longest;
    }
    return block;
}

/* A failure only means that the request takes the growth path. Blocking. */
static void commit_for_extension(struct vram_pool *pool, const struct vram_graph *graph, vram_stream stream,
                                 size_t bytes)
{
    struct vram_block *unmapped = NULL;
    size_t missing = 0;
    vram_pool_begin_growth(pool);
    find_retained_block(pool, find_capture_stream(graph, stream), bytes, &unmapped, &missing);
    missing = vram_round_up(missing, pool->provider->page_bytes);
    if (missing && missing <= vram_pool_get_headroom(pool))
        vram_pages_commit(pool, unmapped, missing);
    vram_pool_end_growth(pool);
}

vram_status vram_graph_reuse(struct vram_pool *pool, struct vram_graph *graph, vram_stream stream, size_t bytes,
                             struct vram_block **block)
{
    struct vram_block *unmapped = NULL;
    size_t missing = 0;
    if (find_retained_block(pool, find_capture_stream(graph, stream), bytes, &unmapped, &missing) && missing)
        commit_for_extension(pool, graph, stream, bytes);
    struct vram_capture_stream *stream_blocks = find_capture_stream(graph, stream);
    struct vram_block *found = find_retained_block(pool, stream_blocks, bytes, &unmapped, &missing);
    if (!(*block = missing ? NULL : found))
        return VRAM_OK;
    if (!vram_heap_reserve_descriptors(&pool->heap) ||
        !vram_table_reserve(&pool->table, pool->stats.allocations - pool->stats.frees))
        return VRAM_FAIL_NO_HOST_MEMORY();
    vram_status status = order_after_last_free(pool->gpu, stream_blocks);
    if (status != VRAM_OK)
        return status;

    struct vram_allocation last_owner = get_descriptor(found)->allocation;
    vram_tag_retain(last_owner.tag);
    unretain_block(pool, found);
    if (found->bytes > bytes) {
        retain_block(pool, vram_heap_split(&pool->heap, found, bytes), last_owner, stream_blocks);
    } else if (found->bytes < bytes) {
        vram_heap_allocate(&pool->heap, found->after, bytes - found->bytes);
        vram_heap_merge_next(&pool->heap, found);
    }
    vram_tag_release(last_owner.tag);
    vram_pool_count_used(pool, bytes);
    return VRAM_OK;
}

/* Records the stream's event. NULL if that fails: the block is then retained, but not reusable. */
static struct vram_capture_stream *record_capture_free(struct vram_gpu *gpu, struct vram_graph *graph,
                                                       vram_stream stream)
{
    struct vram_capture_stream *stream_blocks = find_capture_stream(graph, stream);
    if (!stream_blocks) {
        if (!(stream_blocks = calloc(1, sizeof *stream_blocks)))
            return NULL;
        stream_blocks->stream = stream;
        LL_PREPEND(graph->streams, stream_blocks);
    }
    if (stream_blocks->bins.nonempty_words && order_after_last_free(gpu, stream_blocks) != VRAM_OK)
        return NULL;
    stream_blocks->is_of_earlier_capture = false;
    stream_blocks->dependencies = gpu->ops->get_capture_dependencies(gpu, stream);
    return gpu->ops->record_event(gpu, stream, &stream_blocks->event) == VRAM_OK ? stream_blocks : NULL;
}

static bool is_retained_on(struct vram_block *block, const struct vram_capture_stream *stream_blocks)
{
    return block && block->state == VRAM_BLOCK_RETAINED && get_descriptor(block)->capture_stream == stream_blocks;
}

static void retain_for_reuse(struct vram_pool *pool, struct vram_block *block,
                             struct vram_capture_stream *stream_blocks)
{
    struct vram_allocation last_owner = get_descriptor(block)->allocation;
    if (is_retained_on(block->after, stream_blocks)) {
        unretain_block(pool, block->after);
        vram_heap_merge_next(&pool->heap, block);
    }
    if (is_retained_on(block->before, stream_blocks)) {
        block = block->before;
        unretain_block(pool, block);
        vram_heap_merge_next(&pool->heap, block);
    }
    retain_block(pool, block, last_owner, stream_blocks);
}

/* Only a block that was both allocated and freed in one capture has no user outside it, and so can be reused. The CPU's
 * use is not captured, so host-accessible memory never is. */
bool vram_graphs_retain(struct vram_pool *pool, struct vram_live_block *freed, struct vram_graph *freeing_graph,
                        vram_stream stream)
{
    struct vram_block *block = &freed->block;
    struct vram_graph *allocating_graph =
        freed->allocation.graph_use == VRAM_ALLOCATED_IN_CAPTURE ? get_descriptor(block)->graph : NULL;
    struct vram_graph *owning_graph = freeing_graph ? freeing_graph : allocating_graph;
    struct vram_capture_stream *stream_blocks =
        freeing_graph && freeing_graph == allocating_graph && !pool->provider->host_accessible
            ? record_capture_free(pool->gpu, freeing_graph, stream)
            : NULL;
    bool is_retained = owning_graph && (freeing_graph || !has_ended(pool, owning_graph));
    if (stream_blocks) {
        retain_for_reuse(pool, block, stream_blocks);
    } else if (is_retained) {
        get_descriptor(block)->graph = allocating_graph == owning_graph ? NULL : allocating_graph;
        block->epoch = pool->gpu->epoch;
        DL_PREPEND(owning_graph->retained, block);
        retain_block(pool, block, freed->allocation, NULL);
    }
    if (allocating_graph && allocating_graph == owning_graph)
        vram_graph_leave(pool, allocating_graph);
    return is_retained;
}

/* ---- The end of a graph, which comes after that of its launches */

static void free_reusable_blocks(struct vram_pool *pool, struct vram_graph *graph)
{
    for (struct vram_capture_stream *stream_blocks = NULL; (stream_blocks = graph->streams); free(stream_blocks)) {
        for (struct vram_block *block = NULL; (block = vram_bins_find(&stream_blocks->bins, VRAM_GRANULE));) {
            unretain_block(pool, block);
            vram_heap_free(&pool->heap, block, &pool->heap.clean, 0);
        }
        if (stream_blocks->event)
            pool->gpu->ops->destroy_event(pool->gpu, stream_blocks->event);
        graph->streams = stream_blocks->next;
    }
}

/* Work outside the graph may have been using these when they were freed. One that another graph allocated passes to
 * that one. */
static void free_retained_blocks(struct vram_pool *pool, struct vram_graph *graph)
{
    for (struct vram_block *block = NULL; (block = graph->retained);) {
        struct vram_graph *allocating_graph = get_descriptor(block)->graph;
        DL_DELETE(graph->retained, block);
        get_descriptor(block)->graph = NULL;
        if (allocating_graph)
            allocating_graph->user_count--;
        if (allocating_graph && !has_ended(pool, allocating_graph)) {
            DL_PREPEND(allocating_graph->retained, block);
            continue;
        }
        unretain_block(pool, block);
        bool is_completed = block->epoch <= pool->gpu->completed_epoch;
        vram_heap_free(&pool->heap, block, is_completed ? &pool->heap.clean : &pool->streams.synchronous, block->epoch);
    }
}

void vram_graphs_collect(struct vram_pool *pool)
{
    uint64_t ended_count = ended_graph_count;
    if (ended_count == pool->graphs.collected_end_count && !pool->gpu->sticky_error)
        return;
    pool->graphs.collected_end_count = ended_count;
    struct vram_graph *graph = NULL, *next = NULL;
    DL_FOREACH (pool->graphs.all, graph) {
        if (has_ended(pool, graph)) {
            free_reusable_blocks(pool, graph);
            free_retained_blocks(pool, graph);
        }
    }
    DL_FOREACH_SAFE (pool->graphs.all, graph, next)
        remove_if_unused(pool, graph);
}

bool vram_graphs_wait_for_end(struct vram_pool *pool, bool use_full_timeout)
{
    size_t retained_bytes = pool->graphs.retained_bytes;
    unsigned halving_count = use_full_timeout ? 0 : vram_min(pool->graphs.timeout_count, MAX_HALVING_COUNT);
    unsigned poll_count = MAX_POLL_COUNT >> halving_count;
    vram_graphs_collect(pool);
    while (retained_bytes && pool->graphs.retained_bytes >= retained_bytes && poll_count--) {
        vram_unlock(&pool->lock);
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL_NS}, NULL);
        vram_lock(&pool->lock);
        vram_graphs_collect(pool);
    }
    bool freed = pool->graphs.retained_bytes < retained_bytes;
    pool->graphs.timeout_count = freed ? 0 : pool->graphs.timeout_count + 1;
    return freed;
}

void vram_pool_wait_for_graphs(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
    vram_graphs_collect(pool);
    if (pool->graphs.retained_bytes && pool->graphs.retained_bytes == pool->used_bytes)
        vram_pool_synchronize_locked(pool);
    while (pool->graphs.retained_bytes == pool->used_bytes && vram_graphs_wait_for_end(pool, true))
        continue;
    vram_unlock(&pool->lock);
}

/* No graph holds a block any more. */
void vram_graphs_close(struct vram_pool *pool)
{
    for (struct vram_graph *graph = NULL; (graph = pool->graphs.all); drop_reference(graph)) {
        free_reusable_blocks(pool, graph);
        DL_DELETE(pool->graphs.all, graph);
    }
}
