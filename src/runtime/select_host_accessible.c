/* Selects pinned:0 or a managed:N, and creates it at its first use. */
#include "runtime/thread.h"

#include "device/shared.h"

static vram_status find_or_add_pool(int id, int gpu_id, struct vram_pool **out)
{
    struct vram_layout *layout = &vram_runtime.layout;
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    if (!vram_find_shared_pool(layout, id))
        status = vram_add_shared_pool(layout, &vram_runtime.settings, id, gpu_id);
    *out = vram_find_shared_pool(layout, id);
    vram_runtime_unlock();
    return status;
}

/* The GPU behind this thread's device, or else behind its current CUDA device. */
static vram_status get_current_gpu(struct vram_pool **out)
{
    struct vram_pool *chosen = vram_select_fast(&vram_thread, NULL);
    bool has_gpu = chosen && vram_pool_get_label(chosen)->id != -1 && vram_pool_get_label(chosen)->id != VRAM_PINNED_ID;
    *out = chosen;
    return has_gpu ? VRAM_OK : vram_select_slow(NULL, out);
}

vram_status vram_select_shared(struct vram_device_name name, struct vram_pool **out)
{
    const struct vram_layout *layout = &vram_runtime.layout;
    bool pinned = name.kind == VRAM_NAME_PINNED;
    if (pinned && (*out = vram_find_shared_pool(layout, VRAM_PINNED_ID)))
        return VRAM_OK;

    /* Pinned memory is every GPU's, so a thread whose own is hidden can still have some. */
    int gpu_id = name.number;
    if (pinned || gpu_id == VRAM_CURRENT_GPU) {
        vram_status status = get_current_gpu(out);
        if (status != VRAM_OK && !(pinned && status == VRAM_ERR_NO_DEVICE && layout->gpus.visible_count))
            return status;
        if (status == VRAM_OK && *out == vram_layout_cpu(layout))
            return VRAM_OK; /* by soft placement */
        gpu_id = status == VRAM_OK ? layout->gpus.all[vram_pool_get_gpu(*out)->info.cuda_ordinal].id : 0;
    }
    int id = pinned ? VRAM_PINNED_ID : VRAM_FIRST_MANAGED_ID - gpu_id;
    return (*out = vram_find_shared_pool(layout, id)) ? VRAM_OK : find_or_add_pool(id, gpu_id, out);
}

/* Soft placement falls back within the kind while there is a GPU, since the CPU could not use gpu:0. */
vram_status vram_select_by_name(const char *text, struct vram_pool **out)
{
    struct vram_layout *layout = &vram_runtime.layout;
    struct vram_device_name name;
    if (!vram_parse_device_name(text, &name) || (name.kind != VRAM_NAME_PINNED && name.kind != VRAM_NAME_MANAGED) ||
        layout->gpus.visible_count == 0)
        return vram_place_by_name(layout, &vram_runtime.placement, text, out);
    if (name.number < (name.kind == VRAM_NAME_PINNED ? 1 : layout->gpus.visible_count))
        return vram_select_shared(name, out);

    vram_set_error("There is no %s:%d. Pinned memory is pinned:0, and managed memory is managed:N, where N is a GPU "
                   "from 0 to %d.",
                   vram_name_words[name.kind], name.number, layout->gpus.visible_count - 1);
    if (!vram_runtime.placement.soft)
        return VRAM_ERR_NO_DEVICE;
    if (!atomic_exchange(&vram_runtime.placement.warned_of_fallback, true))
        vram_warn("%s Soft placement is on, so %s:0 is used instead.", vram_get_error_message(),
                  vram_name_words[name.kind]);
    return vram_select_shared((struct vram_device_name){name.kind, 0}, out);
}
