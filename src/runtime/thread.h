/* Each thread's current device and tag. It owns no resources, so a thread may exit at any time. */
#pragma once

#include "device/name.h"
#include "runtime/runtime.h"

enum { VRAM_MAX_PUSH_DEPTH = 64 };

struct vram_thread {
    vram_device *device; /* the top of each stack, or NULL */
    const struct vram_tag *tag;
    const char *range_name;        /* of its innermost NVTX range, or NULL */
    vram_device *last_free_device; /* where the next free looks first */
    bool is_in_wrapped_call;       /* a CUDA call of the relinked program's own, which its limit covers */
    int device_depth;
    int tag_depth;
    struct vram_pool *oom_pool; /* while its callback runs */
    bool has_freed_in_oom_pool;
    vram_device *devices_below[VRAM_MAX_PUSH_DEPTH];
    const struct vram_tag *tags_below[VRAM_MAX_PUSH_DEPTH];
};

extern VRAM_HIDDEN _Thread_local struct vram_thread vram_thread;

/* The tag that the program has pushed, or else the NVTX range; or NULL. The caller releases it. */
const struct vram_tag *vram_acquire_thread_tag(void);

vram_status vram_select_slow(vram_device *device, struct vram_pool **out);

enum { VRAM_CURRENT_GPU = -1 }; /* as the number of a managed device */

/* These two need vram_start. */
vram_status vram_select_by_name(const char *text, struct vram_pool **out);
vram_status vram_select_shared(struct vram_device_name name, struct vram_pool **out);

/* As vram_select, but NULL if that takes a call to CUDA or would fail. */
VRAM_INLINE struct vram_pool *vram_select_fast(const struct vram_thread *thread, vram_device *device)
{
    vram_device *chosen = device ? device : thread->device;
    return chosen ? vram_layout_pool(&vram_runtime.layout, chosen) : vram_runtime.only_gpu;
}

/* The pool of `device`, or of this thread's current device if that is NULL. Needs vram_start. */
VRAM_INLINE vram_status vram_select(const struct vram_thread *thread, vram_device *device, struct vram_pool **out)
{
    *out = vram_select_fast(thread, device);
    return VRAM_LIKELY(*out) ? VRAM_OK : vram_select_slow(device, out);
}

static inline vram_status vram_start_and_select(vram_device *device, struct vram_pool **out)
{
    vram_status status = vram_start();
    return status == VRAM_OK ? vram_select(&vram_thread, device, out) : status;
}

/* Where a pointer probably is, or NULL. */
VRAM_INLINE struct vram_pool *vram_guess_pool(void)
{
    if (VRAM_LIKELY(vram_runtime.only_gpu))
        return vram_runtime.only_gpu;
    return vram_layout_pool(&vram_runtime.layout, vram_thread.last_free_device);
}

/* Likewise, but NULL after a reset: the pool then lists blocks whose addresses may have gone to another pool. */
static inline struct vram_pool *vram_guess_pool_unless_reset(void)
{
    struct vram_pool *pool = vram_guess_pool();
    return pool && vram_pool_get_gpu(pool)->sticky_error != VRAM_STICKY_ERROR_RESET ? pool : NULL;
}

/* For a caller that names a GPU: this thread's pushed device if that is a partition of it, and otherwise its first.
 * NULL if the GPU is hidden. Needs a layout. */
static inline vram_device *vram_select_on_gpu(int cuda_ordinal)
{
    const struct vram_layout *layout = &vram_runtime.layout;
    struct vram_pool *first = vram_layout_first_pool(layout, cuda_ordinal);
    struct vram_pool *pushed = vram_layout_pool(layout, vram_thread.device);
    if (!first)
        return NULL;
    bool is_sibling = pushed && vram_pool_get_provider(pushed) == vram_pool_get_provider(first);
    return vram_layout_handle(layout, is_sibling ? pushed : first);
}
