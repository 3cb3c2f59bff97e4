/* A device's owners. Sites, tags and stacks are as many as the program has, but a long log can have millions of shapes,
 * so beyond the first few thousand those are grouped by size. */
#pragma once

#include "analysis/analysis.h"
#include "util/table.h"

/* A site and its tag or frames; a module; a type and its shape; or with only `cols`, a class of sizes. */
struct owner_key {
    const char *name;
    const void *detail;
    uint64_t rows;
    uint64_t cols;
};

struct known_stack {
    struct owned_frames {
        const struct owner *owner;
        const char *const *frames;
    } key;
    struct origin origin;
    struct known_stack *next; /* of the same owner */
    UT_hash_handle hh;
};

struct tracked_owner {
    struct owner owner;

    struct known_stack *stacks; /* callers.c: all that it has had */
    uint64_t saved_bytes;       /* timeline.c: its live bytes at the high point numbered `saved_high` */
    uint64_t saved_high;
    bool is_candidate; /* timeline.c */
    UT_hash_handle hh;
    struct owner_key key;
};

/* Start from {0}, with `by` set. */
struct owners {
    enum grouping by;
    struct tracked_owner *table;
    struct owner **all;
    size_t count;
    size_t shape_count;
    struct overflow *overflow; /* once shapes have run out */
    struct known_stack *stacks;
};

static inline struct tracked_owner *get_tracked_owner(struct owner *owner)
{
    return (struct tracked_owner *)owner;
}

struct owner *get_owner(struct owners *owners, const struct block *block);
struct owner *get_exact_owner(struct owners *owners, const struct block *block); /* never a class of sizes */
void owners_clear(struct owners *owners);
