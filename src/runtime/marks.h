/* Marks, and the samples of untracked memory that give each step its own figure. No lock may be held. */
#pragma once

#include "memory/provider.h"
#include "trace/event.h"

/* From any thread, at any time. A `domain` in the event must last as long as the process. */
void vram_log_mark(const struct vram_event *mark);

/* Samples the GPU's free memory. Until the pool has used cudart, that works only from a context on that GPU. */
void vram_sample_untracked_memory(struct vram_provider *provider);
