/* The size queries, which show the limit so that a program that sizes itself by them fits under it. */
#include "vram_adapters.h"

#include "cuda/recursion_guard.h"
#include "interpose/hooks/handlers.h"
#include "interpose/hooks/pooling.h"
#include "memory/limit.h"
#include "pool/inspect.h"
#include "runtime/runtime.h"

#include <string.h>

/* Only whole pages can be allocated. */
static size_t get_available_bytes(int ordinal)
{
    struct vram_limit *limit = vram_limit_find(ordinal);
    vram_measure_driver_pools(ordinal, false);
    vram_limit_clear_ended_processes(limit);
    return vram_limit_get_available_bytes(limit) / VRAM_DRIVER_PAGE_BYTES * VRAM_DRIVER_PAGE_BYTES;
}

/* The pools' idle regions count as free, because a request that needs them has them released. */
static size_t get_releasable_bytes(int ordinal)
{
    struct vram_pool *pool = vram_has_started() ? vram_retain_external_pool(ordinal) : NULL;
    if (!pool)
        return 0;
    const struct vram_provider *provider = vram_pool_get_provider(pool);
    size_t bytes = 0;
    for (int i = 0; i < provider->pool_count && provider->gpu->is_cuda; i++)
        bytes += vram_pool_get_releasable_bytes(provider->pools[i]);
    vram_runtime_release_layout();
    return bytes;
}

CUresult vram_on_get_memory_info(const struct vram_hooked_call *call, size_t *free, size_t *total)
{
    CUresult result = FORWARD(cuMemGetInfo)(free, total);
    int ordinal = result == CUDA_SUCCESS ? vram_get_context_ordinal() : VRAM_NO_DEVICE;
    size_t limit_bytes = vram_get_external_limit_bytes(ordinal);
    if (ordinal != VRAM_NO_DEVICE && vram_is_pooling_hooked_calls() && vram_has_started()) {
        vram_port_adjust_device_memory(ordinal, free, total);
        return result;
    }
    if (limit_bytes != SIZE_MAX && free)
        *free = vram_min(*free, get_available_bytes(ordinal));
    if (ordinal != VRAM_NO_DEVICE && free)
        *free += get_releasable_bytes(ordinal);
    if (limit_bytes != SIZE_MAX && total)
        *total = vram_min(*total, limit_bytes);
    return result;
}

CUresult vram_on_get_total_memory(const struct vram_hooked_call *call, size_t *total, CUdevice device)
{
    CUresult result = FORWARD(cuDeviceTotalMem)(total, device);
    if (result == CUDA_SUCCESS)
        *total = vram_min(*total, vram_get_external_limit_bytes(vram_get_device_ordinal(device)));
    return result;
}

/* Programs ask NVML in order not to initialize the driver, so this must not build the device table. Until something
 * else has, nothing is charged, and the settings of all GPUs apply. */
bool vram_limit_nvml_memory(const char *uuid, unsigned long long *total_bytes, unsigned long long *free_bytes)
{
    if (vram_recursion_depth)
        return false;
    const struct vram_gpus *gpus = &vram_runtime.layout.gpus;
    struct vram_settings *settings = &vram_runtime.settings;
    size_t limit_bytes = SIZE_MAX;
    int ordinal = VRAM_NO_DEVICE;
    vram_runtime_lock_unchecked();
    for (int i = 0; vram_runtime.has_layout && i < gpus->count; i++)
        ordinal = strcmp(gpus->all[i].uuid, uuid) == 0 ? i : ordinal;
    if (!vram_runtime.has_layout && vram_settings_read(settings) == VRAM_OK)
        limit_bytes = vram_min(vram_get_gpu_limit_bytes(&settings->gpus[VRAM_MAX_GPUS - 1], *total_bytes),
                               vram_resolve_limit(settings->job_limit, *total_bytes));
    vram_runtime_unlock();
    limit_bytes = vram_min(limit_bytes, vram_limit_get_bytes(vram_limit_find(ordinal)));
    if (limit_bytes == SIZE_MAX)
        return false;
    *total_bytes = vram_min(*total_bytes, limit_bytes);
    *free_bytes = vram_min(vram_min(*free_bytes, limit_bytes), get_available_bytes(ordinal));
    return true;
}
