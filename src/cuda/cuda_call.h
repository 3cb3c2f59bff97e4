/* The body of a function that makes one CUDA call in a GPU's primary context. */
#pragma once

#include "cuda/context.h"

#define RETURN_CALL(gpu, name, call) \
    vram_status entered = vram_cuda_enter(gpu); \
    return entered == VRAM_OK ? vram_cuda_leave(gpu, name, call) : entered

/* Likewise, for a call that invalidates a capture on any stream of any GPU unless the thread is in relaxed mode. */
#define RETURN_RELAXED_CALL(gpu, name, call) \
    vram_status entered = vram_cuda_enter(gpu); \
    if (entered != VRAM_OK) \
        return entered; \
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; \
    cudaError_t result = VRAM_DRIVER_CALL(cuThreadExchangeStreamCaptureMode, &mode); \
    if (result == cudaSuccess) { \
        result = (call); \
        vram_driver.cuThreadExchangeStreamCaptureMode(&mode); \
    } \
    return vram_cuda_leave(gpu, name, result)
