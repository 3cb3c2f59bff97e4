/* What only CNTK writes: its compilers' names for types, its call stacks and its banner. */
#pragma once

#include "event.h"
#include "readers/scan.h"

struct element_type {
    const char *name; /* interned */
    uint64_t bytes;   /* 0 if it is not known */
};

/* Our names too. */
struct element_type find_element_type(struct span name);

/* The interned function of a line in a [CALL STACK] block, or NULL if the line is something else. */
const char *parse_cntk_frame(const char *text);
const struct frame *find_cntk_site(const struct frame *const *frames, size_t depth);

bool is_cntk_banner(const char *text);
