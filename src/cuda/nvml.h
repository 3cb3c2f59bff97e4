/* Queries through NVML, which is optional, is loaded on first use and needs no CUDA context. */
#pragma once

#include "diagnosis/report.h"

bool vram_nvml_is_available(void);
/* The part of that which needs the dynamic loader's lock. */
void vram_nvml_load(void);

/* VRAM_UNKNOWN_BYTES if NVML has no result. */
size_t vram_nvml_get_free_bytes(const char *uuid);

/* The processes that hold memory on the GPU, largest first, this one included. Returns how many were stored, or -1 if
 * NVML has no result. Names are raw text. */
int vram_nvml_list_processes(const char *uuid, struct vram_gpu_process *processes, int capacity);

/* Likewise without this process; `own_bytes` may be VRAM_UNKNOWN_BYTES. In a container NVML may report the host's pids.
 * This process is then identified by `tracked_bytes`, a lower bound of its usage that is 0 only if it has no context.
 */
int vram_nvml_list_other_processes(const char *uuid, size_t tracked_bytes, size_t *own_bytes,
                                   struct vram_gpu_process *others, int capacity);
