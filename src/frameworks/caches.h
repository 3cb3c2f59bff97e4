/* Tracing inside the caching allocators of PyTorch, CuPy and Numba, which keep all their own behaviour. */
#pragma once

#include "runtime/external.h"

/* For a hooked allocation, after vram_external_begin: adds Python frames to its site, and sets `cache_kind` if it is a
 * segment of a cache whose blocks are traced. */
void vram_annotate_external_request(struct vram_external_request *request);

/* Logs the result of a request to a cache. A NULL `pointer` is a failure. */
void vram_cache_log_request(enum vram_block_kind kind, int device, void *pointer, size_t bytes, vram_stream stream);
