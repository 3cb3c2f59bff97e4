#include "cuda/caller.h"

#include "config/settings.h"
#include "cuda/context.h"
#include "cuda/recursion_guard.h"
#include "cuda/stream_tracker.h"
#include "cuda/unwrapped.h"

/* ---- Contexts */

/* NULL if it has never been active: asking for it then would create it. */
static CUcontext find_primary_context(int ordinal)
{
    static _Atomic(CUcontext) known[VRAM_MAX_GPUS];
    CUcontext context = known[ordinal];
    if (!context && (context = vram_cuda_get_primary_context(ordinal)))
        known[ordinal] = context;
    return context;
}

static CUcontext get_current_context(void)
{
    CUcontext context = NULL;
    vram_driver.cuCtxGetCurrent(&context);
    return context;
}

static void push_context(struct vram_caller *caller, CUcontext context)
{
    if (context && context != get_current_context() && vram_driver.cuCtxPushCurrent(context) == CUDA_SUCCESS)
        caller->push_count++;
}

static int get_ordinal_if_primary(void)
{
    CUdevice ordinal = 0;
    bool known = vram_driver.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS && ordinal < VRAM_MAX_GPUS;
    return known && get_current_context() == find_primary_context(ordinal) ? ordinal : -1;
}

int vram_get_tracked_ordinal(vram_stream stream)
{
    const struct vram_tracked_stream *tracked = vram_tracker_find_stream(stream);
    if (tracked)
        return tracked->ordinal;
    CUdevice ordinal = 0;
    bool is_known = vram_is_default_stream(stream) && vram_tracker_has_no_captures() &&
                    vram_tracker_has_counted_thread &&
                    (vram_cuda_count_gpus() == 1 || vram_driver.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS);
    return is_known ? ordinal : -1;
}

enum vram_call_validity vram_caller_enter(struct vram_caller *caller, bool async, vram_stream stream)
{
    *caller = (struct vram_caller){0};
    if (!vram_cuda_is_running())
        return VRAM_CALL_CUDA_UNAVAILABLE;
    if (async && (caller->ordinal = vram_get_tracked_ordinal(stream)) >= 0)
        return VRAM_CALL_ALLOWED;
    CUcontext stream_context = NULL;
    if (!vram_is_default_stream(stream) && vram_driver.cuStreamGetCtx(stream, &stream_context) == CUDA_SUCCESS)
        push_context(caller, stream_context);

    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaError_t error = async ? cudaStreamIsCapturing(stream, &capture) : cudaSuccess;
    if (capture != cudaStreamCaptureStatusNone)
        return capture == cudaStreamCaptureStatusActive ? VRAM_CALL_CAPTURED : VRAM_CALL_PROHIBITED;
    /* cudaFree(NULL) creates a context, reports a sticky error and fails in a capture, as an allocation does. */
    if (error || (error = cudaFree(NULL)))
        return vram_cuda_is_permanent_error(error) ? VRAM_CALL_CUDA_UNAVAILABLE : VRAM_CALL_PROHIBITED;
    caller->ordinal = get_ordinal_if_primary();
    return VRAM_CALL_ALLOWED;
}

void vram_caller_leave(struct vram_caller *caller)
{
    for (CUcontext popped = NULL; caller->push_count; caller->push_count--)
        vram_driver.cuCtxPopCurrent(&popped);
}

void vram_caller_make_current(struct vram_caller *caller)
{
    if (caller->ordinal >= 0)
        push_context(caller, find_primary_context(caller->ordinal));
}

void vram_caller_switch_device(struct vram_caller *caller, int ordinal)
{
    if (caller->ordinal == ordinal)
        return;
    caller->ordinal = ordinal;
    vram_caller_make_current(caller);
}

vram_stream vram_caller_create_dependent_stream(struct vram_caller *caller, int ordinal, vram_stream stream)
{
    cudaEvent_t event = NULL;
    cudaStream_t dependent = NULL;
    vram_caller_make_current(caller);
    if (cudaEventCreateWithFlags(&event, cudaEventDisableTiming) != cudaSuccess)
        return NULL;
    bool recorded = cudaEventRecord(event, stream) == cudaSuccess;
    vram_caller_switch_device(caller, ordinal);
    if (recorded && cudaStreamCreateWithFlags(&dependent, cudaStreamNonBlocking) == cudaSuccess &&
        cudaStreamWaitEvent(dependent, event, 0) != cudaSuccess) {
        cudaStreamDestroy(dependent);
        dependent = NULL;
    }
    cudaEventDestroy(event);
    return dependent;
}

void vram_caller_destroy_stream(vram_stream stream)
{
    cudaStreamDestroy(stream);
}

/* ---- CUDA's memory pools */

static bool has_pool_access(CUmemoryPool pool, int peer)
{
    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = peer};
    return vram_driver.cuMemPoolGetAccess(&flags, pool, &location) == CUDA_SUCCESS &&
           flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

bool vram_has_custom_cuda_pool(int ordinal, int gpu_count)
{
    CUmemoryPool pool = NULL, default_pool = NULL;
    if (vram_stream_tracker.is_active || vram_driver.cuDeviceGetMemPool(&pool, ordinal) != CUDA_SUCCESS ||
        vram_driver.cuDeviceGetDefaultMemPool(&default_pool, ordinal) != CUDA_SUCCESS)
        return false;
    for (int peer = 0; pool == default_pool && peer < gpu_count; peer++)
        if (peer != ordinal && has_pool_access(pool, peer))
            return true;
    return pool != default_pool;
}

/* A peer's context stays retained, since the access lasts only as long as it does. */
void vram_enable_pool_peer_access(int ordinal, int gpu_count)
{
    CUmemoryPool pool = NULL;
    if (!vram_cuda_is_running() || vram_driver.cuDeviceGetDefaultMemPool(&pool, ordinal) != CUDA_SUCCESS)
        return;
    for (int peer = 0; peer < gpu_count; peer++) {
        CUcontext context = NULL;
        if (peer == ordinal || !has_pool_access(pool, peer) ||
            vram_driver.cuDevicePrimaryCtxRetain(&context, peer) != CUDA_SUCCESS ||
            vram_driver.cuCtxPushCurrent(context) != CUDA_SUCCESS)
            continue;
        vram_driver.cuCtxEnablePeerAccess(find_primary_context(ordinal), 0);
        vram_driver.cuCtxPopCurrent(&context);
    }
}
