/* A FIFO of copied events, so that they can be formatted after the lock that ordered them is released.
 * One thread may push while another pops. The caller serializes the pushes, and likewise the pops. */
#pragma once

#include "trace/line.h"

struct vram_queued_event {
    struct vram_event event; /* its pointers lead to the fields below */
    struct vram_stamp stamp;
    struct vram_allocation allocation;
    void *payload; /* a failure's details, or a mark's strings */
};

/* Starts as zeros. */
struct vram_queue {
    _Atomic(struct vram_queue_chunk *) head;
    int popped_count; /* in `head` */
    struct vram_queue_chunk *tail;
    _Atomic(struct vram_queue_chunk *) spare; /* the latest drained chunk, or NULL */
};

bool vram_queue_push(struct vram_queue *queue, const struct vram_event *event,
                     struct vram_stamp stamp); /* false if the host is out of memory */
/* The oldest event, or NULL. It is valid until vram_queue_pop, which removes it. */
struct vram_queued_event *vram_queue_peek(struct vram_queue *queue);
void vram_queue_pop(struct vram_queue *queue, struct vram_queued_event *oldest);
void vram_queue_clear(struct vram_queue *queue); /* no other thread may use it */
