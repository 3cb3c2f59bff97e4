#include "interpose/hooks/pooling.h"

#include "cuda/context.h"
#include "cuda/recursion_guard.h"
#include "diagnosis/pending_report.h"
#include "interpose/cuda_calls.h"
#include "interpose/fast_path.h"
#include "interpose/hooks/handlers.h"
#include "interpose/hooks/streams.h"
#include "runtime/thread.h"

/* The policy guards its own CUDA calls, and may run the program's out-of-memory callback, whose calls must be hooked.
 * Until the end of the scope, which an exception from that callback may leave. */
#define SUSPEND_RECURSION_GUARD \
    VRAM_RECURSION_GUARD; \
    vram_recursion_depth = 0

static void release_layout(const bool *is_retained)
{
    if (*is_retained)
        vram_runtime_release_layout();
}

#define RETAINED_LAYOUT __attribute__((cleanup(release_layout))) const bool

bool vram_is_pooling_hooked_calls(void)
{
    return vram_runtime.preloaded && vram_start_provisionally() == VRAM_OK && vram_runtime.pool_was_requested;
}

/* Our cudart may be newer than the driver, and the program's not. */
static bool start_cudart(void)
{
    static atomic_bool has_failed;
    if (!has_failed && vram_cuda_start_runtime() != VRAM_OK && !atomic_exchange(&has_failed, true))
        vram_warn(
            "VRAM_POOL=on has no effect, and allocations go to the driver: libvram's CUDA runtime cannot start. %s",
            vram_get_error_message());
    return !has_failed;
}

static CUresult convert_answer(vram_port_answer answer)
{
    return answer == VRAM_PORT_DONE            ? CUDA_SUCCESS
           : answer == VRAM_PORT_OUT_OF_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY
                                               : CUDA_ERROR_INVALID_VALUE;
}

/* A library that links the driver may call it in order to bypass pools, as QUDA does. */
bool vram_try_pooled_allocation(const struct vram_hooked_call *call, CUdeviceptr *out, vram_request request,
                                int ordinal, CUresult *result)
{
    if (call->linked || !out || !request.bytes || request.bytes == VRAM_ERROR_SETTING_BYTES ||
        ordinal == VRAM_NO_DEVICE || !vram_is_pooling_hooked_calls() || !start_cudart())
        return false;
    RETAINED_LAYOUT is_retained = vram_runtime_try_retain_layout();
    if (!is_retained || !vram_runtime.has_real_gpus || !(request.device = vram_select_on_gpu(ordinal)))
        return false;
    struct vram_site *site = vram_find_external_site(call->caller, vram_runtime.trace_level >= 2);
    if (vram_runtime.trace_level >= 3)
        site = vram_python_extend_site(site);
    void *block = NULL;
    SUSPEND_RECURSION_GUARD;
    VRAM_DEFER_OOM_REPORTS;
    vram_port_answer answer =
        vram_serve_allocation(&block, request, (struct vram_origin){.caller = call->caller}, site);
    if (answer == VRAM_PORT_DONE) {
        *out = (CUdeviceptr)block;
        vram_record_allocation_success(request.bytes);
    }
    *result = convert_answer(answer);
    return answer != VRAM_PORT_PASS_ON;
}

static vram_port_answer free_block(const struct vram_hooked_call *call, void *block, CUstream stream)
{
    RETAINED_LAYOUT is_retained = vram_has_started() && vram_runtime_try_retain_layout();
    if (!is_retained || !vram_in_pool(block))
        return VRAM_PORT_PASS_ON;
    const struct vram_site *site = vram_runtime.trace_level >= 2 ? vram_find_external_site(call->caller, false) : NULL;
    SUSPEND_RECURSION_GUARD;
    return vram_port_free(block, stream ? VRAM_ASYNC : 0, stream, NULL, 0,
                          site && site->key ? site->key : call->caller);
}

bool vram_try_pooled_free(const struct vram_hooked_call *call, CUdeviceptr address, CUstream stream, CUresult *result)
{
    vram_port_answer answer = address ? free_block(call, (void *)address, stream) : VRAM_PORT_PASS_ON;
    if (answer != VRAM_PORT_ASK_CUDA)
        *result = convert_answer(answer);
    else if (stream) /* the error of a capture, a failed kernel or an exit */
        *result = FORWARD(cuMemFreeAsync)(0, stream);
    else if ((*result = vram_driver.cuMemFree(0)) == CUDA_SUCCESS)
        *result = vram_driver.cuCtxSynchronize();
    return answer != VRAM_PORT_PASS_ON;
}

bool vram_try_fast_allocation(const struct vram_hooked_call *call, CUdeviceptr *out, size_t bytes, CUstream stream)
{
    if (call->linked || !vram_runtime.preloaded || !vram_runtime.pool_was_requested || !vram_can_serve_fast())
        return false;
    struct vram_site *site = vram_find_external_site_fast(call->caller, call->caller_slot);
    bool is_served =
        vram_runtime_retain_started_layout() && vram_serve_allocation_fast((void **)out, bytes, stream, site);
    vram_runtime_release_started_layout();
    if (is_served)
        vram_record_allocation_success(bytes);
    return is_served;
}

bool vram_try_fast_free(CUdeviceptr address, CUstream stream)
{
    if (!vram_can_serve_fast())
        return false;
    bool is_served = vram_runtime_retain_started_layout() && vram_serve_free_fast((void *)address, stream);
    vram_runtime_release_started_layout();
    return is_served;
}

CUresult vram_on_set_pool_access(const struct vram_hooked_call *call, CUmemoryPool pool, const CUmemAccessDesc *list,
                                 size_t count)
{
    vram_stop_tracking_streams();
    CUresult result = FORWARD(cuMemPoolSetAccess)(pool, list, count);
    RETAINED_LAYOUT is_retained = result == CUDA_SUCCESS && vram_runtime_try_retain_layout();
    if (is_retained)
        vram_port_admit_peers();
    return result;
}
