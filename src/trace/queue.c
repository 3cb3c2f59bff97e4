#include "trace/queue.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_CAPACITY = 16 };

struct vram_queue_chunk {
    _Atomic(struct vram_queue_chunk *) next;
    atomic_int pushed_count;
    struct vram_queued_event events[CHUNK_CAPACITY];
};

static bool add_chunk(struct vram_queue *queue)
{
    struct vram_queue_chunk *chunk = atomic_exchange(&queue->spare, NULL);
    if (!chunk && !(chunk = malloc(sizeof *chunk)))
        return false;
    atomic_init(&chunk->next, NULL);
    atomic_init(&chunk->pushed_count, 0);
    atomic_store_explicit(queue->tail ? &queue->tail->next : &queue->head, chunk, memory_order_release);
    queue->tail = chunk;
    return true;
}

static VRAM_COLD bool copy_payload(struct vram_queued_event *copy)
{
    struct vram_event *event = &copy->event;
    if (event->kind == VRAM_EVENT_FAILURE) {
        if ((copy->payload = malloc(sizeof *event->oom_info)))
            event->oom_info = memcpy(copy->payload, event->oom_info, sizeof *event->oom_info);
        return copy->payload;
    }
    size_t name_bytes = strlen(event->name) + 1;
    size_t domain_bytes = event->domain ? strlen(event->domain) + 1 : 0;
    char *strings = copy->payload = malloc(name_bytes + domain_bytes);
    if (!strings)
        return false;
    event->name = memcpy(strings, event->name, name_bytes);
    if (event->domain)
        event->domain = memcpy(strings + name_bytes, event->domain, domain_bytes);
    return true;
}

bool vram_queue_push(struct vram_queue *queue, const struct vram_event *event, struct vram_stamp stamp)
{
    bool is_full =
        !queue->tail || atomic_load_explicit(&queue->tail->pushed_count, memory_order_relaxed) == CHUNK_CAPACITY;
    if (is_full && !add_chunk(queue))
        return false;
    int index = atomic_load_explicit(&queue->tail->pushed_count, memory_order_relaxed);
    struct vram_queued_event *copy = &queue->tail->events[index];
    copy->event = *event;
    copy->stamp = stamp;
    copy->payload = NULL;
    if ((event->kind == VRAM_EVENT_FAILURE || event->kind == VRAM_EVENT_MARK) && !copy_payload(copy))
        return false;
    if (event->allocation) {
        copy->allocation = *event->allocation;
        copy->event.allocation = &copy->allocation;
        vram_tag_retain(event->allocation->tag);
    }
    atomic_store_explicit(&queue->tail->pushed_count, index + 1, memory_order_release);
    return true;
}

struct vram_queued_event *vram_queue_peek(struct vram_queue *queue)
{
    struct vram_queue_chunk *chunk = atomic_load_explicit(&queue->head, memory_order_acquire);
    if (queue->popped_count == CHUNK_CAPACITY) {
        struct vram_queue_chunk *next = atomic_load_explicit(&chunk->next, memory_order_acquire);
        if (!next)
            return NULL;
        free(atomic_exchange(&queue->spare, chunk));
        chunk = next;
        atomic_store_explicit(&queue->head, next, memory_order_relaxed);
        queue->popped_count = 0;
    }
    if (!chunk || queue->popped_count == atomic_load_explicit(&chunk->pushed_count, memory_order_acquire))
        return NULL;
    return &chunk->events[queue->popped_count];
}

void vram_queue_pop(struct vram_queue *queue, struct vram_queued_event *oldest)
{
    if (oldest->event.allocation)
        vram_tag_release(oldest->allocation.tag);
    if (oldest->payload)
        free(oldest->payload);
    queue->popped_count++;
}

void vram_queue_clear(struct vram_queue *queue)
{
    for (struct vram_queued_event *oldest; (oldest = vram_queue_peek(queue));)
        vram_queue_pop(queue, oldest);
    free(queue->head);
    free(queue->spare);
    *queue = (struct vram_queue){.tail = NULL};
}
