/* What every allocating hook does around the driver's call. */
#include "frameworks/caches.h"
#include "interpose/cuda_calls.h"
#include "interpose/hooks/context_memory.h"
#include "interpose/hooks/handlers.h"
#include "memory/limit.h"
#include "runtime/external_failure.h"
#include "runtime/runtime.h"

#include <stdlib.h>

static atomic_bool exiting;

bool vram_is_exiting(void)
{
    return exiting;
}

static void record_exit(void)
{
    exiting = true;
}

/* By the first allocation cudart has registered its own exit handler, so this one runs before it. */
static void register_exit_handler(void)
{
    static atomic_bool registered;
    if (!registered && !atomic_exchange(&registered, true))
        atexit(record_exit);
}

/* ---- Charging ---- */

/* Runs the frees that are only queued. Freeing a token waits as cuCtxSynchronize does, but invalidates no capture. */
static void synchronize_gpu(int ordinal)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUdeviceptr token = 0;
    vram_driver.cuThreadExchangeStreamCaptureMode(&mode);
    if (vram_get_context_ordinal() == ordinal && vram_driver.cuMemAlloc(&token, 1) == CUDA_SUCCESS)
        vram_driver.cuMemFree(token);
    vram_driver.cuThreadExchangeStreamCaptureMode(&mode);
}

static void release_driver_pools(int ordinal)
{
    if (!vram_measure_driver_pools(ordinal, true))
        return;
    synchronize_gpu(ordinal);
    vram_measure_driver_pools(ordinal, true);
}

static bool try_charge(struct vram_hooked_allocation *allocation)
{
    return allocation->pool_request.pool ? vram_driver_pool_begin(&allocation->pool_request)
                                         : vram_external_charge(&allocation->request);
}

/* Each attempt reclaims more, and only the last two block. */
static bool charge_limit(struct vram_hooked_allocation *allocation)
{
    int device = allocation->request.device;
    if (!allocation->pool_request.pool)
        vram_measure_driver_pools(device, false); /* a synchronization may have shrunk them */
    if (try_charge(allocation))
        return true;
    vram_measure_driver_pools(device, true);
    if (try_charge(allocation))
        return true;
    if (allocation->request.required_bytes <= vram_limit_get_bytes(vram_limit_find(device))) {
        vram_release_idle_memory(device, allocation->request.allocation.bytes);
        release_driver_pools(device);
    }
    if (try_charge(allocation))
        return true;
    allocation->request.required_bytes =
        vram_max(allocation->request.required_bytes, allocation->pool_request.charged_bytes);
    vram_report_limit_failure(&allocation->request);
    return false;
}

/* With no limit, a pool's blocks are charged one by one, which needs no query. A graph's node is charged by a launch.
 */
static void select_charge(struct vram_hooked_allocation *allocation)
{
    struct vram_external_request *request = &allocation->request;
    bool has_limit = request->is_limited && vram_limit_get_bytes(vram_limit_find(request->device)) != SIZE_MAX;
    if (allocation->is_from_driver_pool && has_limit && request->device >= 0)
        allocation->pool_request = (struct vram_driver_pool_request){
            .pool = request->driver_pool = vram_get_driver_pool(allocation->driver_pool, request->device),
            .bytes = request->reserved_bytes,
            .stream = request->stream};
    else if (request->allocation.kind == VRAM_KIND_GRAPH)
        request->required_bytes = 0;
}

/* ---- The steps of a hook ---- */

CUresult vram_begin_allocation(struct vram_hooked_allocation *allocation, const struct vram_hooked_call *call)
{
    struct vram_external_request *request = &allocation->request;
    size_t bytes = request->allocation.bytes;
    if (request->device == VRAM_NO_DEVICE || !bytes || bytes == VRAM_ERROR_SETTING_BYTES)
        return CUDA_SUCCESS;
    vram_status status = vram_external_begin(request, call->caller);
    if (status != VRAM_OK) /* a bad setting may be the limit, which must not be ignored */
        return status == VRAM_ERR_CONFIG && vram_runtime.preloaded ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    register_exit_handler();
    vram_annotate_external_request(request);
    select_charge(allocation);
    if ((allocation->is_tracked = charge_limit(allocation)))
        return CUDA_SUCCESS;
    vram_external_cancel(request);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

bool vram_should_retry_allocation(struct vram_hooked_allocation *allocation, CUresult result)
{
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !allocation->is_tracked || allocation->was_retried)
        return false;
    allocation->was_retried = true;
    return vram_release_idle_memory(allocation->request.device, allocation->request.allocation.bytes);
}

static bool is_destroyed_with_context(enum vram_block_kind kind)
{
    return kind != VRAM_KIND_ASYNC && kind != VRAM_KIND_GRAPH && kind != VRAM_KIND_MAPPED;
}

CUresult vram_end_unlisted_allocation(struct vram_hooked_allocation *allocation, CUresult result)
{
    if (!allocation->is_tracked)
        return result;
    if (allocation->pool_request.pool)
        vram_driver_pool_end(&allocation->pool_request, result == CUDA_SUCCESS);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        vram_report_driver_failure(&allocation->request);
    vram_external_cancel(&allocation->request);
    return result;
}

/* The pool has rounded its growth up past the limit. */
static CUresult undo_pool_allocation(struct vram_hooked_allocation *allocation, CUdeviceptr address)
{
    struct vram_external_request *request = &allocation->request;
    vram_driver.cuMemFreeAsync(address, (CUstream)request->stream);
    vram_driver_pool_record_free(request->driver_pool, request->reserved_bytes, request->stream);
    release_driver_pools(request->device);
    request->required_bytes = vram_round_up(request->reserved_bytes, VRAM_DRIVER_POOL_STEP_BYTES);
    vram_report_limit_failure(request);
    vram_external_cancel(request);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vram_end_allocation(struct vram_hooked_allocation *allocation, CUresult result, struct vram_external_key key)
{
    struct vram_external_request *request = &allocation->request;
    if (!allocation->is_tracked || result != CUDA_SUCCESS)
        return vram_end_unlisted_allocation(allocation, result);
    if (request->driver_pool && !vram_driver_pool_end(&allocation->pool_request, true))
        return undo_pool_allocation(allocation, key.value);
    vram_external_commit(request, key,
                         is_destroyed_with_context(request->allocation.kind) ? vram_get_owning_context() : NULL);
    return result;
}
