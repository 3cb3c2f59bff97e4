/* A bounded cache for values that are derived from code objects, keyed by a 64-bit hash of their addresses. Another
 * code object may get the same address, so the seed of every hash changes when a tracked code object is deallocated.
 * Every call needs vram_site_lock. */
#pragma once

#include "trace/stack.h"

uint64_t vram_python_cache_get_seed(void);

/* Call it between reading the seed and adding a value that depends on `code`. */
void vram_python_cache_track_code(const void *code);

void *vram_python_cache_find(uint64_t hash); /* NULL on a miss */
void vram_python_cache_add(uint64_t hash, void *value);
