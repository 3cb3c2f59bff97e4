/* What the adapters share. */
#pragma once

#include "api/allocate.h"

/* For a framework that allocates in stream order, and may capture graphs. */
enum { VRAM_FRAMEWORK_FLAGS = VRAM_ASYNC | VRAM_GRAPH | VRAM_SAME_STREAM };

/* `python_site`, with its stack at trace level 3; or if that is NULL, a site named `framework`. */
struct vram_site *vram_adapter_choose_site(struct vram_site *python_site, const char *framework);

/* Allocates on GPU `cuda_ordinal`: in this thread's pushed device if that lies there, and otherwise in its first. */
vram_status vram_adapter_allocate(void **out, vram_request request, int cuda_ordinal,
                                  struct vram_adapter_options options);

/* Neither can fail or synchronize. The first frees in the order of `stream`. */
void vram_adapter_free(void *pointer, vram_stream stream);
void vram_adapter_free_on_all_streams(void *pointer);
