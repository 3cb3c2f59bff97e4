/* The table through which libvram_preload.so calls the handlers. */
#include "cuda/nvml.h"
#include "cuda/recursion_guard.h"
#include "interpose/copy.h"
#include "interpose/hooks/handlers.h"
#include "interpose/hooks/kokkos.h"
#include "interpose/hooks/nvtx.h"
#include "interpose/hooks/pooling.h"
#include "interpose/hooks/streams.h"
#include "runtime/process.h"
#include "runtime/runtime.h"
#include "trace/log.h"

#include <stdlib.h>

static bool needs_nvml(void)
{
    return getenv("VRAM_TRACE") || getenv("VRAM_TRACE_FILE") || getenv("VRAM_JOB_LIMIT");
}

static void attach(void *driver, bool preloaded)
{
    vram_register_fork_handlers();
    vram_driver_load(driver);
    if (needs_nvml())
        vram_nvml_load();
    if (preloaded) {
        vram_run_set_preloaded();
        vram_runtime.preloaded = true;
    }
    vram_runtime.has_hooks = true;
}

/* An allocation hook must not be the first to initialize NVML, which may take the loader's lock. */
CUresult vram_on_initialize(const struct vram_hooked_call *call, unsigned flags)
{
    CUresult result = FORWARD(cuInit)(flags);
    if (result == CUDA_SUCCESS && !call->linked)
        vram_start_tracking_streams();
    if (result == CUDA_SUCCESS && needs_nvml())
        vram_nvml_is_available();
    return result;
}

#define DEFINE_DISPATCH(symbol, name, since, handler, parameters, ...) \
    static CUresult dispatch_##symbol(const struct vram_hooked_call *call, VRAM_UNPARENTHESIZE parameters) \
    { \
        if (vram_any_copy_is_in_cuda_call()) \
            return ((CUresult(*) parameters)call->next)(__VA_ARGS__); \
        VRAM_RECURSION_GUARD; \
        return vram_on_##handler(call, __VA_ARGS__); \
    }
VRAM_HOOKS(DEFINE_DISPATCH)

/* The async pair first tries the pool, which makes no hooked call and so needs no recursion guard. */
#define DEFINE_ASYNC_PAIR(suffix) \
    static CUresult allocate_async##suffix(const struct vram_hooked_call *call, CUdeviceptr *out, size_t bytes, \
                                           CUstream stream) \
    { \
        return vram_try_fast_allocation(call, out, bytes, vram_resolve_default_stream(call, stream)) \
                   ? CUDA_SUCCESS \
                   : dispatch_cuMemAllocAsync##suffix(call, out, bytes, stream); \
    } \
    static CUresult free_async##suffix(const struct vram_hooked_call *call, CUdeviceptr address, CUstream stream) \
    { \
        return vram_try_fast_free(address, vram_resolve_default_stream(call, stream)) \
                   ? CUDA_SUCCESS \
                   : dispatch_cuMemFreeAsync##suffix(call, address, stream); \
    }
DEFINE_ASYNC_PAIR()
DEFINE_ASYNC_PAIR(_ptsz)

#pragma GCC diagnostic ignored "-Woverride-init"
#define DISPATCH_FIELD(symbol, ...) .on_##symbol = dispatch_##symbol,

const struct vram_hook_table vram_hook_table = {.size = sizeof vram_hook_table,
                                                .attach = attach,
                                                .initialize_nvtx = vram_initialize_nvtx,
                                                .initialize_nvtx_extension = vram_initialize_nvtx_extension,
                                                .kokkos_label_allocation = vram_kokkos_label_allocation,
                                                .kokkos_push_region = vram_kokkos_push_region,
                                                .kokkos_pop_region = vram_pop_range,
                                                .before_fork = vram_before_fork,
                                                .after_fork = vram_after_fork,
                                                .limit_nvml_memory = vram_limit_nvml_memory,
                                                VRAM_HOOKS(DISPATCH_FIELD) //
                                                    .on_cuMemAllocAsync = allocate_async,
                                                .on_cuMemAllocAsync_ptsz = allocate_async_ptsz,
                                                .on_cuMemFreeAsync = free_async,
                                                .on_cuMemFreeAsync_ptsz = free_async_ptsz};
