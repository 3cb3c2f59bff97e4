/* A state's call stacks as a flame graph needs them: outermost first, and in order. */
#pragma once

#include "analysis/usage.h"

/* Frames are raw text. The last may be a site that the stack lacks, a shape, a "[tag]" or a "(remark)". */
struct stack_path {
    const char **frames;
    size_t depth;
    size_t shared; /* the frames that it has in common with the path before */
    uint64_t bytes;
    uint64_t blocks;
};

struct stack_paths {
    struct stack_path *items;
    size_t count;
};

/* They add up to the state's live bytes: those beyond the `most` largest become one. */
struct stack_paths build_stack_paths(const struct state *state, size_t most);
void stack_paths_clear(struct stack_paths *paths);
