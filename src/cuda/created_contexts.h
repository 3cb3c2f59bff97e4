/* The contexts from cuCtxCreate that have been current at an allocation. Their work may access pooled blocks, and no
 * wait in the primary context covers it. */
#pragma once

#include "cuda/driver.h"

#include <stdint.h>

struct vram_created_context;

/* Lists the current context, whose id is `context_id`, unless it is a primary or a green one. */
void vram_cuda_register_current_context(uint64_t context_id);

/* Advances `*cursor`, which starts as NULL, to the next listed context that has not been destroyed. Returns it and sets
 * `ordinal` to its GPU's, or returns NULL at the end. */
CUcontext vram_cuda_get_next_created_context(struct vram_created_context **cursor, int *ordinal);
