/* Runs CUDA calls in a GPU's primary context, whichever context the thread has current. */
#pragma once

#include "cuda/status.h"

/* Initializes our cudart. With no usable GPU, the status and the last error give the cause. */
vram_status vram_cuda_start_runtime(void);

/* Unique in the process, and changed by a reset. NULL is the current context. 0 if there is none or it is destroyed. */
static inline uint64_t vram_cuda_get_context_id(CUcontext context)
{
    unsigned long long id = 0;
    return vram_driver.cuCtxGetId(context, &id) == CUDA_SUCCESS ? id + 1 : 0;
}

/* The GPU's primary context is current and has not been reset, so a driver call needs no vram_cuda_enter. */
static inline bool vram_cuda_is_context_current(const struct vram_gpu *gpu)
{
    uint64_t id = gpu->context_id;
    return id && vram_cuda_is_running() && vram_cuda_get_context_id(NULL) == id;
}

bool vram_cuda_was_reset(CUcontext context, uint64_t expected_id);
/* The stream backend's detect_reset and check_context. */
void vram_cuda_detect_reset(struct vram_gpu *gpu);
bool vram_cuda_check_context(struct vram_gpu *gpu);

/* Makes the GPU's primary context current and raises the recursion guard. vram_cuda_leave follows only a success.
 * Fails after a reset, until the pools have dropped their addresses. */
vram_status vram_cuda_enter(struct vram_gpu *gpu);
/* Returns `result`, of the call named `call`, as vram_cuda_convert_error does. */
vram_status vram_cuda_leave(struct vram_gpu *gpu, const char *call, cudaError_t result);
/* Releases the context that vram_cuda_enter retained. */
void vram_cuda_release_context(struct vram_gpu *gpu);

/* cudaMalloc, between vram_cuda_enter and vram_cuda_leave. */
cudaError_t vram_cuda_malloc(void **base, size_t bytes);

/* ---- discovery.c */

int vram_cuda_count_gpus(void);
/* Whether the primary context exists. True if the query fails: a needless context is better than a missed wait. */
bool vram_cuda_has_active_context(int ordinal);
/* NULL if it does not exist, since asking for it then would create it. */
CUcontext vram_cuda_get_primary_context(CUdevice device);
bool vram_cuda_is_green_context_current(void);
/* The GPU shares the host's memory. */
bool vram_cuda_is_integrated(const struct vram_gpu *gpu);
