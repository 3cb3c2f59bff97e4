/* Untracked memory: what a GPU holds beyond this process's pools and logged blocks. */
#pragma once

#include "trace/event.h"

/* Initialize it to {.device = the GPU's first logical device}. One thread at a time may use it. */
struct vram_untracked_log {
    const struct vram_device_label *device;
    size_t logged_bytes;
};

/* The process's one rate limit on sampling free memory for the log: true if the caller may take a sample now. */
bool vram_acquire_sample_token(void);

/* Logs a sample that differs from the previous one. `tracked_bytes` is the pools' and logged blocks' share of the GPU.
 * It may call NVML, so no pool may be locked. */
void vram_log_untracked_memory(struct vram_untracked_log *log, size_t bytes, size_t tracked_bytes);
