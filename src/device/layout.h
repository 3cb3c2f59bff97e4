/* Visible GPUs -> logical devices: a pool for each GPU or partition, in order, then one for cpu:0, and after that any
 * that are made at run time. */
#pragma once

#include "device/gpus.h"
#include "pool/pool.h"

/* A provider of memory, with the stream backend of the work that uses it. */
struct vram_physical_device {
    struct vram_gpu gpu;
    struct vram_provider provider;
};

/* Nothing here moves, and a count rises only once its entry is ready, so neither needs a lock to be read. */
struct vram_layout {
    struct vram_pool **pools; /* by logical number */
    atomic_int pool_count;
    int listed_count; /* those of vram_device_get: cpu:0 is the last */
    int physical_device_count;
    struct vram_physical_device *physical_devices; /* by GPU id, and then the others */
    uintptr_t generation;                          /* tells this layout's handles from an earlier one's */
    char (*names)[16];
    const struct vram_device_label **labels;
    struct vram_pool *first_pools[VRAM_MAX_GPUS]; /* of each visible GPU, by CUDA ordinal */
    struct vram_gpus gpus;
};

/* Reserves nothing and creates no context. On failure nothing is left to close. `settings` must outlive the layout. */
vram_status vram_layout_build(struct vram_layout *layout, const struct vram_settings *settings);
/* `on_pools_closed`, if any, is called after the regions have gone and while the labels are still there. */
void vram_layout_close(struct vram_layout *layout, void (*on_pools_closed)(void));

/* These two need the runtime's mutex. The caller opens the physical device's GPU and provider, and then adds its pools.
 * The arrays have capacity for one later device and pool for each visible GPU, and for one more. */
struct vram_physical_device *vram_layout_add_physical_device(struct vram_layout *layout);
vram_status vram_layout_add_pool(struct vram_layout *layout, struct vram_physical_device *physical, const char *name,
                                 struct vram_device_label label, const struct vram_settings *settings);

/* In the order that everything else takes them. */
void vram_layout_lock_pools(struct vram_layout *layout);
void vram_layout_unlock_pools(struct vram_layout *layout);

/* NULL if that GPU is hidden, or there is none. */
static inline struct vram_pool *vram_layout_first_pool(const struct vram_layout *layout, int cuda_ordinal)
{
    return (unsigned)cuda_ordinal < VRAM_MAX_GPUS ? layout->first_pools[cuda_ordinal] : NULL;
}

static inline struct vram_pool *vram_layout_cpu(const struct vram_layout *layout)
{
    return layout->pools[layout->listed_count - 1];
}

/* A handle is a number, not an address, so that one kept past vram_shutdown can be rejected. */
enum { VRAM_HANDLE_INDEX_BITS = 16 };

static inline vram_device *vram_layout_handle(const struct vram_layout *layout, const struct vram_pool *pool)
{
    return (vram_device *)(layout->generation << VRAM_HANDLE_INDEX_BITS | (uintptr_t)vram_pool_get_index(pool));
}

/* NULL if the handle is not one of this layout's. */
static inline struct vram_pool *vram_layout_pool(const struct vram_layout *layout, const vram_device *handle)
{
    uintptr_t index = (uintptr_t)handle - (layout->generation << VRAM_HANDLE_INDEX_BITS);
    return index < (uintptr_t)layout->pool_count ? layout->pools[index] : NULL;
}
