#pragma once

#include "api/arguments.h"
#include "pool/pool.h"

/* A free that is not on a created stream, for an exported call that has its own origin. It sets the call's site. */
vram_status vram_free_from(struct vram_pool_free call, struct vram_origin origin);
/* As cudaFree does. `pool` is the pointer's, or NULL if it has none. */
vram_status vram_free_and_synchronize(struct vram_pool *pool, void *ptr, struct vram_origin origin);
