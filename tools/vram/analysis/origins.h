/* Where a request came from, once wrappers' frames are skipped. */
#pragma once

#include "analysis/analysis.h"

/* Start from {0}. */
struct origins {
    struct trimmed_stack *by_event;
    struct trimmed_stack *by_frames;
};

struct origin get_origin(struct origins *origins, const struct patterns *skipped_frames, const struct event *event);
void origins_clear(struct origins *origins);

/* Its frames, less what starts every program or thread: libc's, and the entry point that calls them. */
size_t get_user_depth(const struct origin *origin);

/* "PyTorch" for the kind "pytorch", and so on. NULL for a kind that is no framework's, or for NULL. */
const char *find_framework_name(const char *memory_kind);
