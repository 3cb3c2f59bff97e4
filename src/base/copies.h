/* Finds the copies of libvram in the process. A static copy exports no symbol, so each copy has an ELF note that points
 * to its struct vram_copy. */
#pragma once

#include <stdbool.h>

#define VRAM_NOTE_NAME "libvram"
#define VRAM_NOTE_TYPE 2 /* raise it with any incompatible change to what struct vram_copy points to */

struct vram_copy {
    const char *version;
    const struct vram_hook_table *hooks; /* NULL in a build without CUDA */
    struct vram_limit_table *(*get_limit_table)(void);
    bool (*is_in_own_cuda_call)(void);
    _Atomic(struct vram_copy *) next; /* the copies that have joined the first */
};

/* The first in load order, or NULL. Does not take the loader's lock. */
struct vram_copy *vram_find_first_copy(void);
