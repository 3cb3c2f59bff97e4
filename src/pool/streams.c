#include "base/hash.h"
#include "pool/internal.h"

#include <stdlib.h>
#include <utlist.h>

enum { MIN_SWEEP_THRESHOLD = 48, MAX_POLLED_LISTS = 64 };

struct vram_created_stream {
    UT_hash_handle hh;
    struct vram_created_stream *next_retired;
    struct vram_stream_list stream_list; /* its list's stream is the key */
};

static struct vram_stream_list *get_stream_list(const struct vram_free_list *list)
{
    return (struct vram_stream_list *)((char *)list - offsetof(struct vram_stream_list, list));
}

static struct vram_free_list *link_list(struct vram_pool *pool, struct vram_free_list *list)
{
    if (!list->prev)
        DL_APPEND(pool->heap.pending_lists, list);
    return list;
}

static void unlink_list(struct vram_pool *pool, struct vram_free_list *list)
{
    DL_DELETE(pool->heap.pending_lists, list);
    list->prev = NULL;
}

/* ---- Events */

static void destroy_events(struct vram_gpu *gpu, struct vram_stream_list *stream)
{
    if (stream->latest_event && gpu->ops->destroy_event)
        gpu->ops->destroy_event(gpu, stream->latest_event);
    if (stream->older_event && gpu->ops->destroy_event)
        gpu->ops->destroy_event(gpu, stream->older_event);
    stream->latest_event = stream->older_event = NULL;
}

static void swap_events(struct vram_stream_list *stream)
{
    struct vram_gpu_event *older_event = stream->older_event;
    stream->older_event = stream->latest_event;
    stream->latest_event = older_event;
}

static void require_synchronization(struct vram_gpu *gpu, struct vram_stream_list *stream)
{
    stream->same_stream_epoch = gpu->epoch;
    stream->list.needs_synchronize = true;
}

static bool update_needs_synchronize(const struct vram_gpu *gpu, struct vram_stream_list *stream)
{
    return stream->list.needs_synchronize = stream->same_stream_epoch > gpu->completed_epoch;
}

static vram_status record_deferred_event(struct vram_gpu *gpu, struct vram_stream_list *stream)
{
    vram_stream handle = stream->deferred_stream;
    stream->deferred_stream = NULL;
    vram_status status = handle ? gpu->ops->record_event(gpu, handle, &stream->latest_event) : VRAM_OK;
    if (status != VRAM_OK)
        require_synchronization(gpu, stream);
    return status;
}

/* Whether the latest free's work has finished. If not, latest_event covers it, or the list needs a synchronization. An
 * idle stream is queried directly, because an event that was only just recorded would not have completed. */
static bool query_latest_free(struct vram_gpu *gpu, struct vram_stream_list *stream)
{
    if (!stream->deferred_stream)
        return !stream->latest_event || gpu->ops->query_event(gpu, stream->latest_event);
    if (!gpu->ops->query_stream(gpu, stream->deferred_stream)) {
        record_deferred_event(gpu, stream);
        return false;
    }
    stream->deferred_stream = NULL;
    return true;
}

/* If so, a block that is now put on the list is covered as the stream's earlier frees are. */
static bool has_pending_frees(struct vram_gpu *gpu, struct vram_stream_list *stream)
{
    if (update_needs_synchronize(gpu, stream)) {
        require_synchronization(gpu, stream);
        return true;
    }
    if (!query_latest_free(gpu, stream))
        return true;
    if (!stream->older_epoch || gpu->ops->query_event(gpu, stream->older_event))
        return false;
    swap_events(stream);
    stream->older_epoch = 0;
    return true;
}

/* The frees so far keep latest_event, and later ones use the other event. */
static void close_epoch(struct vram_gpu *gpu, struct vram_stream_list *stream)
{
    record_deferred_event(gpu, stream);
    if (stream->list.needs_synchronize || !stream->latest_event)
        return;
    swap_events(stream);
    stream->older_epoch = atomic_fetch_add(&gpu->epoch, 1);
    stream->list.open_epoch = stream->older_epoch + 1;
}

/* ---- Reclaiming */

static void poll_stream(struct vram_pool *pool, struct vram_stream_list *stream)
{
    struct vram_gpu *gpu = pool->gpu;
    struct vram_free_list *list = &stream->list;
    stream->is_polled = true;
    if (update_needs_synchronize(gpu, stream))
        return;
    if (stream->older_epoch) {
        if (!gpu->ops->query_event(gpu, stream->older_event))
            return;
        vram_heap_reclaim_completed(&pool->heap, list, stream->older_epoch);
        stream->older_epoch = 0;
        if (!list->bytes)
            return;
    }
    if (query_latest_free(gpu, stream)) {
        vram_heap_reclaim_completed(&pool->heap, list, UINT64_MAX);
    } else {
        close_epoch(gpu, stream);
    }
}

void vram_streams_reclaim(struct vram_pool *pool)
{
    uint64_t completed_epoch = pool->gpu->completed_epoch;
    vram_heap_flush_cache(&pool->heap, completed_epoch);
    if (completed_epoch != pool->streams.reclaimed_epoch)
        vram_heap_reclaim_completed(&pool->heap, &pool->streams.synchronous, completed_epoch);
    pool->streams.reclaimed_epoch = completed_epoch;
}

void vram_streams_reclaim_all(struct vram_pool *pool)
{
    vram_streams_reclaim(pool);
    struct vram_free_list *list = NULL, *next = NULL;
    DL_FOREACH_SAFE (pool->heap.pending_lists, list, next) {
        vram_heap_reclaim_completed(&pool->heap, list, pool->streams.reclaimed_epoch);
        if (!list->bytes && list->stream >= VRAM_FIRST_OTHER_STREAM)
            unlink_list(pool, list);
    }
}

/* A polled list moves to the back, so that each is polled in turn however many there are. */
static void poll_lists(struct vram_pool *pool, uint64_t excluded_stream, unsigned max_count)
{
    vram_streams_reclaim(pool);
    const struct vram_free_list *last = pool->heap.pending_lists->prev;
    for (struct vram_free_list *list = NULL; list != last && max_count-- > 0 && (list = pool->heap.pending_lists);) {
        if (list->bytes && list->stream != VRAM_ALL_STREAMS && list->stream != excluded_stream)
            poll_stream(pool, get_stream_list(list));
        unlink_list(pool, list);
        if (list->bytes || list->stream < VRAM_FIRST_OTHER_STREAM)
            link_list(pool, list);
    }
}

void vram_streams_poll(struct vram_pool *pool, uint64_t excluded_stream)
{
    poll_lists(pool, excluded_stream, MAX_POLLED_LISTS);
}

/* ---- The table of created streams */

void vram_streams_init(struct vram_pool *pool)
{
    pool->streams.synchronous.stream = VRAM_ALL_STREAMS;
    pool->streams.legacy.list.stream = VRAM_LEGACY_STREAM;
    link_list(pool, &pool->streams.synchronous);
    link_list(pool, &pool->streams.legacy.list);
}

/* A retired record keeps its events, which have completed, for the next new stream. */
static void retire_streams(struct vram_pool *pool, bool retires_all)
{
    struct vram_streams *streams = &pool->streams;
    struct vram_created_stream *stream = NULL, *next = NULL;
    HASH_ITER (hh, streams->created, stream, next) {
        struct vram_stream_list *stream_list = &stream->stream_list;
        if (retires_all || (!stream_list->list.prev && !has_pending_frees(pool->gpu, stream_list))) {
            HASH_DEL(streams->created, stream);
            streams->cache[vram_hash_stream(stream_list->list.stream, VRAM_STREAM_CACHE_BITS)] = NULL;
            LL_PREPEND2(streams->retired, stream, next_retired);
        }
    }
}

void vram_streams_close(struct vram_pool *pool)
{
    struct vram_streams *streams = &pool->streams;
    retire_streams(pool, true);
    while (streams->retired) {
        struct vram_created_stream *stream = streams->retired;
        streams->retired = stream->next_retired;
        destroy_events(pool->gpu, &stream->stream_list);
        free(stream);
    }
    destroy_events(pool->gpu, &streams->legacy);
}

struct vram_stream_list *vram_streams_find_slow(struct vram_streams *streams, uint64_t id)
{
    struct vram_created_stream *stream = NULL;
    HASH_FIND(hh, streams->created, &id, sizeof id, stream);
    return stream ? (streams->cache[vram_hash_stream(id, VRAM_STREAM_CACHE_BITS)] = &stream->stream_list) : NULL;
}

/* Finished streams are retired whenever the table has doubled, so a program may use any number of streams. */
static VRAM_COLD struct vram_stream_list *add_stream(struct vram_pool *pool, uint64_t id)
{
    struct vram_streams *streams = &pool->streams;
    if (HASH_COUNT(streams->created) >= vram_max(streams->sweep_threshold, MIN_SWEEP_THRESHOLD)) {
        poll_lists(pool, VRAM_LEGACY_STREAM, UINT_MAX);
        retire_streams(pool, false);
        streams->sweep_threshold = 2 * HASH_COUNT(streams->created);
    }
    if (!streams->retired && !(streams->retired = calloc(1, sizeof *streams->retired)))
        return NULL;
    struct vram_created_stream *stream = streams->retired;
    stream->stream_list.list.stream = id;
    stream->stream_list.older_epoch = 0;
    stream->stream_list.is_polled = false;
    HASH_ADD(hh, streams->created, stream_list.list.stream, sizeof id, stream);
    if (!vram_streams_find_slow(streams, id))
        return NULL;
    streams->retired = stream->next_retired;
    return &stream->stream_list;
}

/* NULL if the host is out of memory. */
VRAM_INLINE struct vram_stream_list *find_or_add_stream(struct vram_pool *pool, uint64_t id)
{
    struct vram_stream_list *stream = vram_streams_find(&pool->streams, id);
    return VRAM_LIKELY(stream) ? stream : add_stream(pool, id);
}

/* ---- Freeing */

/* The hooks change the tracker and then lock the pool to record what was deferred, so no deferral is missed. A late
 * event on a blocking stream would make it wait for the legacy stream's later work. */
VRAM_INLINE bool can_defer_event(const struct vram_pool *pool, uint64_t stream, vram_stream handle)
{
    if (stream == VRAM_LEGACY_STREAM)
        return vram_tracker_can_omit_barrier();
    const struct vram_tracked_stream *tracked = vram_tracker_find_stream(handle);
    return tracked && !tracked->is_blocking && tracked->ordinal == pool->gpu->info.cuda_ordinal &&
           !pool->provider->host_accessible;
}

VRAM_INLINE vram_status record_or_defer_event(struct vram_pool *pool, struct vram_stream_list *stream,
                                              vram_stream handle)
{
    if (VRAM_UNLIKELY(vram_should_close_epoch(&pool->heap, stream)))
        close_epoch(pool->gpu, stream);
    if (!can_defer_event(pool, stream->list.stream, handle))
        return pool->gpu->ops->record_event(pool->gpu, handle, &stream->latest_event);
    stream->deferred_stream = handle;
    return VRAM_OK;
}

vram_status vram_streams_record_free(struct vram_pool *pool, uint64_t stream, vram_stream handle,
                                     struct vram_free_list **list)
{
    struct vram_stream_list *found = pool->gpu->sticky_error ? NULL : find_or_add_stream(pool, stream);
    vram_status status = VRAM_LIKELY(found) ? record_or_defer_event(pool, found, handle) : VRAM_ERR_CUDA;
    *list = link_list(pool, status == VRAM_OK ? &found->list : &pool->streams.synchronous);
    /* No synchronization of this GPU would cover another GPU's stream. */
    return status == VRAM_ERR_INVALID_ARGUMENT ? status : VRAM_OK;
}

struct vram_free_list *vram_streams_record_same_stream_free(struct vram_pool *pool, uint64_t stream)
{
    struct vram_stream_list *found = find_or_add_stream(pool, stream);
    if (VRAM_UNLIKELY(!found))
        return &pool->streams.synchronous;
    require_synchronization(pool->gpu, found);
    return link_list(pool, &found->list);
}

void vram_pool_record_deferred_events(struct vram_pool *pool, uint64_t stream)
{
    vram_lock(&pool->lock);
    struct vram_stream_list *found = NULL;
    if (stream == VRAM_ALL_STREAMS || stream == VRAM_LEGACY_STREAM)
        record_deferred_event(pool->gpu, &pool->streams.legacy);
    else if ((found = vram_streams_find_slow(&pool->streams, stream)))
        record_deferred_event(pool->gpu, found);
    for (struct vram_created_stream *each = pool->streams.created; stream == VRAM_ALL_STREAMS && each;
         each = each->hh.next)
        record_deferred_event(pool->gpu, &each->stream_list);
    vram_unlock(&pool->lock);
}

struct vram_free_list *vram_streams_find_pending_list(struct vram_pool *pool, uint64_t stream)
{
    struct vram_stream_list *found = vram_streams_find(&pool->streams, stream);
    return found && has_pending_frees(pool->gpu, found) ? link_list(pool, &found->list) : &pool->heap.clean;
}

vram_status vram_streams_wait_for_block(struct vram_pool *pool, vram_stream handle, const struct vram_block *block)
{
    struct vram_gpu *gpu = pool->gpu;
    struct vram_stream_list *stream = get_stream_list(block->list);
    bool is_older = stream->older_epoch && block->epoch <= stream->older_epoch;
    vram_status status = is_older ? VRAM_OK : record_deferred_event(gpu, stream);
    struct vram_gpu_event *event = is_older ? stream->older_event : stream->latest_event;
    if (status != VRAM_OK || !event)
        return status;
    pool->stats.stream_waits++;
    return gpu->ops->stream_wait_event(gpu, handle, event);
}
