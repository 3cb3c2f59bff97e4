#include "device/gpus.h"

#include "base/text.h"
#include "config/values.h"
#include "cuda/cuda.h"
#include "cuda/simulated.h"

#include "memory/cgroups.h"

#include <stdio.h>

static vram_status find_selected_gpu(const struct vram_gpus *gpus, const struct vram_gpu_selector *selector,
                                     int *ordinal)
{
    *ordinal = selector->ordinal;
    if (*ordinal >= gpus->count)
        return VRAM_FAIL(VRAM_ERR_CONFIG,
                         "VRAM_VISIBLE_GPUS names GPU %d, but CUDA sees only %d. Use numbers from 0 to %d: they "
                         "count from after CUDA_VISIBLE_DEVICES.",
                         *ordinal, gpus->count, gpus->count - 1);
    int match_count = *ordinal >= 0;
    for (int i = 0; i < gpus->count && selector->ordinal < 0; i++) {
        if (vram_skip_prefix(gpus->all[i].uuid, selector->uuid_prefix)) {
            *ordinal = i;
            match_count++;
        }
    }
    if (match_count != 1)
        return VRAM_FAIL(
            VRAM_ERR_CONFIG,
            "VRAM_VISIBLE_GPUS names \"%s\", which starts the UUID of %d of the GPUs that CUDA sees. `vram "
            "devices` lists their UUIDs.",
            vram_escape_string(selector->uuid_prefix).text, match_count);
    if (gpus->all[*ordinal].id >= 0)
        return VRAM_FAIL(VRAM_ERR_CONFIG, "VRAM_VISIBLE_GPUS names GPU %d twice. Use each GPU once.", *ordinal);
    return VRAM_OK;
}

static vram_status apply_filter(const struct vram_settings *settings, struct vram_gpus *gpus)
{
    gpus->visible_count = settings->visible_count < 0 ? gpus->count : settings->visible_count;
    for (int ordinal = 0; ordinal < gpus->count; ordinal++)
        gpus->all[ordinal].id = -1;
    for (int id = 0; id < gpus->visible_count; id++) {
        int ordinal = id;
        vram_status status =
            settings->visible_count < 0 ? VRAM_OK : find_selected_gpu(gpus, &settings->visible[id], &ordinal);
        if (status != VRAM_OK)
            return status;
        gpus->visible[id] = ordinal;
        gpus->all[ordinal].id = id;
    }
    if (gpus->visible_count == 0)
        return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no GPU: VRAM_VISIBLE_GPUS hides them all.");
    return VRAM_OK;
}

/* The driver may report the whole GPU to a process that can have only a part. That part is then the GPU's total. */
static void apply_cgroup_limits(struct vram_gpus *gpus)
{
    for (vram_gpu_info *gpu = gpus->all; gpu < gpus->all + gpus->count; gpu++) {
        char bus_id[VRAM_BUS_ID_BYTES];
        if (vram_cuda_get_bus_id(gpu->cuda_ordinal, bus_id))
            gpu->total_bytes = vram_min(gpu->total_bytes, vram_read_device_memory_limit("", bus_id));
    }
}

vram_status vram_gpus_find(const struct vram_settings *settings, struct vram_gpus *out)
{
    out->visible_count = 0;
    vram_status status = settings->simulated_count ? vram_simulated_list_gpus(settings, out->all, &out->count)
                                                   : vram_cuda_list_gpus(out->all, &out->count);
    if (status == VRAM_OK && !settings->simulated_count)
        apply_cgroup_limits(out);
    if (status == VRAM_OK)
        status = apply_filter(settings, out);
    if (status != VRAM_ERR_NO_DEVICE && status != VRAM_ERR_FORKED)
        return status;

    bool could_simulate = status == VRAM_ERR_NO_DEVICE && out->count == 0 && settings->simulated_count == 0;
    out->absence = status;
    snprintf(out->absence_message, sizeof out->absence_message, "%.900s%s", vram_get_error_message(),
             could_simulate ? " To simulate one, set VRAM_SIMULATE=on, or a size such as VRAM_SIMULATE=12G." : "");
    return VRAM_OK;
}

vram_status vram_gpus_report_absence(const struct vram_gpus *gpus)
{
    return VRAM_FAIL(gpus->absence, "%s", gpus->absence_message);
}
