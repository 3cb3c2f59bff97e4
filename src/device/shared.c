#include "device/shared.h"

#include "cuda/cuda.h"
#include "cuda/simulated.h"
#include "memory/cgroups.h"

#include <stdio.h>
#include <unistd.h>

struct vram_pool *vram_find_shared_pool(const struct vram_layout *layout, int id)
{
    for (int i = layout->listed_count; i < layout->pool_count; i++) {
        if (vram_pool_get_label(layout->pools[i])->id == id)
            return layout->pools[i];
    }
    return NULL;
}

struct shared_memory {
    char name[16];
    vram_gpu_info info; /* its size is the most that can be allocated */
    const struct vram_provider_ops *memory;
    size_t granule_bytes;
    size_t limit_bytes;
};

static size_t get_rounded_limit_bytes(struct vram_optional_amount limit, size_t whole_bytes, size_t granule_bytes)
{
    return limit.given ? vram_resolve_limit(limit, whole_bytes) / granule_bytes * granule_bytes : SIZE_MAX;
}

/* A simulation commits nothing, so it may stand for a bigger host than this one. */
static struct shared_memory describe_pinned_memory(const struct vram_settings *settings, const vram_gpu_info *home)
{
    size_t host_bytes = vram_read_host_capacity("").total_bytes;
    struct shared_memory shared = {
        .name = "pinned:0",
        .info = {.name = "Pinned host memory", .total_bytes = host_bytes, .cuda_ordinal = home->cuda_ordinal},
        .memory = &vram_pinned_memory,
        .granule_bytes = VRAM_GRANULE,
        .limit_bytes = get_rounded_limit_bytes(settings->pinned_limit, host_bytes, VRAM_GRANULE),
    };
    if (home->simulated && settings->pinned_limit.given)
        shared.info.total_bytes = vram_max(host_bytes, shared.limit_bytes);
    return shared;
}

/* What the GPU cannot hold spills to the host. */
static struct shared_memory describe_managed_memory(const struct vram_settings *settings, const vram_gpu_info *home)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    struct shared_memory shared = {
        .info = {.name = "Managed memory", .cuda_ordinal = home->cuda_ordinal},
        .memory = &vram_managed_memory,
        .granule_bytes = page_bytes,
        .limit_bytes = get_rounded_limit_bytes(settings->managed_limit, home->total_bytes, page_bytes),
    };
    shared.info.total_bytes = vram_max(home->total_bytes + (size_t)sysconf(_SC_PHYS_PAGES) * page_bytes,
                                       settings->managed_limit.given ? shared.limit_bytes : 0);
    snprintf(shared.name, sizeof shared.name, "managed:%d", home->id);
    return shared;
}

vram_status vram_add_shared_pool(struct vram_layout *layout, const struct vram_settings *settings, int id, int home)
{
    const vram_gpu_info *gpu = &layout->gpus.all[layout->gpus.visible[home]];
    struct shared_memory shared =
        (id == VRAM_PINNED_ID ? describe_pinned_memory : describe_managed_memory)(settings, gpu);
    shared.info.id = id;
    shared.info.card = -1;
    shared.info.simulated = gpu->simulated;

    struct vram_gpu backend;
    vram_status status = VRAM_OK;
    if (gpu->simulated)
        vram_simulated_open(&backend, &shared.info);
    else if ((status = vram_cuda_open_all_gpus(&backend, &shared.info)) != VRAM_OK)
        return status;

    struct vram_physical_device *physical = vram_layout_add_physical_device(layout);
    physical->gpu = backend;
    vram_provider_open(&physical->provider, gpu->simulated ? &vram_host_memory : shared.memory, &physical->gpu,
                       shared.info.total_bytes);
    physical->provider.granule_bytes = shared.granule_bytes;
    physical->provider.host_accessible = true;
    vram_provider_sample_now(&physical->provider);
    struct vram_device_label label = {.id = id, .partition = "", .limit_bytes = shared.limit_bytes, .growth = true};
    if ((status = vram_layout_add_pool(layout, physical, shared.name, label, settings)) != VRAM_OK) {
        vram_provider_close(&physical->provider);
        layout->physical_device_count--;
    }
    return status;
}
