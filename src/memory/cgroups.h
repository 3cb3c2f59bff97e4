/* The limits that the host and the cgroups of this process impose. Pinning too much memory does not fail: the kernel
 * kills a process instead. */
#pragma once

#include <stddef.h>

struct vram_host_capacity {
    size_t total_bytes; /* the host's memory, or the tightest limit of this process's cgroups */
    size_t spare_bytes;
    size_t available_bytes; /* the kernel's MemAvailable, whatever the cgroups; 0 if it does not say */
};

/* Reads /proc and /sys under `root`, which is "" except in tests. What cannot be read sets no bound. */
struct vram_host_capacity vram_read_host_capacity(const char *root);

/* The lowest dmem.max or Slurm shard limit on the GPU with that PCI bus id. SIZE_MAX: none. */
size_t vram_read_device_memory_limit(const char *root, const char *bus_id);
