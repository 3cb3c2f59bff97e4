#include "cuda/nvml.h"

#include "cuda/recursion_guard.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { NVML_SUCCESS = 0, NVML_BUFFER_TOO_SMALL = 7 };

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

static struct {
    bool is_initialized;
    int (*initialize)(void);
    int (*device_by_uuid)(const char *uuid, void **device);
    int (*memory)(void *device, struct nvml_memory *memory);
    int (*processes)(void *device, unsigned *count, struct nvml_process *processes);
    int (*process_name)(unsigned pid, char *name, unsigned capacity);
} nvml;

static void load_nvml(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
    *(void **)&nvml.initialize = dlsym(library, "nvmlInit_v2");
    *(void **)&nvml.device_by_uuid = dlsym(library, "nvmlDeviceGetHandleByUUID");
    *(void **)&nvml.memory = dlsym(library, "nvmlDeviceGetMemoryInfo");
    /* Not _v3, whose records are a different size in some drivers. */
    *(void **)&nvml.processes = dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v2");
    *(void **)&nvml.process_name = dlsym(library, "nvmlSystemGetProcessName");
}

void vram_nvml_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_nvml);
}

static void initialize_nvml(void)
{
    nvml.is_initialized = nvml.initialize && nvml.device_by_uuid && nvml.memory && nvml.initialize() == NVML_SUCCESS;
}

bool vram_nvml_is_available(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    vram_nvml_load();
    pthread_once(&once, initialize_nvml);
    return nvml.is_initialized;
}

/* By UUID, since NVML's order is not CUDA's. */
static bool find_device(const char *uuid, void **device)
{
    return vram_nvml_is_available() && nvml.device_by_uuid(uuid, device) == NVML_SUCCESS;
}

size_t vram_nvml_get_free_bytes(const char *uuid)
{
    VRAM_RECURSION_GUARD; /* or the preload would show the limit */
    void *device = NULL;
    struct nvml_memory memory;
    return find_device(uuid, &device) && nvml.memory(device, &memory) == NVML_SUCCESS ? memory.free
                                                                                      : VRAM_UNKNOWN_BYTES;
}

/* The list can grow between querying its length and reading it. */
static struct nvml_process *read_processes(void *device, unsigned *count)
{
    enum { ATTEMPTS = 3, EXTRA_CAPACITY = 32 };
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        *count += EXTRA_CAPACITY;
        struct nvml_process *all = calloc(*count, sizeof *all);
        int result = all ? nvml.processes(device, count, all) : -1;
        if (result == NVML_SUCCESS)
            return all;
        free(all);
        if (result != NVML_BUFFER_TOO_SMALL)
            break;
    }
    return NULL;
}

static int compare_by_descending_bytes(const void *a, const void *b)
{
    /* Adding one wraps "not available", all ones, round to the smallest. */
    unsigned long long left = ((const struct nvml_process *)a)->bytes + 1;
    unsigned long long right = ((const struct nvml_process *)b)->bytes + 1;
    return (left < right) - (left > right);
}

/* Largest first. NULL if NVML cannot say. */
static struct nvml_process *list_processes(const char *uuid, unsigned *count)
{
    void *device = NULL;
    struct nvml_process *all = find_device(uuid, &device) && nvml.processes ? read_processes(device, count) : NULL;
    if (all)
        qsort(all, *count, sizeof *all, compare_by_descending_bytes);
    return all;
}

static struct vram_gpu_process describe_process(const struct nvml_process *listed, bool with_name)
{
    struct vram_gpu_process process = {.pid = listed->pid, .bytes = listed->bytes};
    if (with_name && (!nvml.process_name || nvml.process_name(process.pid, process.name, sizeof process.name - 1) != 0))
        process.name[0] = '\0';
    return process;
}

int vram_nvml_list_processes(const char *uuid, struct vram_gpu_process *processes, int capacity)
{
    unsigned count = 0;
    struct nvml_process *all = list_processes(uuid, &count);
    if (!all)
        return -1;
    int stored = 0;
    for (; stored < capacity && (unsigned)stored < count; stored++)
        processes[stored] = describe_process(&all[stored], true);
    free(all);
    return stored;
}

static const struct nvml_process *find_own_pid(const struct nvml_process *all, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (all[i].pid == (unsigned)getpid())
            return &all[i];
    return NULL;
}

/* NULL unless there is exactly one. */
static const struct nvml_process *find_only_process_in_range(const struct nvml_process *all, unsigned count,
                                                             size_t min_bytes, size_t max_bytes)
{
    const struct nvml_process *found = NULL;
    for (unsigned i = 0; i < count; i++) {
        if (all[i].bytes < min_bytes || all[i].bytes > max_bytes)
            continue;
        if (found)
            return NULL;
        found = &all[i];
    }
    return found;
}

int vram_nvml_list_other_processes(const char *uuid, size_t tracked_bytes, size_t *own_bytes,
                                   struct vram_gpu_process *others, int capacity)
{
    const size_t usual_overhead = (size_t)1 << 30; /* a context, and its kernels */
    unsigned count = 0;
    struct nvml_process *all = list_processes(uuid, &count);
    *own_bytes = VRAM_UNKNOWN_BYTES;
    if (!all)
        return -1;

    /* With the host's pids, this process is known only by its size, and a pid would name an unrelated process here. */
    const struct nvml_process *self = find_own_pid(all, count);
    bool has_host_pids = !self && tracked_bytes;
    if (has_host_pids &&
        !(self = find_only_process_in_range(all, count, tracked_bytes, tracked_bytes + usual_overhead)))
        self = find_only_process_in_range(all, count, tracked_bytes, SIZE_MAX);
    if (self || !tracked_bytes)
        *own_bytes = self ? self->bytes : 0;

    int stored = 0;
    for (const struct nvml_process *process = all; process < all + count && stored < capacity; process++) {
        if (process == self)
            continue;
        others[stored] = describe_process(process, !has_host_pids);
        others[stored++].may_be_self = has_host_pids && !self && process->bytes >= tracked_bytes;
    }
    free(all);
    return stored;
}
