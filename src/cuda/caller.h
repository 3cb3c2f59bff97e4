/* The calling thread's state that CUDA's own allocator depends on: its context, its stream, the captures that prohibit
 * the call, and the program's memory pools. For the interposer, which must return what that allocator would. */
#pragma once

#include "cuda/gpu.h"

struct vram_caller {
    int ordinal; /* of the GPU whose primary context the call is made in; -1 in any other context */
    int push_count;
};

enum vram_call_validity {
    VRAM_CALL_ALLOWED,
    VRAM_CALL_CAPTURED,
    VRAM_CALL_PROHIBITED,      /* CUDA's own call would fail now, as beside another stream's capture */
    VRAM_CALL_CUDA_UNAVAILABLE /* permanently: after a sticky error or a fork, or during exit */
};

/* The stream's GPU, if the stream tracker knows it and knows that no capture is active. Otherwise -1. */
int vram_get_tracked_ordinal(vram_stream stream);

/* Has the side effects of CUDA's own call: it creates a context where that would, and invalidates a capture that
 * prohibits it. vram_caller_leave follows, whatever the result. */
enum vram_call_validity vram_caller_enter(struct vram_caller *caller, bool async, vram_stream stream);
void vram_caller_leave(struct vram_caller *caller);

/* Makes the primary context of the caller's GPU current until vram_caller_leave. */
void vram_caller_make_current(struct vram_caller *caller);
/* Likewise for another GPU. */
void vram_caller_switch_device(struct vram_caller *caller, int ordinal);
/* Likewise, and returns a new stream there that waits for `stream`, or NULL. The caller destroys it. */
vram_stream vram_caller_create_dependent_stream(struct vram_caller *caller, int ordinal, vram_stream stream);
void vram_caller_destroy_stream(vram_stream stream);

/* Whether the program has set another pool for cudaMallocAsync on that GPU, or given a peer access to it. */
bool vram_has_custom_cuda_pool(int ordinal, int gpu_count);
/* Lets the peers of that GPU's default pool use its cudaMalloc memory too. */
void vram_enable_pool_peer_access(int ordinal, int gpu_count);
