/* What the driver hooks know about the process's streams, captures and contexts, which saves asking CUDA on each call.
 *
 * The tracker is active only if the hooks have seen every such call since the driver was initialized, and the process
 * has only primary contexts and has reset none, and leaves CUDA's memory pools as they are by default. While it is
 * inactive, every query gives the conservative result. */
#pragma once

#include "base/compiler.h"
#include "cuda/gpu.h"

enum { VRAM_TRACKED_STREAM_BITS = 10 };

struct vram_tracked_stream {
    _Atomic(vram_stream) handle; /* NULL in an empty slot */
    uint64_t id;
    int ordinal;
    bool is_blocking;
};

struct vram_stream_tracker {
    bool default_stream_only; /* the program's promise, which holds without the hooks too */
    atomic_bool is_active;
    atomic_int capture_count;
    atomic_bool has_blocking_streams; /* never cleared: a destroyed one may still have work in flight */
    atomic_int thread_count; /* that have had a context. Each has a per-thread default stream, which is blocking */
    struct vram_tracked_stream streams[1 << VRAM_TRACKED_STREAM_BITS]; /* by a hash of the handle, two slots each */
};

extern VRAM_HIDDEN struct vram_stream_tracker vram_stream_tracker;
extern VRAM_HIDDEN _Thread_local bool vram_tracker_has_counted_thread;

VRAM_INLINE unsigned vram_hash_stream(uint64_t key, unsigned bits)
{
    return (unsigned)(key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits));
}

VRAM_INLINE bool vram_tracker_has_no_captures(void)
{
    return vram_stream_tracker.is_active && !vram_stream_tracker.capture_count;
}

/* The legacy stream's barrier has no effect: there are no two blocking streams for it to order. */
VRAM_INLINE bool vram_tracker_can_omit_barrier(void)
{
    const struct vram_stream_tracker *tracker = &vram_stream_tracker;
    return tracker->default_stream_only ||
           (vram_tracker_has_no_captures() && !tracker->has_blocking_streams && tracker->thread_count == 1);
}

/* NULL if the hooks did not see the stream's creation, or both of its slots were taken. `handle` is not NULL. */
VRAM_INLINE struct vram_tracked_stream *vram_tracker_find_slot(vram_stream handle)
{
    unsigned slot = vram_hash_stream((uintptr_t)handle, VRAM_TRACKED_STREAM_BITS);
    struct vram_tracked_stream *streams = vram_stream_tracker.streams;
    return streams[slot].handle == handle       ? &streams[slot]
           : streams[slot ^ 1].handle == handle ? &streams[slot ^ 1]
                                                : NULL;
}

/* Not NULL only for a stream that is not capturing, and whose destruction the hooks will see. */
VRAM_INLINE const struct vram_tracked_stream *vram_tracker_find_stream(vram_stream handle)
{
    return vram_tracker_has_no_captures() && !vram_is_default_stream(handle) ? vram_tracker_find_slot(handle) : NULL;
}

void vram_tracker_add_stream(vram_stream handle, uint64_t id, int ordinal, bool is_blocking);

/* Counts a capture that is about to begin, and waits for the direct synchronizations in progress. */
void vram_tracker_add_capture(void);
/* True if no capture is active or will begin before vram_tracker_end_synchronization, which then follows. */
bool vram_tracker_begin_synchronization(void);
void vram_tracker_end_synchronization(void);
