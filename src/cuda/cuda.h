/* Real GPUs. A build without CUDA has no_cuda.c behind this header. */
#pragma once

#include "config/settings.h"
#include "cuda/gpu.h"

/* The GPUs that CUDA sees; creates no context. With none, the status and the last error give the cause. */
vram_status vram_cuda_list_gpus(vram_gpu_info gpus[VRAM_MAX_GPUS], int *count);
void vram_cuda_open(struct vram_gpu *gpu, const vram_gpu_info *info);
/* For memory that every GPU can access. Needs the runtime's mutex. */
vram_status vram_cuda_open_all_gpus(struct vram_gpu *gpu, const vram_gpu_info *home);
vram_status vram_cuda_get_current_ordinal(int *ordinal);
/* If this thread has no current context, makes `ordinal` its device, as cudaSetDevice does. */
vram_status vram_cuda_set_device_if_unset(int ordinal);
enum { VRAM_BUS_ID_BYTES = 32 };
bool vram_cuda_get_bus_id(int ordinal, char bus_id[VRAM_BUS_ID_BYTES]); /* 0000:3B:00.0 */
/* A default stream is that of the thread's current device. */
vram_status vram_cuda_get_stream_ordinal(vram_stream stream, int *ordinal);
const char *vram_cuda_get_error_string(int code);
void vram_cuda_after_fork_in_child(void);
