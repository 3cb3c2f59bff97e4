/* Capture-safe device synchronization.
 *
 * cudaDeviceSynchronize invalidates every active capture, in any mode, and no call reports whether there is one.
 * cudaFree and cudaFreeHost wait for the same work and invalidate none. So a token, a one-byte allocation, is made
 * and freed, unless the stream tracker knows that there is no capture. */
#pragma once

#include "cuda/status.h"

struct vram_token {
    CUdeviceptr address; /* 0 after an error */
    bool is_host;
    cudaError_t error;
};

/* In the current context and relaxed capture mode. It is pinned host memory if the GPU is full. */
struct vram_token vram_cuda_allocate_token(void);

/* Waits for the GPU's primary, green and created contexts, and those of the GPUs with peer access to it. */
vram_status vram_cuda_synchronize_device(struct vram_gpu *gpu);

/* The spare token is used if the GPU has no memory for another. It also keeps the driver's page of small allocations
 * mapped, which makes a token cheap. */
vram_status vram_cuda_reserve_spare_token(struct vram_gpu *gpu);
vram_status vram_cuda_free_spare_token(struct vram_gpu *gpu);
