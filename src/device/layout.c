#include "device/layout.h"

#include "base/text.h"
#include "cuda/cuda.h"
#include "cuda/simulated.h"
#include "memory/cgroups.h"
#include "trace/identity.h"
#include "trace/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t round_down_to_granule(size_t bytes)
{
    return bytes / VRAM_GRANULE * VRAM_GRANULE;
}

static size_t get_partition_bytes(const struct vram_gpu_settings *gpu_settings, int index, size_t total_bytes)
{
    return round_down_to_granule(vram_resolve_amount(gpu_settings->partitions[index].size, total_bytes));
}

static vram_status check_partitions(const struct vram_gpu_settings *gpu_settings, const vram_gpu_info *gpu)
{
    size_t limit_bytes = vram_get_gpu_limit_bytes(gpu_settings, gpu->total_bytes);
    size_t max_bytes = vram_min(limit_bytes, gpu->total_bytes);
    size_t sum = 0;
    for (int i = 0; i < gpu_settings->partition_count; i++) {
        size_t bytes = get_partition_bytes(gpu_settings, i, gpu->total_bytes);
        if (bytes == 0)
            return VRAM_FAIL(VRAM_ERR_CONFIG, "VRAM_PARTITIONS gives GPU %d a partition of under 512 bytes.", gpu->id);
        if (__builtin_add_overflow(sum, bytes, &sum))
            sum = SIZE_MAX;
    }
    if (sum <= max_bytes)
        return VRAM_OK;
    return VRAM_FAIL(VRAM_ERR_CONFIG,
                     "VRAM_PARTITIONS asks for %s (%zu bytes) of GPU %d, but %s is %s (%zu bytes). Use partitions that "
                     "add up to no more than that.",
                     vram_format_size(sum).text, sum, gpu->id, limit_bytes < gpu->total_bytes ? "its limit" : "the GPU",
                     vram_format_size(max_bytes).text, max_bytes);
}

static vram_status check_gpu(const struct vram_settings *settings, const vram_gpu_info *gpu)
{
    const struct vram_gpu_settings *gpu_settings = &settings->gpus[gpu->id];
    size_t limit_bytes = vram_get_gpu_limit_bytes(gpu_settings, gpu->total_bytes);
    if (gpu_settings->partition_count > 0 || vram_gpu_has_growth(settings, gpu_settings))
        return check_partitions(gpu_settings, gpu);
    if (limit_bytes == SIZE_MAX && settings->job_limit.given)
        return VRAM_FAIL(VRAM_ERR_CONFIG,
                         "VRAM_GROWTH=off would reserve all of GPU %d, which VRAM_JOB_LIMIT does not allow. Set "
                         "VRAM_LIMIT or VRAM_FRACTION to this process's part.",
                         gpu->id);
    if (limit_bytes != SIZE_MAX && limit_bytes > gpu->total_bytes)
        return VRAM_FAIL(VRAM_ERR_CONFIG,
                         "VRAM_GROWTH=off would reserve VRAM_LIMIT's %s, but GPU %d has only %s. Use a smaller limit.",
                         vram_format_size(limit_bytes).text, gpu->id, vram_format_size(gpu->total_bytes).text);
    return VRAM_OK;
}

static vram_status check_layout(const struct vram_settings *settings, const struct vram_gpus *gpus)
{
    if (gpus->visible_count > 0 && settings->configured_gpu_count > gpus->visible_count)
        return VRAM_FAIL(VRAM_ERR_CONFIG,
                         "VRAM_PARTITIONS or a setter has a setting for GPU %d, but the visible GPUs are 0 to %d.",
                         settings->configured_gpu_count - 1, gpus->visible_count - 1);
    vram_status status = VRAM_OK;
    for (int id = 0; id < gpus->visible_count && status == VRAM_OK; id++)
        status = check_gpu(settings, &gpus->all[gpus->visible[id]]);
    return status;
}

struct vram_physical_device *vram_layout_add_physical_device(struct vram_layout *layout)
{
    return &layout->physical_devices[layout->physical_device_count++];
}

vram_status vram_layout_add_pool(struct vram_layout *layout, struct vram_physical_device *physical, const char *name,
                                 struct vram_device_label label, const struct vram_settings *settings)
{
    int index = layout->pool_count;
    snprintf(layout->names[index], sizeof layout->names[index], "%s", name);
    label.name = layout->names[index];
    label.gpu_name = physical->gpu.info.name;
    label.uuid = physical->gpu.info.uuid;
    label.gpu_bytes = physical->provider.total_bytes;
    struct vram_pool *pool = NULL;
    vram_status status = vram_pool_create(&pool, index, &physical->provider, &label, settings);
    if (status != VRAM_OK)
        return status;
    physical->provider.outside.device = vram_pool_get_label(physical->provider.pools[0]);
    layout->pools[index] = pool;
    layout->labels[index] = vram_pool_get_label(pool);
    if (layout->listed_count)
        vram_log_add_device(vram_pool_get_label(pool));
    layout->pool_count++;
    return VRAM_OK;
}

static vram_status add_gpu_pool(struct vram_layout *layout, struct vram_physical_device *physical,
                                struct vram_device_label label, const struct vram_settings *settings)
{
    char name[sizeof *layout->names];
    label.id = layout->pool_count;
    label.virtual_memory = physical->provider.paged_ops;
    if (label.virtual_memory && label.limit_bytes != SIZE_MAX)
        label.limit_bytes -= label.limit_bytes % physical->provider.page_bytes;
    if (physical->provider.charges_whole_pages && !label.growth && label.limit_bytes != SIZE_MAX &&
        label.limit_bytes > VRAM_DRIVER_PAGE_BYTES)
        label.limit_bytes -= label.limit_bytes % VRAM_DRIVER_PAGE_BYTES;
    snprintf(name, sizeof name, "gpu:%d", label.id);
    return vram_layout_add_pool(layout, physical, name, label, settings);
}

/* Virtual memory comes in whole pages, so each of the GPU's pools must fit one. */
static void enable_paging(struct vram_provider *provider, const struct vram_gpu_settings *gpu_settings)
{
    const vram_gpu_info *gpu = &provider->gpu->info;
    const struct vram_provider_ops *paging = gpu->simulated ? &vram_host_paging : &vram_device_paging;
    size_t min_bytes = vram_min(vram_get_gpu_limit_bytes(gpu_settings, gpu->total_bytes), gpu->total_bytes);
    for (int i = 0; i < gpu_settings->partition_count; i++)
        min_bytes = vram_min(min_bytes, get_partition_bytes(gpu_settings, i, gpu->total_bytes));
    provider->is_paging_requested = true;
    provider->page_bytes = paging->get_page_bytes(provider);
    provider->is_paging = provider->page_bytes && provider->page_bytes <= min_bytes;
    provider->paged_ops = provider->is_paging ? paging : NULL;
    if (!provider->paged_ops)
        vram_warn("VRAM_VIRTUAL is on, but GPU %d %s, so it uses ordinary regions.", gpu->id,
                  provider->page_bytes ? "has a limit or partition of less than a page" : "has no virtual memory");
}

static vram_status add_gpu(struct vram_layout *layout, const struct vram_settings *settings, const vram_gpu_info *gpu)
{
    const struct vram_gpu_settings *gpu_settings = &settings->gpus[gpu->id];
    struct vram_physical_device *physical = vram_layout_add_physical_device(layout);
    (gpu->simulated ? vram_simulated_open : vram_cuda_open)(&physical->gpu, gpu);
    vram_provider_open(&physical->provider, gpu->simulated ? &vram_host_memory : &vram_device_memory, &physical->gpu,
                       gpu->total_bytes);
    physical->provider.charges_whole_pages =
        !gpu->simulated && settings->pool && (settings->is_preloaded || settings->job_limit.given);
    if (settings->virtual_memory && settings->pool)
        enable_paging(&physical->provider, gpu_settings);

    size_t limit_bytes = vram_get_gpu_limit_bytes(gpu_settings, gpu->total_bytes);
    struct vram_device_label label = {
        .partition = "",
        .limit_bytes =
            limit_bytes == SIZE_MAX ? limit_bytes : vram_min(limit_bytes, round_down_to_granule(gpu->total_bytes)),
        .is_partition = gpu_settings->partition_count > 0,
        .has_fraction = gpu_settings->fraction > 0,
        .growth = vram_gpu_has_growth(settings, gpu_settings),
    };
    vram_status status = gpu_settings->partition_count ? VRAM_OK : add_gpu_pool(layout, physical, label, settings);
    for (int i = 0; i < gpu_settings->partition_count && status == VRAM_OK; i++) {
        label.partition = gpu_settings->partitions[i].name;
        label.limit_bytes = get_partition_bytes(gpu_settings, i, gpu->total_bytes);
        status = add_gpu_pool(layout, physical, label, settings);
    }
    layout->first_pools[gpu->cuda_ordinal] = physical->provider.pools[0];
    return status;
}

static vram_status add_cpu(struct vram_layout *layout, const struct vram_settings *settings)
{
    struct vram_physical_device *physical = vram_layout_add_physical_device(layout);
    vram_cpu_open(&physical->gpu);
    vram_provider_open(&physical->provider, &vram_host_memory, &physical->gpu, physical->gpu.info.total_bytes);
    struct vram_device_label label = {.id = -1, .partition = "", .limit_bytes = SIZE_MAX, .growth = true};
    return vram_layout_add_pool(layout, physical, "cpu:0", label, settings);
}

static vram_status allocate_device_arrays(struct vram_layout *layout, const struct vram_settings *settings)
{
    size_t shared_count = (size_t)layout->gpus.visible_count + 1;
    size_t pools = 1 + shared_count;
    for (int id = 0; id < layout->gpus.visible_count; id++)
        pools += vram_max(1, (size_t)settings->gpus[id].partition_count);
    layout->physical_devices =
        calloc((size_t)layout->gpus.visible_count + 1 + shared_count, sizeof *layout->physical_devices);
    layout->pools = calloc(pools, sizeof *layout->pools);
    layout->names = calloc(pools, sizeof *layout->names);
    layout->labels = calloc(pools, sizeof *layout->labels);
    return layout->physical_devices && layout->pools && layout->names && layout->labels ? VRAM_OK
                                                                                        : VRAM_FAIL_NO_HOST_MEMORY();
}

/* Every counter gets its limit now, because external allocations also charge memory that has no pool. */
static void set_limits(const struct vram_settings *settings, const struct vram_gpus *gpus)
{
    size_t host_bytes = settings->pinned_limit.given ? vram_read_host_capacity("").total_bytes : 0;
    vram_limit_set_bytes(vram_limit_find(VRAM_PINNED_ID), vram_resolve_limit(settings->pinned_limit, host_bytes));
    for (const vram_gpu_info *gpu = gpus->all; gpu < gpus->all + gpus->count; gpu++) {
        /* A hidden GPU has the settings of all GPUs, as does the last number, which is then unused. */
        const struct vram_gpu_settings *gpu_settings = &settings->gpus[gpu->id >= 0 ? gpu->id : VRAM_MAX_GPUS - 1];
        vram_limit_set_bytes(vram_limit_find(gpu->cuda_ordinal),
                             vram_get_gpu_limit_bytes(gpu_settings, gpu->total_bytes));
        vram_limit_set_bytes(vram_limit_find(VRAM_FIRST_MANAGED_ID - gpu->cuda_ordinal),
                             vram_resolve_limit(settings->managed_limit, gpu->total_bytes));
    }
}

/* `vram run` sets VRAM_JOB, unless it is itself one rank of a launch. Then the launcher identifies the job.
 * NULL if nothing does. */
static const char *get_job_name(const struct vram_settings *settings, char buffer[VRAM_JOB_NAME_MAX])
{
    const char *launch = secure_getenv(VRAM_LAUNCH_VARIABLE);
    struct vram_identity self = vram_identify();
    if (*settings->job)
        return settings->job;
    bool has_launch = launch && *launch;
    if (self.job >= 0 && (!has_launch || self.rank >= 0))
        snprintf(buffer, VRAM_JOB_NAME_MAX, "slurm-%ld", self.job);
    else if (!has_launch)
        return NULL;
    else if (self.rank >= 0 && self.launch)
        snprintf(buffer, VRAM_JOB_NAME_MAX, "%016" PRIx64, vram_hash_text(self.launch, strlen(self.launch)));
    else
        snprintf(buffer, VRAM_JOB_NAME_MAX, "%s", launch);
    return buffer;
}

static vram_status join_job(const struct vram_settings *settings, const struct vram_gpus *gpus)
{
    char buffer[VRAM_JOB_NAME_MAX];
    const char *name = settings->job_limit.given ? get_job_name(settings, buffer) : NULL;
    if (settings->job_limit.given && !name)
        return VRAM_FAIL(VRAM_ERR_CONFIG, "VRAM_JOB_LIMIT is set, but nothing identifies the job's processes. Set "
                                          "VRAM_JOB to a name that they share, or start them with one `vram run`.");
    vram_status status = VRAM_OK;
    for (const vram_gpu_info *gpu = gpus->all; gpu < gpus->all + gpus->count && status == VRAM_OK; gpu++)
        status = vram_limit_set_job(vram_limit_find(gpu->cuda_ordinal), name, gpu,
                                    vram_resolve_limit(settings->job_limit, gpu->total_bytes));
    return status;
}

vram_status vram_layout_build(struct vram_layout *layout, const struct vram_settings *settings)
{
    const struct vram_gpus *gpus = &layout->gpus;
    layout->generation++;
    vram_status status = vram_gpus_find(settings, &layout->gpus);
    if (status == VRAM_OK)
        status = check_layout(settings, gpus);
    if (status == VRAM_OK)
        status = join_job(settings, gpus);
    if (status == VRAM_OK)
        status = allocate_device_arrays(layout, settings);
    for (int id = 0; id < gpus->visible_count && status == VRAM_OK; id++)
        status = add_gpu(layout, settings, &gpus->all[gpus->visible[id]]);
    if (status == VRAM_OK)
        status = add_cpu(layout, settings);
    layout->listed_count = layout->pool_count;
    if (status != VRAM_OK) {
        vram_layout_close(layout, NULL);
        return status;
    }
    set_limits(settings, gpus);
    vram_settings_warn_of_conflicts(settings, gpus->visible_count);
    return VRAM_OK;
}

void vram_layout_close(struct vram_layout *layout, void (*on_pools_closed)(void))
{
    for (int i = 0; i < layout->pool_count; i++)
        vram_pool_close(layout->pools[i]);
    if (on_pools_closed)
        on_pools_closed();
    for (int i = 0; i < layout->physical_device_count; i++) {
        struct vram_physical_device *physical = &layout->physical_devices[i];
        vram_provider_close(&physical->provider);
        if (physical->gpu.ops->close)
            physical->gpu.ops->close(&physical->gpu);
    }
    for (int i = 0; i < layout->pool_count; i++)
        vram_pool_destroy(layout->pools[i]);
    free((void *)layout->pools);
    free(layout->physical_devices);
    free(layout->names);
    free((void *)layout->labels);
    *layout = (struct vram_layout){.generation = layout->generation};
}

void vram_layout_lock_pools(struct vram_layout *layout)
{
    for (int i = 0; i < layout->pool_count; i++)
        vram_pool_lock(layout->pools[i]);
}

void vram_layout_unlock_pools(struct vram_layout *layout)
{
    for (int i = 0; i < layout->pool_count; i++)
        vram_pool_unlock(layout->pools[i]);
}
