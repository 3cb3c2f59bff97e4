#include "interpose/preload/nvml.h"

#include "interpose/preload/library.h"
#include "interpose/preload/real_dlsym.h"

#include <dlfcn.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

enum { NVML_SUCCESS = 0, NVML_LIBRARY_NOT_FOUND = 12, NVML_UUID_BYTES = 96 };

struct nvml_memory {
    unsigned long long total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

EXPORTED int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory);
EXPORTED int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory);

/* NULL unless the program has loaded NVML. The address is valid for as long as the program keeps it loaded. */
static void *find_in_nvml(const char *name)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = library ? vram_real_dlsym(library, name) : NULL;
    if (library)
        dlclose(library);
    dlerror();
    return function;
}

/* True if a limit applies to the device. */
static bool apply_limit(void *device, unsigned long long *total, unsigned long long *free)
{
    int (*get_uuid)(void *, char *, unsigned) = find_in_nvml("nvmlDeviceGetUUID");
    const struct vram_hook_table *hooks = vram_load_library_if_preloaded();
    char uuid[NVML_UUID_BYTES];
    return hooks && get_uuid && get_uuid(device, uuid, sizeof uuid) == NVML_SUCCESS &&
           hooks->limit_nvml_memory(uuid, total, free);
}

static int get_memory_info(void *device, struct nvml_memory *memory)
{
    __typeof__(&nvmlDeviceGetMemoryInfo) next = find_in_nvml("nvmlDeviceGetMemoryInfo");
    int result = next ? next(device, memory) : NVML_LIBRARY_NOT_FOUND;
    if (result == NVML_SUCCESS && apply_limit(device, &memory->total, &memory->free))
        memory->used = memory->total - memory->free;
    return result;
}

static int get_memory_info_v2(void *device, struct nvml_memory_v2 *memory)
{
    __typeof__(&nvmlDeviceGetMemoryInfo_v2) next = find_in_nvml("nvmlDeviceGetMemoryInfo_v2");
    int result = next ? next(device, memory) : NVML_LIBRARY_NOT_FOUND;
    if (result == NVML_SUCCESS && apply_limit(device, &memory->total, &memory->free)) {
        memory->reserved = 0;
        memory->used = memory->total - memory->free;
    }
    return result;
}

int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory) __attribute__((alias("get_memory_info")));
int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory)
    __attribute__((alias("get_memory_info_v2")));

/* An interposer's RTLD_NEXT is left alone. A global lookup must not find this library's symbol if NVML has none. */
bool vram_intercept_nvml_dlsym(void *handle, const char *name, void **result)
{
    void *hook = strcmp(name, "nvmlDeviceGetMemoryInfo") == 0      ? (void *)get_memory_info
                 : strcmp(name, "nvmlDeviceGetMemoryInfo_v2") == 0 ? (void *)get_memory_info_v2
                                                                   : NULL;
    if (!hook || handle == RTLD_NEXT)
        return false;
    void *in_nvml = find_in_nvml(name), *function = vram_real_dlsym(handle, name);
    if (!function || (function != hook && function != in_nvml))
        return false;
    *result = in_nvml ? hook : vram_real_dlsym(RTLD_NEXT, name);
    return true;
}
