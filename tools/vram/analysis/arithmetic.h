/* Sums and comparisons that are safe for any number that a log may hold. */
#pragma once

#include "event.h"

#include <string.h>

/* Stops just short of UNKNOWN. */
static inline uint64_t saturating_add(uint64_t a, uint64_t b)
{
    uint64_t sum;
    return __builtin_add_overflow(a, b, &sum) || sum == UNKNOWN ? UNKNOWN - 1 : sum;
}

static inline uint64_t saturating_subtract(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t known_or(uint64_t metric, uint64_t fallback)
{
    return metric == UNKNOWN ? fallback : metric;
}

static inline uint64_t max_known(uint64_t a, uint64_t b)
{
    return a == UNKNOWN || (b != UNKNOWN && b > a) ? b : a;
}

static inline struct untracked_memory max_untracked(struct untracked_memory a, struct untracked_memory b)
{
    return (struct untracked_memory){max_known(a.bytes, b.bytes), max_known(a.own_bytes, b.own_bytes),
                                     max_known(a.others_bytes, b.others_bytes)};
}

/* What a block takes of a pool. */
static inline uint64_t round_block_size(uint64_t bytes)
{
    return saturating_add(bytes, -bytes % 512);
}

/* The smallest N with bytes <= 2^N, or 63. */
static inline unsigned get_size_class(uint64_t bytes)
{
    return bytes <= 1 ? 0 : bytes > INT64_MAX ? 63 : 64 - (unsigned)__builtin_clzll(bytes - 1);
}

/* For qsort. */
static inline int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* Likewise, with NULL first. */
static inline int compare_text(const char *a, const char *b)
{
    return a == b ? 0 : !a || !b ? compare_numbers(a != NULL, b != NULL) : strcmp(a, b);
}

/* The first of several comparisons that is not 0. */
static inline int get_first_order(const int *orders, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (orders[i])
            return orders[i];
    return 0;
}
