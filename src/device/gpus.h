/* The GPUs that CUDA or the simulation offers, and which of them VRAM_VISIBLE_GPUS leaves. */
#pragma once

#include "base/error.h"
#include "config/settings.h"

struct vram_gpus {
    int count;
    int visible_count;
    vram_status absence; /* why visible_count is 0; `absence_message` is its message */
    char absence_message[VRAM_ERROR_MAX];
    vram_gpu_info all[VRAM_MAX_GPUS]; /* by CUDA ordinal */
    int visible[VRAM_MAX_GPUS];       /* CUDA ordinals, by id */
};

/* Finding none is not a failure; CUDA failing, or a filter that names a GPU that is not there, is. */
vram_status vram_gpus_find(const struct vram_settings *settings, struct vram_gpus *out);

/* Sets the last error to why there is no GPU, and returns the status. */
vram_status vram_gpus_report_absence(const struct vram_gpus *gpus);
