/* A mock libnvidia-ml.so.1. It sees every GPU, whatever CUDA_VISIBLE_DEVICES says. */
#include "physical_gpus.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9 };

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

struct nvml_process {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
};

static gpu_reader read_physical_gpu;
static atomic_int users;
static int handles[MAX_GPUS];

void mock_nvml_attach(gpu_reader reader)
{
    read_physical_gpu = reader;
}

static int physical_gpu_count(void)
{
    return read_physical_gpu(MAX_GPUS, NULL);
}

static int read_handle(const int *handle, struct physical_gpu *out)
{
    if (!users)
        return UNINITIALIZED;
    if (handle < handles || handle >= handles + physical_gpu_count())
        return INVALID_ARGUMENT;
    read_physical_gpu((int)(handle - handles), out);
    return SUCCESS;
}

int nvmlInit_v2(void)
{
    if (!read_physical_gpu)
        return NO_DRIVER;
    users++;
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, int **out)
{
    struct physical_gpu physical;
    for (int *handle = handles; read_handle(handle, &physical) == SUCCESS; handle++)
        if (strcasecmp(uuid, physical.uuid) == 0) {
            *out = handle;
            return SUCCESS;
        }
    return users ? NOT_FOUND : UNINITIALIZED;
}

int nvmlDeviceGetMemoryInfo(const int *handle, struct nvml_memory *out)
{
    struct physical_gpu physical;
    int error = read_handle(handle, &physical);
    if (!error)
        *out =
            (struct nvml_memory){physical.total_bytes, physical.total_bytes - physical.used_bytes, physical.used_bytes};
    return error;
}

int nvmlDeviceGetMemoryInfo_v2(const int *handle, struct nvml_memory_v2 *out)
{
    struct nvml_memory memory = {0};
    int error = nvmlDeviceGetMemoryInfo(handle, &memory);
    *out = (struct nvml_memory_v2){out->version, memory.total, 0, memory.free, memory.used};
    return error;
}

int nvmlDeviceGetUUID(const int *handle, char *uuid, unsigned length)
{
    struct physical_gpu physical;
    int error = read_handle(handle, &physical);
    if (!error)
        snprintf(uuid, length, "%s", physical.uuid);
    return error;
}

int nvmlDeviceGetComputeRunningProcesses_v2(const int *handle, unsigned *count, struct nvml_process *out)
{
    struct physical_gpu physical;
    int error = read_handle(handle, &physical);
    if (error)
        return error;
    bool fits = physical.process_count <= *count;
    *count = physical.process_count;
    for (unsigned i = 0; fits && i < physical.process_count; i++)
        out[i] = (struct nvml_process){physical.processes[i].pid, physical.processes[i].bytes, ~0U, ~0U};
    return fits ? SUCCESS : TOO_SMALL;
}

int nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length)
{
    struct physical_gpu physical;
    for (const int *handle = handles; read_handle(handle, &physical) == SUCCESS; handle++)
        for (unsigned i = 0; i < physical.process_count; i++)
            if (physical.processes[i].pid == pid) {
                snprintf(name, length, "%s", physical.processes[i].name);
                return SUCCESS;
            }
    return users ? NOT_FOUND : UNINITIALIZED;
}
