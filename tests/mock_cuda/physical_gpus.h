/* The GPUs, as the runtime and NVML both see them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_GPUS = 16, MAX_PROCESSES = 64 };

#define UNKNOWN_BYTES SIZE_MAX

struct process {
    unsigned pid;
    size_t bytes;
    char name[128];
};

struct physical_gpu {
    char uuid[48];
    char bus_id[16];
    size_t total_bytes;
    size_t used_bytes;
    struct process processes[MAX_PROCESSES + 1]; /* the other processes; in a reading, the caller too */
    unsigned process_count;
};

/* Fills in a reading of one GPU, if there is such a GPU, and gives the number of GPUs. */
typedef int (*gpu_reader)(int physical, struct physical_gpu *out);

/* The runtime loads the NVML mock and calls this, so that neither links to the other. */
void mock_nvml_attach(gpu_reader reader);
