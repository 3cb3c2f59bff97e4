/* Pools a program by search and replace: put vram_ before cudaMalloc, cudaMallocPitch, cudaFree, cudaMallocAsync,
 * cudaFreeAsync, cudaMemGetInfo, cudaGetDeviceProperties, cudaIpcGetMemHandle, cudaIpcOpenMemHandle,
 * cudaIpcCloseMemHandle, cudaMemPoolSetAccess and cudaDeviceReset. Arguments and results stay CUDA's, and a failure
 * also shows in cudaGetLastError.
 *
 * All of this is inline because libvram may hold a private copy of the CUDA runtime, and whatever goes on to CUDA must
 * reach the program's own. Names that end in an underscore are not for use. */
#ifndef VRAM_CUDA_H
#define VRAM_CUDA_H

#include "vram_adapters.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

#define VRAM_CUDA_PITCH_ 512
#define VRAM_CUDA_TOO_MUCH_ ((size_t)1 << 62)

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define vram_cuda_stream_ vram_stream_
#else
#define vram_cuda_stream_(stream) (stream)
#endif

/* The runtime's last error cannot be set, so it is given a call that fails in the same way. */
static inline cudaError_t vram_cuda_error_(vram_port_answer answer)
{
    void *never;
    if (answer == VRAM_PORT_DONE)
        return cudaSuccess;
    if (answer == VRAM_PORT_OUT_OF_MEMORY) {
        (void)cudaMalloc(&never, VRAM_CUDA_TOO_MUCH_);
        return cudaErrorMemoryAllocation;
    }
    (void)cudaMalloc(NULL, 1);
    return cudaErrorInvalidValue;
}

static inline vram_request vram_cuda_request_(size_t bytes, const void *caller)
{
    vram_request request;
    memset(&request, 0, sizeof request);
    request.bytes = bytes;
    request.caller = caller;
    return request;
}

static inline cudaError_t vram_cuda_malloc_(void **out, size_t bytes, const char *file, int line, const void *caller)
{
    vram_request request = vram_cuda_request_(bytes, caller);
    vram_port_answer answer = vram_port_allocate(out, &request, sizeof request, file, line);
    return answer == VRAM_PORT_PASS_ON ? cudaMalloc(out, bytes) : vram_cuda_error_(answer);
}

static inline cudaError_t vram_cuda_malloc_pitch_(void **out, size_t *pitch, size_t width_bytes, size_t height,
                                                  const char *file, int line, const void *caller)
{
    size_t padded = (width_bytes + VRAM_CUDA_PITCH_ - 1) / VRAM_CUDA_PITCH_ * VRAM_CUDA_PITCH_;
    vram_request request = vram_cuda_request_(padded * height, caller);
    vram_port_answer answer = VRAM_PORT_PASS_ON;
    request.rows = height;
    request.cols = width_bytes;
    request.type = VRAM_CHAR;
    if (pitch && height && padded >= width_bytes && padded <= SIZE_MAX / height)
        answer = vram_port_allocate(out, &request, sizeof request, file, line);
    if (answer == VRAM_PORT_PASS_ON)
        return cudaMallocPitch(out, pitch, width_bytes, height);
    *pitch = padded;
    return vram_cuda_error_(answer);
}

static inline cudaError_t vram_cuda_malloc_async_(void **out, size_t bytes, cudaStream_t stream, const char *file,
                                                  int line, const void *caller)
{
    vram_port_answer answer = vram_port_allocate_async(out, bytes, vram_cuda_stream_(stream), file, line, caller);
    return answer == VRAM_PORT_PASS_ON ? cudaMallocAsync(out, bytes, stream) : vram_cuda_error_(answer);
}

static inline cudaError_t vram_cuda_free_(void *ptr, const char *file, int line, const void *caller)
{
    vram_port_answer answer = vram_port_free(ptr, 0, NULL, file, line, caller);
    cudaError_t error;
    if (answer != VRAM_PORT_ASK_CUDA)
        return answer == VRAM_PORT_PASS_ON ? cudaFree(ptr) : vram_cuda_error_(answer);
    error = cudaFree(NULL);
    return error != cudaSuccess ? error : cudaDeviceSynchronize(); /* during exit, when the library does not wait */
}

static inline cudaError_t vram_cuda_free_async_(void *ptr, cudaStream_t stream, const char *file, int line,
                                                const void *caller)
{
    vram_port_answer answer = vram_port_free(ptr, VRAM_ASYNC, vram_cuda_stream_(stream), file, line, caller);
    if (answer == VRAM_PORT_PASS_ON || answer == VRAM_PORT_ASK_CUDA)
        return cudaFreeAsync(answer == VRAM_PORT_PASS_ON ? ptr : NULL, stream);
    return vram_cuda_error_(answer);
}

static inline int vram_cuda_reset_(void)
{
    return (int)cudaDeviceReset();
}

#ifdef __cplusplus
extern "C++" {
/* cuda_runtime.h's overload that names a pool, which is then CUDA's to serve. */
static inline cudaError_t vram_cuda_malloc_async_(void **out, size_t bytes, cudaMemPool_t pool, cudaStream_t stream,
                                                  const char *, int, const void *)
{
    return cudaMallocFromPoolAsync(out, bytes, pool, stream);
}
}
#endif

/* The functions serve where a program takes an address, as for a deleter. A call goes to the macro of the same name. */

static inline cudaError_t vram_cudaMalloc(void **out, size_t bytes)
{
    return vram_cuda_malloc_(out, bytes, NULL, 0, NULL);
}

static inline cudaError_t vram_cudaMallocPitch(void **out, size_t *pitch, size_t width_bytes, size_t height)
{
    return vram_cuda_malloc_pitch_(out, pitch, width_bytes, height, NULL, 0, NULL);
}

static inline cudaError_t vram_cudaMallocAsync(void **out, size_t bytes, cudaStream_t stream)
{
    return vram_cuda_malloc_async_(out, bytes, stream, NULL, 0, NULL);
}

/** Waits for the block's GPU where cudaFree does. NULL and memory that is not ours go on to cudaFree. */
static inline cudaError_t vram_cudaFree(void *ptr)
{
    return vram_cuda_free_(ptr, NULL, 0, NULL);
}

static inline cudaError_t vram_cudaFreeAsync(void *ptr, cudaStream_t stream)
{
    return vram_cuda_free_async_(ptr, stream, NULL, 0, NULL);
}

/** The total is the limit, and the pool's idle memory counts as free. */
static inline cudaError_t vram_cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    cudaError_t error = cudaMemGetInfo(free_bytes, total_bytes);
    if (error == cudaSuccess)
        vram_port_adjust_memory(free_bytes, total_bytes);
    return error;
}

/** The total is the limit. */
static inline cudaError_t vram_cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    cudaError_t error = cudaGetDeviceProperties(properties, device);
    if (error == cudaSuccess)
        vram_port_adjust_device_memory(device, NULL, &properties->totalGlobalMem);
    return error;
}

/** The handle opens at the block, in vram_cudaIpcOpenMemHandle or in a relinked or preloaded program. */
static inline cudaError_t vram_cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *ptr)
{
    cudaError_t error;
    if (!handle || vram_port_export(ptr) == VRAM_PORT_PASS_ON)
        return cudaIpcGetMemHandle(handle, ptr);
    memset(handle, 0, sizeof *handle);
    error = cudaIpcGetMemHandle(handle, vram_port_get_region_base(ptr));
    return error != cudaSuccess ? error : vram_cuda_error_(vram_port_encode_handle(handle, ptr));
}

static inline cudaError_t vram_cudaIpcOpenMemHandle(void **out, cudaIpcMemHandle_t handle, unsigned int flags)
{
    size_t offset = vram_port_decode_handle(&handle);
    cudaError_t error = cudaIpcOpenMemHandle(out, handle, flags);
    if (error == cudaSuccess)
        *out = vram_port_add_import(*out, offset);
    return error;
}

static inline cudaError_t vram_cudaIpcCloseMemHandle(void *ptr)
{
    return cudaIpcCloseMemHandle(vram_port_remove_import(ptr));
}

/** Also covers the blocks that vram_cudaMallocAsync has already given. */
static inline cudaError_t vram_cudaMemPoolSetAccess(cudaMemPool_t pool, const struct cudaMemAccessDesc *list,
                                                    size_t count)
{
    cudaError_t error = cudaMemPoolSetAccess(pool, list, count);
    if (error == cudaSuccess)
        vram_port_admit_peers();
    return error;
}

/** The GPU's blocks are destroyed, and logged as never freed. */
static inline cudaError_t vram_cudaDeviceReset(void)
{
    int ordinal = 0;
    (void)cudaGetDevice(&ordinal);
    return (cudaError_t)vram_port_reset(vram_cuda_reset_, ordinal);
}

#define vram_cudaMalloc(out, ...) vram_cuda_malloc_(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__, NULL)
#define vram_cudaMallocPitch(out, ...) vram_cuda_malloc_pitch_(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__, NULL)
#define vram_cudaMallocAsync(out, ...) vram_cuda_malloc_async_(vram_out_(out), __VA_ARGS__, __FILE__, __LINE__, NULL)
#define vram_cudaFree(...) vram_cuda_free_(__VA_ARGS__, __FILE__, __LINE__, NULL)
#define vram_cudaFreeAsync(...) vram_cuda_free_async_(__VA_ARGS__, __FILE__, __LINE__, NULL)

#endif
