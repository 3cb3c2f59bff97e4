/* Blocks inside a framework's caching allocator: tensors and arrays. The cache's segments are external allocations that
 * count as reserved and not as live; its blocks are the reverse. No lock may be held. */
#pragma once

#include "runtime/external.h"

/* Logs `request->allocation`, whose kind names the cache, if its pointer lies in a segment. A segment that is mapped
 * has no address, so `request->device` decides there. */
void vram_cached_block_add(struct vram_external_request *request);
/* Ignores a pointer that is not such a block. */
void vram_cached_block_remove(const void *pointer);
