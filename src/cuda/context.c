#include "cuda/context.h"

#include "cuda/created_contexts.h"
#include "cuda/recursion_guard.h"
#include "cuda/stream_tracker.h"
#include "cuda/synchronize.h"
#include "cuda/unwrapped.h"

/* One bit for each nested vram_cuda_enter of this thread, the innermost lowest: whether it pushed a context. */
static _Thread_local unsigned pushed_bits;

vram_status vram_cuda_start_runtime(void)
{
    static atomic_bool has_started;
    if (has_started)
        return VRAM_OK;
    cudaError_t error = cudaGetDeviceCount(&(int){0});
    if (error)
        return vram_cuda_convert_initialization_error("cudaGetDeviceCount", error);
    vram_cuda_register_exit_handlers();
    has_started = true;
    return VRAM_OK;
}

/* Retaining also creates a context that a reset has destroyed. One reference is kept, also across a reset. */
static cudaError_t retain_context(struct vram_gpu *gpu, CUcontext *context)
{
    int ordinal = gpu->info.cuda_ordinal;
    cudaError_t error = VRAM_DRIVER_CALL(cuDevicePrimaryCtxRetain, context, ordinal);
    if (error || !atomic_exchange(&gpu->context, *context))
        return error;
    vram_driver.cuDevicePrimaryCtxRelease(ordinal);
    return vram_cuda_has_active_context(ordinal) ? cudaSuccess
                                                 : VRAM_DRIVER_CALL(cuDevicePrimaryCtxRetain, context, ordinal);
}

/* Not by cudaSetDevice, which would also create a context on the device that it restores. */
static VRAM_COLD vram_status attach_to_context(struct vram_gpu *gpu)
{
    VRAM_RECURSION_GUARD;
    CUcontext context = NULL;
    unsigned long long id = 0;
    vram_status status = vram_cuda_start_runtime();
    if (status != VRAM_OK)
        return status;
    cudaError_t error = retain_context(gpu, &context);
    if (error || (error = VRAM_DRIVER_CALL(cuCtxGetId, context, &id)))
        return vram_cuda_convert_error(gpu, "cuDevicePrimaryCtxRetain", error);
    if (!atomic_exchange(&gpu->context_id, id + 1))
        vram_cuda_reserve_spare_token(gpu);
    return VRAM_OK;
}

/* Only a destroyed context counts: after another error, such as a sticky one, the memory is still allocated. */
bool vram_cuda_was_reset(CUcontext context, uint64_t expected_id)
{
    unsigned long long id = 0;
    CUresult result = vram_driver.cuCtxGetId(context, &id);
    if (result == CUDA_SUCCESS)
        return id + 1 != expected_id;
    return result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
}

void vram_cuda_detect_reset(struct vram_gpu *gpu)
{
    uint64_t id = gpu->context_id;
    if (VRAM_LIKELY(!id || gpu->sticky_error || !vram_cuda_is_running() || !vram_cuda_was_reset(gpu->context, id)))
        return;
    vram_lock(&gpu->reset_lock);
    if (gpu->context_id == id) { /* or another thread has reported this reset, which may even be over */
        if (gpu->has_pools)
            gpu->sticky_error = VRAM_STICKY_ERROR_RESET;
        gpu->spare_token = 0;
        gpu->context_id = 0;
    }
    vram_unlock(&gpu->reset_lock);
}

static VRAM_COLD bool check_other_context(struct vram_gpu *gpu, uint64_t current_id)
{
    vram_cuda_detect_reset(gpu);
    vram_cuda_register_current_context(current_id);
    CUdevice device = 0;
    if (!current_id || vram_driver.cuCtxGetDevice(&device) != CUDA_SUCCESS || device != gpu->info.cuda_ordinal)
        return true;
    if (!gpu->context_id && !gpu->sticky_error)
        attach_to_context(gpu);
    return current_id == gpu->context_id;
}

bool vram_cuda_check_context(struct vram_gpu *gpu)
{
    if (gpu->sticky_error || !vram_cuda_is_running())
        return true;
    uint64_t current_id = vram_cuda_get_context_id(NULL);
    return VRAM_LIKELY(current_id == gpu->context_id) || check_other_context(gpu, current_id);
}

/* With one GPU, a thread that has no context keeps this one, as after cudaMalloc, which saves later calls the switch.
 * Under the stream tracker that is left to the program's runtime, so that the hooks count the thread. */
static bool bind_only_context(struct vram_gpu *gpu)
{
    CUcontext current = NULL;
    return vram_cuda_count_gpus() == 1 && !vram_stream_tracker.is_active &&
           vram_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && !current &&
           vram_driver.cuCtxSetCurrent(gpu->context) == CUDA_SUCCESS;
}

vram_status vram_cuda_enter(struct vram_gpu *gpu)
{
    vram_status status = vram_cuda_check_phase();
    if (status != VRAM_OK)
        return status;
    bool is_current = vram_cuda_is_context_current(gpu);
    if (!is_current)
        vram_cuda_detect_reset(gpu);
    if (gpu->sticky_error == VRAM_STICKY_ERROR_RESET)
        return vram_gpu_report_sticky_error(gpu);
    if (!gpu->context_id && (status = attach_to_context(gpu)) != VRAM_OK)
        return status;
    vram_recursion_depth++;
    is_current = is_current || bind_only_context(gpu);
    cudaError_t error = is_current ? cudaSuccess : VRAM_DRIVER_CALL(cuCtxPushCurrent, gpu->context);
    pushed_bits = pushed_bits << 1 | (!is_current && !error);
    return error ? vram_cuda_leave(gpu, "cuCtxPushCurrent", error) : VRAM_OK;
}

vram_status vram_cuda_leave(struct vram_gpu *gpu, const char *call, cudaError_t result)
{
    vram_status status = vram_cuda_convert_error(gpu, call, result);
    if (pushed_bits & 1)
        vram_driver.cuCtxPopCurrent(&(CUcontext){0});
    pushed_bits >>= 1;
    vram_recursion_depth--;
    return status;
}

void vram_cuda_release_context(struct vram_gpu *gpu)
{
    VRAM_RECURSION_GUARD;
    if (gpu->context && vram_cuda_is_running())
        vram_driver.cuDevicePrimaryCtxRelease(gpu->info.cuda_ordinal);
    gpu->context = NULL;
    gpu->context_id = 0;
}

/* Where libvram shares the program's cudart, a failure there would replace an error that the program has yet to read.
 */
cudaError_t vram_cuda_malloc(void **base, size_t bytes)
{
    return cudaPeekAtLastError() != cudaSuccess ? VRAM_DRIVER_CALL(cuMemAlloc, (CUdeviceptr *)base, bytes)
                                                : cudaMalloc(base, bytes);
}
