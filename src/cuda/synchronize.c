#include "cuda/synchronize.h"

#include "cuda/created_contexts.h"
#include "cuda/cuda_call.h"
#include "cuda/stream_tracker.h"

/* ---- In the current context */

/* Returns 0 if the GPU is full. */
static CUdeviceptr allocate_device_token(void)
{
    CUdeviceptr address = 0;
    return vram_driver.cuMemAlloc(&address, 1) == CUDA_SUCCESS ? address : 0;
}

static struct vram_token allocate_host_token(void)
{
    void *address = NULL;
    cudaError_t error = VRAM_DRIVER_CALL(cuMemAllocHost, &address, 1);
    return (struct vram_token){error ? 0 : (CUdeviceptr)address, .is_host = true, .error = error};
}

struct vram_token vram_cuda_allocate_token(void)
{
    struct vram_token token = {.address = allocate_device_token()};
    return token.address ? token : allocate_host_token();
}

/* A zeroed token stands for a direct synchronization. */
static cudaError_t free_token(struct vram_token token)
{
    if (token.is_host)
        return token.error ? token.error : VRAM_DRIVER_CALL(cuMemFreeHost, (void *)token.address);
    return token.address ? VRAM_DRIVER_CALL(cuMemFree, token.address) : VRAM_DRIVER_CALL(cuCtxSynchronize);
}

/* Freeing a second spare token would block, so a thread that loses the race leaks its byte. */
static cudaError_t replace_spare_token(struct vram_gpu *gpu)
{
    uintptr_t expected = 0;
    if (!gpu->spare_token)
        atomic_compare_exchange_strong(&gpu->spare_token, &expected, allocate_device_token());
    return cudaSuccess;
}

static struct vram_token get_token_or_spare(struct vram_gpu *gpu)
{
    struct vram_token token = {.address = allocate_device_token()};
    if (!token.address)
        token.address = atomic_exchange(&gpu->spare_token, 0);
    return token.address ? token : allocate_host_token();
}

/* Does nothing if `address` is not 0 and `context` has no access to it. */
static cudaError_t synchronize_other_context(CUcontext context, CUdeviceptr address, bool is_direct)
{
    cudaError_t error = VRAM_DRIVER_CALL(cuCtxPushCurrent, context);
    if (error)
        return error;
    if (!address || vram_driver.cuPointerGetAttribute(&(CUdeviceptr){0}, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                                      address) != CUDA_ERROR_INVALID_VALUE)
        error = free_token(is_direct ? (struct vram_token){0} : vram_cuda_allocate_token());
    vram_driver.cuCtxPopCurrent(&context);
    return error;
}

static cudaError_t synchronize_peer(int ordinal, CUdeviceptr address, bool is_direct)
{
    CUcontext context = NULL;
    cudaError_t error = VRAM_DRIVER_CALL(cuDevicePrimaryCtxRetain, &context, ordinal);
    if (error)
        return error;
    error = synchronize_other_context(context, address, is_direct);
    vram_driver.cuDevicePrimaryCtxRelease(ordinal);
    return error;
}

/* `address` is memory of `gpu`, or 0 if there is none. */
static cudaError_t synchronize_other_contexts(const struct vram_gpu *gpu, CUdeviceptr address, bool is_direct)
{
    cudaError_t error = cudaSuccess;
    for (int peer = 0; peer < vram_cuda_count_gpus() && !error; peer++) {
        if (peer != gpu->info.cuda_ordinal && vram_cuda_has_active_context(peer))
            error = synchronize_peer(peer, address, is_direct);
    }
    struct vram_created_context *cursor = NULL;
    int ordinal = 0;
    for (CUcontext context = NULL; !error && (context = vram_cuda_get_next_created_context(&cursor, &ordinal));) {
        bool has_access = ordinal == gpu->info.cuda_ordinal || !gpu->has_pools; /* host-accessible memory is shared */
        error = synchronize_other_context(context, has_access ? 0 : address, is_direct);
    }
    return error;
}

static cudaError_t synchronize_with_peers(struct vram_gpu *gpu, bool is_direct)
{
    struct vram_token token = is_direct ? (struct vram_token){0} : get_token_or_spare(gpu);
    CUdeviceptr address = token.address && !token.is_host ? token.address : gpu->spare_token;
    cudaError_t error = synchronize_other_contexts(gpu, address, is_direct);
    cudaError_t own_error = free_token(token);
    replace_spare_token(gpu);
    return error ? error : own_error;
}

/* ---- In the GPU's primary context */

static vram_status synchronize_in_context(struct vram_gpu *gpu, bool is_direct)
{
    RETURN_RELAXED_CALL(gpu, "Synchronizing the device", synchronize_with_peers(gpu, is_direct));
}

vram_status vram_cuda_synchronize_device(struct vram_gpu *gpu)
{
    bool is_direct = vram_tracker_begin_synchronization();
    vram_status status = synchronize_in_context(gpu, is_direct);
    if (is_direct)
        vram_tracker_end_synchronization();
    return status;
}

vram_status vram_cuda_reserve_spare_token(struct vram_gpu *gpu)
{
    RETURN_RELAXED_CALL(gpu, "cuMemAlloc", replace_spare_token(gpu));
}

vram_status vram_cuda_free_spare_token(struct vram_gpu *gpu)
{
    RETURN_RELAXED_CALL(gpu, "cuMemFree", VRAM_DRIVER_CALL(cuMemFree, atomic_exchange(&gpu->spare_token, 0)));
}
