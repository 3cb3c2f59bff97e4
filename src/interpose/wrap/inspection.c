/* The calls through which a program would notice that its blocks are pooled. */
#include "wrap.h"

WRAP(cudaMemGetInfo, size_t *free_bytes, size_t *total_bytes)
{
    return vram_cudaMemGetInfo(free_bytes, total_bytes);
}

WRAP(cudaIpcGetMemHandle, cudaIpcMemHandle_t *handle, void *ptr)
{
    return vram_cudaIpcGetMemHandle(handle, ptr);
}

WRAP(cudaIpcOpenMemHandle, void **out, cudaIpcMemHandle_t handle, unsigned flags)
{
    return vram_cudaIpcOpenMemHandle(out, handle, flags);
}

WRAP(cudaIpcCloseMemHandle, void *ptr)
{
    return vram_cudaIpcCloseMemHandle(ptr);
}

/* CUDA 12 and 13 each have only one of the two names, and the same offset for totalGlobalMem. */
#define WRAP_PROPERTIES(wrapper, real) \
    extern cudaError_t real(struct cudaDeviceProp *properties, int device) __attribute__((weak)); \
    cudaError_t wrapper(struct cudaDeviceProp *properties, int device); \
    cudaError_t wrapper(struct cudaDeviceProp *properties, int device) \
    { \
        cudaError_t error = real(properties, device); \
        if (error == cudaSuccess) \
            vram_port_adjust_device_memory(device, NULL, &properties->totalGlobalMem); \
        return error; \
    }

WRAP_PROPERTIES(__wrap_cudaGetDeviceProperties, __real_cudaGetDeviceProperties)
WRAP_PROPERTIES(__wrap_cudaGetDeviceProperties_v2, __real_cudaGetDeviceProperties_v2)

WRAP(cudaMemPoolSetAccess, cudaMemPool_t pool, const struct cudaMemAccessDesc *list, size_t count)
{
    return vram_cudaMemPoolSetAccess(pool, list, count);
}
