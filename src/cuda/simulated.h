/* The stream backend where no work is queued: simulated GPUs, and the CPU. */
#pragma once

#include "config/settings.h"
#include "cuda/gpu.h"

/* The GPUs of VRAM_SIMULATE that CUDA_VISIBLE_DEVICES leaves. With none, the status and the last error say so. */
vram_status vram_simulated_list_gpus(const struct vram_settings *settings, vram_gpu_info gpus[VRAM_MAX_GPUS],
                                     int *count);
void vram_simulated_open(struct vram_gpu *gpu, const vram_gpu_info *info);
void vram_cpu_open(struct vram_gpu *gpu);

/* Lets `vram fit` replay streams that are still busy when the pool queries them. NULL: they are always idle. */
extern bool (*vram_simulated_has_finished)(void);
