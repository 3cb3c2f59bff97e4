/* The end of a context, which destroys the allocations that were made in it. */
#include "cuda/context.h"
#include "interpose/hooks/context_memory.h"
#include "interpose/hooks/handlers.h"
#include "interpose/hooks/streams.h"
#include "runtime/runtime.h"

/* cudart releases its contexts at exit. What is destroyed with them stays live in the log. */
static void remove_allocations(struct vram_external_free *free_call, CUcontext context, int primary_ordinal)
{
    if (context)
        vram_uncharge_context(context, primary_ordinal);
    if (!context || !free_call->sequence || vram_is_exiting())
        return;
    free_call->by_reset = true;
    vram_external_lock();
    vram_external_table_remove_context(context, free_call);
    vram_runtime_unlock();
}

CUresult vram_on_destroy_context(const struct vram_hooked_call *call, CUcontext context)
{
    struct vram_external_free free_call = vram_external_begin_free(call->caller, VRAM_LOG_NO_STREAM);
    CUresult result = FORWARD(cuCtxDestroy)(context);
    if (result == CUDA_SUCCESS)
        remove_allocations(&free_call, context, VRAM_NO_DEVICE);
    return result;
}

CUresult vram_on_reset_context(const struct vram_hooked_call *call, CUdevice device)
{
    struct vram_external_free free_call = vram_external_begin_free(call->caller, VRAM_LOG_NO_STREAM);
    CUcontext context = vram_cuda_get_primary_context(device);
    vram_stop_tracking_streams();
    CUresult result = FORWARD(cuDevicePrimaryCtxReset)(device);
    vram_runtime_lock_unchecked();
    vram_runtime_handle_reset();
    vram_runtime_unlock();
    if (result == CUDA_SUCCESS)
        remove_allocations(&free_call, context, vram_get_device_ordinal(device));
    return result;
}

CUresult vram_on_release_context(const struct vram_hooked_call *call, CUdevice device)
{
    struct vram_external_free free_call = vram_external_begin_free(call->caller, VRAM_LOG_NO_STREAM);
    CUcontext context = vram_cuda_get_primary_context(device);
    CUresult result = FORWARD(cuDevicePrimaryCtxRelease)(device);
    if (result == CUDA_SUCCESS && !vram_cuda_has_active_context(device)) {
        vram_stop_tracking_streams();
        remove_allocations(&free_call, context, vram_get_device_ordinal(device));
    }
    return result;
}
