/* What is known of NVIDIA's GPUs without a query, for real and simulated GPUs alike. */
#pragma once

#include "vram.h"

/* 0 for an architecture that is not known. */
int vram_get_cores_per_multiprocessor(int major, int minor);
void vram_format_uuid(vram_gpu_info *gpu, const char *prefix, const unsigned char uuid[16]);

/* The index of the physical GPU that CUDA_VISIBLE_DEVICES puts at this ordinal; -1 if it names that GPU by UUID. */
int vram_get_physical_index(int ordinal);
/* Stores the physical index of each ordinal, as CUDA_VISIBLE_DEVICES selects them, and returns their count. */
int vram_list_visible_indices(const vram_gpu_info *physical_gpus, int count, int *indices);
/* VRAM_ERR_NO_DEVICE, for a machine with a driver and no visible GPU. */
vram_status vram_report_no_visible_gpu(void);
