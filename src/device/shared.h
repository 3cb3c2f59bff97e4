/* The logical devices whose memory the CPU shares with the GPUs: pinned:0, and managed:N for each visible GPU. Each is
 * made at its first use. */
#pragma once

#include "device/layout.h"

/* NULL until it has been added. */
struct vram_pool *vram_find_shared_pool(const struct vram_layout *layout, int id);
/* Needs the runtime's mutex. `home` is the visible GPU through which its memory is asked for. */
vram_status vram_add_shared_pool(struct vram_layout *layout, const struct vram_settings *settings, int id, int home);
