/* Physical GPUs. Programs ask about them in order to choose their settings, so asking must not fix those. */
#include "api/arguments.h"
#include "cuda/nvml.h"
#include "runtime/runtime.h"

/* Before the start, the runtime's settings and list of GPUs are scratch space. Needs the mutex. */
static vram_status refresh_gpus(void)
{
    if (vram_runtime.has_layout)
        return VRAM_OK;
    vram_status status = vram_settings_read(&vram_runtime.settings);
    return status == VRAM_OK ? vram_gpus_find(&vram_runtime.settings, &vram_runtime.layout.gpus) : status;
}

bool vram_gpu_available(void)
{
    const struct vram_gpus *gpus = &vram_runtime.layout.gpus;
    if (vram_runtime_lock() != VRAM_OK)
        return false;
    vram_status status = refresh_gpus();
    if (status == VRAM_OK && gpus->visible_count == 0)
        status = vram_gpus_report_absence(gpus);
    if (status == VRAM_OK && vram_runtime.has_layout &&
        vram_runtime.layout.physical_devices->gpu.sticky_error == VRAM_STICKY_ERROR_FORKED)
        status = vram_report_forked();
    vram_runtime_unlock();
    return status == VRAM_OK;
}

vram_status vram_gpu_count(int *out)
{
    if (!out)
        return VRAM_NULL_ARGUMENT("out");
    *out = 0;
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    if ((status = refresh_gpus()) == VRAM_OK)
        *out = vram_runtime.layout.gpus.count;
    vram_runtime_unlock();
    return status;
}

static vram_status describe_gpu(int cuda_ordinal, vram_gpu_info *info)
{
    const struct vram_layout *layout = &vram_runtime.layout;
    if (layout->gpus.count == 0)
        return vram_gpus_report_absence(&layout->gpus);
    if (cuda_ordinal < 0 || cuda_ordinal >= layout->gpus.count)
        return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no CUDA device %d. The ordinals run from 0 to %d.", cuda_ordinal,
                         layout->gpus.count - 1);
    *info = layout->gpus.all[cuda_ordinal];
    if (!info->simulated)
        info->free_bytes = vram_nvml_get_free_bytes(info->uuid);
    else if (vram_runtime.started && info->id >= 0)
        info->free_bytes = vram_provider_get_free_bytes(&layout->physical_devices[info->id].provider);
    return VRAM_OK;
}

vram_status vram_gpu_describe_sized(int cuda_ordinal, vram_gpu_info *out, size_t size)
{
    vram_gpu_info info;
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    if ((status = refresh_gpus()) == VRAM_OK)
        status = describe_gpu(cuda_ordinal, &info);
    vram_runtime_unlock();
    return status == VRAM_OK ? vram_copy_out(out, size, &info, sizeof info) : status;
}

vram_status(vram_gpu_describe)(int cuda_ordinal, vram_gpu_info *out)
{
    return vram_gpu_describe_sized(cuda_ordinal, out, VRAM_SIZE_THROUGH(vram_gpu_info, simulated));
}
