#include "pool/deferred.h"

#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

struct vram_deferred_free {
    struct vram_pool *pool;
    void *pointer;
    vram_stream stream;
    atomic_int reference_count; /* one for each stream_use, and one until vram_deferred_commit */
};

struct stream_use {
    struct vram_deferred_free *deferred;
    struct vram_gpu_event *event;
    bool is_recorded; /* false while the stream is capturing */
    struct stream_use *prev, *next;
};

/* A stream completes its events in order, so only the first is queried. No queue is empty. */
struct stream_queue {
    struct vram_gpu *gpu;
    vram_stream stream;
    struct stream_use *uses;
    struct stream_queue *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct stream_queue *queues;
static atomic_bool has_queues; /* most programs defer nothing, and never take the mutex */

/* ---- Deferring ---- */

struct vram_deferred_free *vram_deferred_begin(struct vram_pool *pool, void *pointer, vram_stream stream)
{
    struct vram_deferred_free *deferred = malloc(sizeof *deferred);
    if (deferred)
        *deferred = (struct vram_deferred_free){pool, pointer, stream, 1};
    return deferred;
}

static bool try_record_event(const struct stream_queue *queue, struct stream_use *use)
{
    struct vram_gpu *gpu = queue->gpu;
    uint64_t id = 0;
    use->is_recorded = gpu->ops->get_stream_id(gpu, queue->stream, &id) == VRAM_OK &&
                       gpu->ops->record_event(gpu, queue->stream, &use->event) == VRAM_OK;
    return use->is_recorded;
}

static struct stream_queue *find_or_add_queue(struct vram_gpu *gpu, vram_stream stream)
{
    struct stream_queue *queue = queues;
    while (queue && (queue->gpu != gpu || queue->stream != stream))
        queue = queue->next;
    if (!queue && (queue = malloc(sizeof *queue))) {
        *queue = (struct stream_queue){.gpu = gpu, .stream = stream};
        LL_PREPEND(queues, queue);
        has_queues = true;
    }
    return queue;
}

bool vram_deferred_add_stream(struct vram_deferred_free *deferred, struct vram_gpu *gpu, vram_stream stream)
{
    struct stream_use *use = calloc(1, sizeof *use);
    pthread_mutex_lock(&mutex);
    struct stream_queue *queue = use ? find_or_add_queue(gpu, stream) : NULL;
    if (queue) {
        use->deferred = deferred;
        deferred->reference_count++;
        try_record_event(queue, use);
        DL_APPEND(queue->uses, use);
    } else {
        free(use);
    }
    pthread_mutex_unlock(&mutex);
    return queue;
}

bool vram_deferred_commit(struct vram_deferred_free *deferred)
{
    if (--deferred->reference_count)
        return false;
    free(deferred);
    return true;
}

/* ---- Completing ---- */

static bool is_first_use_complete(const struct stream_queue *queue)
{
    struct stream_use *first = queue->uses;
    for (struct stream_use *use = first; use && !use->is_recorded && try_record_event(queue, use);)
        use = use->next;
    return first->is_recorded && queue->gpu->ops->query_event(queue->gpu, first->event);
}

/* Returns the deferred free if this was its last reference, and otherwise NULL. */
static struct vram_deferred_free *remove_first_use(struct stream_queue *queue)
{
    struct stream_use *use = queue->uses;
    struct vram_deferred_free *deferred = use->deferred;
    DL_DELETE(queue->uses, use);
    if (use->event && queue->gpu->ops->destroy_event)
        queue->gpu->ops->destroy_event(queue->gpu, use->event);
    free(use);
    return --deferred->reference_count ? NULL : deferred;
}

void *vram_deferred_take_completed(vram_stream *stream)
{
    if (!has_queues)
        return NULL;
    struct vram_deferred_free *completed = NULL;
    pthread_mutex_lock(&mutex);
    for (struct stream_queue **link = &queues, *queue; (queue = *link) && !completed;) {
        while (queue->uses && !completed && is_first_use_complete(queue))
            completed = remove_first_use(queue);
        if (queue->uses) {
            link = &queue->next;
        } else {
            *link = queue->next;
            free(queue);
        }
    }
    has_queues = queues != NULL;
    pthread_mutex_unlock(&mutex);
    if (!completed)
        return NULL;
    void *pointer = completed->pointer;
    *stream = completed->stream;
    free(completed);
    return pointer;
}

/* A synchronous free covers only the streams of the block's own GPU. */
static void synchronize_if_peer(const struct stream_queue *queue)
{
    const struct stream_use *use = queue->uses;
    while (use && vram_pool_get_gpu(use->deferred->pool) == queue->gpu)
        use = use->next;
    if (use)
        vram_gpu_synchronize(queue->gpu);
}

/* Needs the mutex. */
static void flush_queues(void)
{
    for (struct stream_queue *queue; (queue = queues); free(queue)) {
        queues = queue->next;
        synchronize_if_peer(queue);
        while (queue->uses) {
            struct vram_deferred_free *deferred = remove_first_use(queue);
            if (deferred)
                vram_pool_free(deferred->pool, &(struct vram_pool_free){.pointer = deferred->pointer,
                                                                        .stream = VRAM_SYNCHRONOUS,
                                                                        .no_wait = true});
            free(deferred);
        }
    }
    has_queues = false;
}

bool vram_deferred_flush(void)
{
    if (!has_queues)
        return false;
    pthread_mutex_lock(&mutex);
    flush_queues();
    pthread_mutex_unlock(&mutex);
    return true;
}

/* ---- Fork and exit ---- */

/* If another thread held the mutex, the queues may be inconsistent. Their blocks then stay live in the child. */
static void reset_in_child(void)
{
    if (pthread_mutex_trylock(&mutex) != 0) {
        queues = NULL;
        has_queues = false;
    }
    pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

/* Runs just before the log ends, so that these blocks are not reported as leaks. */
__attribute__((destructor(102))) static void flush_at_exit(void)
{
    if (pthread_mutex_trylock(&mutex) != 0)
        return;
    flush_queues();
    pthread_mutex_unlock(&mutex);
}
