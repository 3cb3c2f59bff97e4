/* Logical devices: finding them, and their figures. */
#include "api/arguments.h"
#include "pool/inspect.h"
#include "runtime/thread.h"
#include "trace/log.h"

#include <stdio.h>

static vram_status return_handle(vram_status status, const struct vram_pool *pool, vram_device **out)
{
    if (!out)
        return VRAM_NULL_ARGUMENT("out");
    *out = status == VRAM_OK ? vram_layout_handle(&vram_runtime.layout, pool) : NULL;
    return status;
}

vram_status vram_device_count(int *out)
{
    if (!out)
        return VRAM_NULL_ARGUMENT("out");
    vram_status status = vram_start();
    *out = status == VRAM_OK ? vram_runtime.layout.listed_count : 0;
    return status;
}

vram_status vram_device_get(int index, vram_device **out)
{
    int count = 0;
    vram_status status = vram_device_count(&count);
    if (status == VRAM_OK && (index < 0 || index >= count))
        status = VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no device at index %d. The list runs from 0 to %d.", index,
                           count - 1);
    return return_handle(status, status == VRAM_OK ? vram_runtime.layout.pools[index] : NULL, out);
}

vram_status vram_device_find(const char *name, vram_device **out)
{
    struct vram_pool *pool = NULL;
    vram_status status = name ? vram_start() : VRAM_NULL_ARGUMENT("name");
    if (status == VRAM_OK)
        status = vram_select_by_name(name, &pool);
    return return_handle(status, pool, out);
}

vram_status vram_device_current(vram_device **out)
{
    struct vram_pool *pool = NULL;
    vram_status status = vram_start_and_select(NULL, &pool);
    return return_handle(status, pool, out);
}

vram_status vram_device_describe_sized(vram_device *device, vram_device_info *out, size_t size)
{
    struct vram_pool *pool = NULL;
    vram_status status = vram_start_and_select(device, &pool);
    if (status != VRAM_OK)
        return status;
    vram_device_info info = {
        .total_bytes = vram_pool_get_limit_bytes(pool),
        .id = vram_pool_get_label(pool)->id,
        .cuda_ordinal =
            vram_pool_get_label(pool)->id == VRAM_PINNED_ID ? -1 : vram_pool_get_gpu(pool)->info.cuda_ordinal,
        .growth = vram_pool_get_label(pool)->growth,
        .in_host_memory = vram_pool_get_provider(pool)->ops->is_host_memory,
    };
    snprintf(info.name, sizeof info.name, "%s", vram_pool_get_label(pool)->name);
    snprintf(info.partition, sizeof info.partition, "%s", vram_pool_get_label(pool)->partition);
    return vram_copy_out(out, size, &info, sizeof info);
}

vram_status(vram_device_describe)(vram_device *device, vram_device_info *out)
{
    return vram_device_describe_sized(device, out, VRAM_SIZE_THROUGH(vram_device_info, in_host_memory));
}

vram_status vram_device_stats_sized(vram_device *device, vram_stats *out, size_t size)
{
    struct vram_pool *pool = NULL;
    vram_status status = vram_start_and_select(device, &pool);
    if (status != VRAM_OK)
        return status;
    vram_stats stats;
    vram_pool_handle_reset(pool);
    vram_pool_get_stats(pool, &stats);
    return vram_copy_out(out, size, &stats, sizeof stats);
}

vram_status(vram_device_stats)(vram_device *device, vram_stats *out)
{
    return vram_device_stats_sized(device, out, VRAM_SIZE_THROUGH(vram_stats, stream_waits));
}

vram_status vram_reset_peaks(vram_device *device)
{
    struct vram_pool *pool = NULL;
    vram_status status = vram_start_and_select(device, &pool);
    if (status == VRAM_OK)
        vram_pool_reset_peaks(pool);
    return status;
}

vram_status vram_trim(vram_device *device)
{
    struct vram_pool *pool = NULL;
    vram_status status = vram_start_and_select(device, &pool);
    if (status != VRAM_OK)
        return status;
    if ((status = vram_pool_check_device(pool)) == VRAM_OK)
        status = vram_pool_trim(pool);
    vram_log_flush();
    return status;
}
