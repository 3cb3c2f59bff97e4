/* Whether CUDA may still be called in this process, and CUDA's errors as statuses. */
#pragma once

#include "cuda/driver.h"
#include "cuda/gpu.h"

#include <cuda_runtime_api.h>

/* Fails in a child that was forked after CUDA was initialized, and during exit. */
vram_status vram_cuda_check_phase(void);
/* Call it after initializing the driver or cudart, so that the phase changes before their own exit handlers run. */
void vram_cuda_register_exit_handlers(void);

/* Every later call will return `error` too. */
bool vram_cuda_is_permanent_error(cudaError_t error);

/* Converts the result of the call named `call`, and sets the last error. A runtime error is cleared from
 * cudaGetLastError, and a sticky one is stored in `gpu`, which may be NULL. */
vram_status vram_cuda_convert_error(struct vram_gpu *gpu, const char *call, cudaError_t error);
/* Likewise for a call that initializes the driver or cudart: the message says why there is no GPU. */
vram_status vram_cuda_convert_initialization_error(const char *call, cudaError_t marked_error);

enum { VRAM_DRIVER_ERROR_BIT = 1 << 16 }; /* above every error code */

/* Marks a driver call's result, which unlike a runtime call's is not in cudaGetLastError. */
static inline cudaError_t vram_cuda_from_driver(CUresult result)
{
    return (cudaError_t)(result == CUDA_SUCCESS ? 0 : (unsigned)result | VRAM_DRIVER_ERROR_BIT);
}

#define VRAM_DRIVER_CALL(name, ...) vram_cuda_from_driver(vram_driver.name(__VA_ARGS__))
