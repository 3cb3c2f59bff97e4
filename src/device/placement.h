/* Which logical device a name or a thread means, and where memory goes when that device is missing. */
#pragma once

#include "device/layout.h"

struct vram_placement {
    atomic_bool soft;
    atomic_bool logged;
    atomic_bool warned_of_fallback;
};

vram_status vram_place_by_name(const struct vram_layout *layout, struct vram_placement *placement, const char *name,
                               struct vram_pool **out);
/* The first logical device of the thread's current CUDA device. */
vram_status vram_place_by_default(const struct vram_layout *layout, struct vram_placement *placement,
                                  struct vram_pool **out);

/* VRAM_LOG_PLACEMENT's lines, on stderr. */
void vram_print_device_map(const struct vram_layout *layout);
void vram_print_first_placement(const struct vram_pool *pool, const struct vram_allocation *block);
