/* The cause of an allocation failure and the suggested action, for the library and the tool alike.
 * These are pure functions of `info` and its device label. The log's Failed line has all that the two texts need. */
#pragma once

#include "base/text.h"
#include "trace/event.h"

/* More untracked memory than this is taken to be another process's or library's, and not just a context. */
static inline size_t vram_get_max_context_bytes(size_t gpu_bytes)
{
    return vram_min(VRAM_GIB, gpu_bytes / 4);
}

/* Reads every field but `cause`. Never VRAM_CAUSE_INJECTED or VRAM_CAUSE_FRACTION. */
enum vram_cause vram_diagnose_cause(const struct vram_oom_info *info);

/* A clause with no capital letter or full stop: "with 1 MiB in use, the request would exceed the limit of 64 MiB". */
void vram_text_append_reason(struct vram_text *text, const struct vram_oom_info *info);

/* One or more full sentences. */
void vram_text_append_suggestion(struct vram_text *text, const struct vram_oom_info *info);
