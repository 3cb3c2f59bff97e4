/* One GPU, and its stream backend: streams, events and synchronization. backend.c implements it for real GPUs, and
 * simulated.c for simulated ones and the CPU. A failure sets the last error. */
#pragma once

#include "base/lock.h"
#include "vram.h"

#include <stdatomic.h>

#define VRAM_LEGACY_HANDLE ((vram_stream)0x1)
#define VRAM_PER_THREAD_HANDLE ((vram_stream)0x2)

static inline bool vram_is_default_stream(vram_stream stream)
{
    return (uintptr_t)stream <= (uintptr_t)VRAM_PER_THREAD_HANDLE;
}

enum vram_cuda_phase { VRAM_CUDA_UNINITIALIZED, VRAM_CUDA_RUNNING, VRAM_CUDA_FORKED, VRAM_CUDA_EXITING };
extern VRAM_HIDDEN _Atomic enum vram_cuda_phase vram_cuda_phase;

static inline bool vram_cuda_is_running(void)
{
    return vram_cuda_phase == VRAM_CUDA_RUNNING;
}

struct vram_gpu;
struct vram_gpu_event; /* a CUDA event; it outlives the stream that it was recorded on */

struct vram_capture {
    enum { VRAM_NOT_CAPTURING, VRAM_CAPTURING, VRAM_CAPTURE_INVALIDATED } state;
    uint64_t id; /* `id` and `graph` are set only in the state VRAM_CAPTURING */
    void *graph;
    uint64_t group; /* not 0: graphs of one group never run concurrently, and may share temporaries. Callers set it */
};

/* The graph nodes that a capturing stream's next node would depend on. */
struct vram_capture_dependencies {
    bool is_valid;
    size_t count;
    void *nodes[8];
};

struct vram_stream_backend {
    /* These may block, so the pool's lock is never held across them. synchronize_device is capture-safe. */
    vram_status (*synchronize_device)(struct vram_gpu *self);
    /* Queues the fill on `stream`. With NULL it has finished on return, and is ordered against no stream. */
    vram_status (*fill_memory)(struct vram_gpu *self, void *to, int byte, size_t bytes, vram_stream stream);
    /* Has finished on return. `to_gpu` or `from_gpu` is NULL for host memory; `self` is one of the two. */
    vram_status (*copy_memory)(struct vram_gpu *self, void *to, struct vram_gpu *to_gpu, const void *from,
                               struct vram_gpu *from_gpu, size_t bytes);
    void (*close)(struct vram_gpu *self); /* may be NULL */

    /* Sets sticky_error to VRAM_STICKY_ERROR_RESET if the GPU's primary context has been reset, by any code. */
    void (*detect_reset)(struct vram_gpu *self);
    /* Likewise. False if the thread has another context of this GPU current, which has default streams of its own.
     * Later synchronizations then cover that context. */
    bool (*check_context)(struct vram_gpu *self);

    /* Sets `id` to a number that no other stream of the process will have, and detects a reset. Returns
     * VRAM_ERR_CAPTURING for a capturing stream, and VRAM_ERR_BUSY for another context's default stream. */
    vram_status (*get_stream_id)(struct vram_gpu *self, vram_stream stream, uint64_t *id);
    /* These four are NULL in a backend without graph capture. `destructor` runs on a driver thread after the graph, its
     * clones and their launches have ended; after a failure, at any time. stream_depends_on is false if unknown. */
    vram_status (*get_capture_info)(struct vram_gpu *self, vram_stream stream, struct vram_capture *capture);
    vram_status (*add_graph_destructor)(struct vram_gpu *self, void *graph, void (*destructor)(void *), void *argument);
    struct vram_capture_dependencies (*get_capture_dependencies)(struct vram_gpu *self, vram_stream stream);
    bool (*stream_depends_on)(struct vram_gpu *self, vram_stream stream, struct vram_capture_dependencies dependencies);
    /* True if the stream has finished all its work. Only for a stream whose event may be deferred. */
    bool (*query_stream)(struct vram_gpu *self, vram_stream stream);
    /* Creates the event if `*event` is NULL. On the legacy stream it is a barrier between the blocking streams, and it
     * fails while one of them captures. An event from before a reset counts as complete. */
    vram_status (*record_event)(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event **event);
    /* VRAM_ERR_CAPTURING on the legacy stream while a blocking stream captures. */
    vram_status (*stream_wait_event)(struct vram_gpu *self, vram_stream stream, struct vram_gpu_event *event);
    bool (*query_event)(struct vram_gpu *self, struct vram_gpu_event *event);   /* true once it has completed */
    void (*destroy_event)(struct vram_gpu *self, struct vram_gpu_event *event); /* may be NULL */
};

enum { VRAM_LIVE_STREAM_BITS = 8 };

struct vram_gpu {
    const struct vram_stream_backend *ops;
    atomic_int sticky_error; /* 0, a sticky CUDA error's code, or one of the values below */
    bool queues_work;        /* false for the CPU, whose blocks are clean as soon as they are freed */
    bool is_cuda;
    bool has_pools; /* false for one that only runs another's stream calls */

    /* A free is stamped with `epoch`, which starts at 1. All work up to the end of `completed_epoch` has finished. */
    _Atomic uint64_t epoch;
    _Atomic uint64_t completed_epoch;

    _Atomic(void *) context;      /* the retained primary context */
    _Atomic uint64_t context_id;  /* that the pools' memory belongs to; 0 before the first call and after a reset */
    atomic_uintptr_t spare_token; /* see synchronize.h */
    struct vram_lock reset_lock;
    _Atomic uint64_t live_stream_ids[1 << VRAM_LIVE_STREAM_BITS]; /* a cache of streams that were created after the
                                                                     latest known reset */
    vram_gpu_info info;
};

enum {
    VRAM_STICKY_ERROR_FORKED = -1,
    VRAM_STICKY_ERROR_RESET = -2, /* until vram_pool_handle_reset */
};

/* These set the last error, and return its status. */
vram_status vram_gpu_report_sticky_error(const struct vram_gpu *self);
vram_status vram_report_forked(void);

/* Waits for all the GPU's work, with no lock held. Frees made meanwhile are in a later epoch, and stay pending. */
vram_status vram_gpu_synchronize(struct vram_gpu *self);
