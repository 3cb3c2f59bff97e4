/* Each stream's free list, and the events that tell when its blocks are clean. Each function needs the pool's lock, and
 * none blocks.
 *
 * A free records an event, because a created stream may be destroyed afterwards, and because on the legacy stream the
 * event is the barrier that cudaFreeAsync would be. Where the stream tracker rules both out, the event is deferred
 * until another stream needs the memory, or until the tracker's knowledge is about to change. */
#pragma once

#include "cuda/stream_tracker.h"
#include "heap/heap.h"

struct vram_pool;

/* There are two events because one that moved at every free would never complete on a stream that stays busy. */
struct vram_stream_list {
    struct vram_gpu_event *latest_event; /* recorded again at each free */
    struct vram_gpu_event *older_event;  /* left until it completes */
    uint64_t older_epoch;                /* older_event covers the frees up to it; 0 if that event is not in use */
    vram_stream deferred_stream;         /* the handle while latest_event does not cover every free, or NULL */
    uint64_t same_stream_epoch;          /* of the latest free that only a device synchronization makes clean */
    bool is_polled;                      /* another stream has needed its memory */
    struct vram_free_list list;
};

enum { VRAM_STREAM_CACHE_BITS = 10 };

struct vram_streams {
    struct vram_created_stream *created; /* by id */
    struct vram_created_stream *retired; /* records to reuse */
    unsigned sweep_threshold;
    uint64_t reclaimed_epoch; /* the synchronous list has no block from it or before */
    struct vram_stream_list *cache[1 << VRAM_STREAM_CACHE_BITS]; /* of `created`, by a hash of the id */
    struct vram_free_list synchronous;
    struct vram_stream_list legacy;
};

void vram_streams_init(struct vram_pool *pool);
void vram_streams_close(struct vram_pool *pool);

struct vram_stream_list *vram_streams_find_slow(struct vram_streams *streams, uint64_t id);

/* NULL for a created stream that has no record. Valid only until the pool is unlocked. */
VRAM_INLINE struct vram_stream_list *vram_streams_find(struct vram_streams *streams, uint64_t id)
{
    if (id == VRAM_LEGACY_STREAM)
        return &streams->legacy;
    struct vram_stream_list *cached = streams->cache[vram_hash_stream(id, VRAM_STREAM_CACHE_BITS)];
    return VRAM_LIKELY(cached && cached->list.stream == id) ? cached : vram_streams_find_slow(streams, id);
}

/* True once the list has more than is left clean. An event from then has time to complete before the next poll; one
 * from the poll itself would come too late, and the pool would grow. */
VRAM_INLINE bool vram_should_close_epoch(const struct vram_heap *heap, const struct vram_stream_list *stream)
{
    return stream->is_polled && !stream->older_epoch && stream->list.bytes > heap->clean.bytes;
}

/* True if a free needs nothing recorded: the event that an earlier one deferred will cover it too. */
VRAM_INLINE bool vram_is_covered_by_deferred_event(const struct vram_heap *heap, const struct vram_stream_list *stream)
{
    return stream && stream->deferred_stream && stream->list.prev && !vram_should_close_epoch(heap, stream);
}

/* Sets `list` for a block that is being freed on the stream: the stream's own, or the synchronous list if no event can
 * be recorded. Fails only for another GPU's stream. */
vram_status vram_streams_record_free(struct vram_pool *pool, uint64_t stream, vram_stream handle,
                                     struct vram_free_list **list);
/* The list for a block that no other stream may get before a device synchronization. Makes no CUDA call. */
struct vram_free_list *vram_streams_record_same_stream_free(struct vram_pool *pool, uint64_t stream);

/* The list for a block that was allocated on `stream`, once its owner's work has finished: that of an earlier owner may
 * not have. The stream may have been destroyed. */
struct vram_free_list *vram_streams_find_pending_list(struct vram_pool *pool, uint64_t stream);

/* Flushes the size cache, and makes clean the synchronous frees that a device synchronization has covered. */
void vram_streams_reclaim(struct vram_pool *pool);
/* Likewise for every stream's frees. Not the default: a stream's later frees merge only with its own list. */
void vram_streams_reclaim_all(struct vram_pool *pool);
/* As vram_streams_reclaim, and then makes clean the frees whose events have completed, except `excluded_stream`'s. */
void vram_streams_poll(struct vram_pool *pool, uint64_t excluded_stream);

/* Makes the stream `handle` wait for the work that is pending on a free block of another stream. */
vram_status vram_streams_wait_for_block(struct vram_pool *pool, vram_stream handle, const struct vram_block *block);
