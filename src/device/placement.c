#include "device/placement.h"

#include "base/text.h"
#include "cuda/cuda.h"
#include "device/name.h"

#include <string.h>

static void append_device(struct vram_text *text, const struct vram_pool *pool)
{
    vram_text_append(text, "%s", vram_pool_get_label(pool)->name);
    if (*vram_pool_get_label(pool)->partition)
        vram_text_append(text, " (%s)", vram_escape_string(vram_pool_get_label(pool)->partition).text);
}

struct device_list {
    char text[VRAM_ERROR_MAX / 2];
};

static struct device_list list_devices(const struct vram_layout *layout)
{
    enum { MAX_LISTED = 12 };
    struct device_list list;
    struct vram_text text = vram_text_init(list.text, sizeof list.text);
    int gpu_count = layout->listed_count - 1;
    for (int i = 0; i < gpu_count; i++) {
        if (i >= MAX_LISTED && i < gpu_count - 1)
            continue;
        append_device(&text, layout->pools[i]);
        vram_text_append(&text, i == gpu_count - 1                                  ? " and "
                                : i == MAX_LISTED - 1 && gpu_count > MAX_LISTED + 1 ? " to "
                                                                                    : ", ");
    }
    append_device(&text, vram_layout_cpu(layout));
    return list;
}

/* Applies soft placement to `status`. The last error names the missing device. */
static vram_status fall_back(const struct vram_layout *layout, struct vram_placement *placement, vram_status status,
                             struct vram_pool **out)
{
    if (status != VRAM_ERR_NO_DEVICE || !placement->soft)
        return status;
    *out = layout->pools[0];
    if (!atomic_exchange(&placement->warned_of_fallback, true))
        vram_warn("%s Soft placement is on, so %s is used instead.", vram_get_error_message(),
                  vram_pool_get_label(*out)->name);
    return VRAM_OK;
}

/* A thread that has chosen no device is on CUDA's device 0. If that is hidden, the first visible GPU becomes the
 * thread's device, so that its kernels run where its memory is. */
static vram_status get_current_ordinal(const struct vram_gpus *gpus, int *ordinal)
{
    vram_status status = vram_cuda_get_current_ordinal(ordinal);
    if (status != VRAM_OK || *ordinal != 0 || gpus->all[0].id >= 0)
        return status;
    status = vram_cuda_set_device_if_unset(gpus->visible[0]);
    return status == VRAM_OK ? vram_cuda_get_current_ordinal(ordinal) : status;
}

static vram_status find_current_gpu_pool(const struct vram_layout *layout, struct vram_pool **out)
{
    const struct vram_gpus *gpus = &layout->gpus;
    if (gpus->visible_count == 0)
        return vram_gpus_report_absence(gpus);
    int ordinal = gpus->all[0].id < 0 ? gpus->visible[0] : 0;
    vram_status status = gpus->all[0].simulated ? VRAM_OK : get_current_ordinal(gpus, &ordinal);
    if (status != VRAM_OK)
        return status;
    if (!(*out = vram_layout_first_pool(layout, ordinal)))
        return VRAM_FAIL(VRAM_ERR_NO_DEVICE,
                         "This thread's current CUDA device, %d, is hidden by VRAM_VISIBLE_GPUS. Call "
                         "cudaSetDevice(%d), or vram_device_push with one of %s.",
                         ordinal, gpus->visible[0], list_devices(layout).text);
    return VRAM_OK;
}

vram_status vram_place_by_default(const struct vram_layout *layout, struct vram_placement *placement,
                                  struct vram_pool **out)
{
    if (layout->gpus.visible_count == 0 && placement->warned_of_fallback && placement->soft) {
        *out = vram_layout_cpu(layout); /* without formatting the error again on every call */
        return VRAM_OK;
    }
    return fall_back(layout, placement, find_current_gpu_pool(layout, out), out);
}

/* The logical device's index, or -1. */
static ptrdiff_t find_index_by_number(const struct vram_layout *layout, struct vram_device_name name)
{
    if (name.kind == VRAM_NAME_CPU)
        return name.number == 0 ? layout->listed_count - 1 : -1;
    if (name.kind == VRAM_NAME_GPU)
        return name.number < layout->listed_count - 1 ? name.number : -1;
    const struct vram_pool *first = name.kind == VRAM_NAME_CUDA ? vram_layout_first_pool(layout, name.number) : NULL;
    return first ? vram_pool_get_index(first) : -1;
}

static struct vram_pool *find_partition(struct vram_pool *const *pools, int count, const char *name)
{
    for (int i = 0; i < count; i++) {
        if (strcmp(vram_pool_get_label(pools[i])->partition, name) == 0)
            return pools[i];
    }
    return NULL;
}

static vram_status report_missing_device(const struct vram_layout *layout, const char *name, const char *where)
{
    if (layout->gpus.visible_count == 0)
        return VRAM_FAIL(layout->gpus.absence, "\"%s\" does not exist, and the only device is cpu:0. %s",
                         vram_escape_string(name).text, layout->gpus.absence_message);
    return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "\"%s\" does not exist%s. The devices are %s.", vram_escape_string(name).text,
                     where, list_devices(layout).text);
}

static vram_status find_by_name(const struct vram_layout *layout, const char *name, struct vram_pool **out)
{
    struct vram_device_name parsed;
    if (vram_parse_device_name(name, &parsed)) {
        if (parsed.number == VRAM_CURRENT_NUMBER)
            return find_current_gpu_pool(layout, out);
        ptrdiff_t index = find_index_by_number(layout, parsed);
        if (index < 0)
            return report_missing_device(layout, name, "");
        *out = layout->pools[index];
        return VRAM_OK;
    }

    if (*name && find_partition(layout->pools, layout->listed_count, name)) {
        struct vram_pool *first = NULL;
        vram_status status = find_current_gpu_pool(layout, &first);
        if (!first)
            return status;
        *out = find_partition(vram_pool_get_provider(first)->pools, vram_pool_get_provider(first)->pool_count, name);
        return *out ? VRAM_OK : report_missing_device(layout, name, " on this thread's current GPU");
    }
    if (layout->gpus.visible_count == 0 && *name && !strpbrk(name, ":([/"))
        return report_missing_device(layout, name, ""); /* perhaps a partition of the GPU that is not there */
    return VRAM_FAIL(
        VRAM_ERR_INVALID_ARGUMENT,
        "\"%s\" is not a device's name. Use a form such as gpu, gpu:1, /device:GPU:1, gpu(1), GPU[1], cuda:1 or "
        "cpu:0, or a partition's name. The devices are %s.",
        vram_escape_string(name).text, list_devices(layout).text);
}

vram_status vram_place_by_name(const struct vram_layout *layout, struct vram_placement *placement, const char *name,
                               struct vram_pool **out)
{
    return fall_back(layout, placement, find_by_name(layout, name, out), out);
}

void vram_print_device_map(const struct vram_layout *layout)
{
    for (int i = 0; i < layout->listed_count; i++) {
        const struct vram_pool *pool = layout->pools[i];
        const vram_gpu_info *gpu = &vram_pool_get_gpu(pool)->info;
        char line[VRAM_ERROR_MAX];
        struct vram_text text = vram_text_init(line, sizeof line);
        append_device(&text, pool);
        vram_text_append(&text, " -> %s of %s", vram_format_size(vram_pool_get_limit_bytes(pool)).text,
                         vram_escape_string(gpu->name).text);
        if (gpu->cuda_ordinal >= 0)
            vram_text_append(&text, ", CUDA device %d", gpu->cuda_ordinal);
        if (gpu->card >= 0)
            vram_text_append(&text, ", card %d", gpu->card);
        vram_warn("%s%s%s", line, *gpu->uuid ? ", " : "", gpu->uuid);
    }
}

void vram_print_first_placement(const struct vram_pool *pool, const struct vram_allocation *block)
{
    if (atomic_exchange(&block->site->without_stack->placement_logged, true))
        return;
    char line[VRAM_ERROR_MAX];
    struct vram_text text = vram_text_init(line, sizeof line);
    vram_text_append(&text, "%s", vram_escape_string(block->site->text).text);
    if (block->tag)
        vram_text_append(&text, " (%s)", vram_escape_string(block->tag->text).text);
    vram_text_append(&text, ": %s placed on ", vram_format_size(block->bytes).text);
    append_device(&text, pool);
    vram_warn("%s", line);
}
