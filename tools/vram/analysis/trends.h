/* How a device's memory changes over a run. A part of analysis.h. */
#pragma once

#include "analysis/usage.h"

struct share {
    const struct owner *owner;
    uint64_t bytes;
};

/* The true state at one point in time, which holds until the next sample. */
struct sample {
    struct timestamp when;
    uint64_t live_bytes;
    uint64_t reserved_bytes; /* in a bucket's first sample, the most of that bucket. Likewise `untracked` */
    struct untracked_memory untracked;
    struct share *shares; /* with `timeline_owners`: that many of the largest. What is left of live_bytes is others' */
    size_t share_count;
};

struct mark {
    const char *name;
    struct timestamp when;
};

/* In order of severity. */
enum growth_status { GROWTH_NONE, GROWTH_UNKNOWN, GROWTH_STEADY };

/* Why the status is GROWTH_UNKNOWN. */
enum growth_reason {
    GROWTH_TOO_SHORT,
    GROWTH_INCONCLUSIVE,
    GROWTH_MAY_BE_SET_UP,
    GROWTH_AT_END,
    GROWTH_OLD_BLOCKS,
    GROWTH_RARE_BLOCKS,
    GROWTH_FREED_BEFORE_SNAPSHOT,
    GROWTH_FRAMEWORK_CACHE,
};

/* One owner's part of the growth, through one chain of callers. */
struct contributor {
    const struct owner *owner;
    struct call_chain callers;
    uint64_t bytes;
    double bytes_per_tick;
    uint64_t rising_steps;
};

/* The growth detector's result. A tick is a step if `is_per_step`, and otherwise an allocation. */
struct growth {
    enum growth_status status;
    enum growth_reason reason;
    bool is_per_step;

    /* Steady growth has contributors, and so has an inconclusive increase. The fastest is first. */
    struct contributor *contributors;
    size_t contributor_count;
    uint64_t bytes; /* their sum */
    double bytes_per_tick;
    const struct owner *late_owner; /* with GROWTH_AT_END: the largest that was rising; may be NULL */

    /* The span of the top contributor, or else all that was evaluated. `tick_count` is 0 if nothing was. */
    struct timestamp from, to;
    uint64_t from_bytes, to_bytes; /* the device's baseline usage */
    uint64_t tick_count;

    /* The marks that were taken for steps, after the warm-up. */
    const char *mark; /* the first one's name; NULL if no name repeats, so that every mark counts */
    uint64_t steps;
    int64_t net_bytes; /* live bytes at the last, less those at the first */
    uint64_t rising_steps;
};

/* What the GPU held beyond this process's pools and logged blocks. Values are UNKNOWN if the log cannot tell. */
struct untracked_history {
    bool inferred; /* from the free counter, which is in whole MB */
    bool grows;    /* by more than a library's start-up explains */
    struct untracked_memory first, last;
    struct untracked_memory peak; /* the most of each part */
    uint64_t rises;
    int64_t bytes_per_step;  /* on average, if it grows; 0 with no steps */
    double bytes_per_second; /* likewise; 0 with no times */
};

/* Rounded up, so that a slow leak is never 0. */
static inline int64_t round_rate(double bytes)
{
    return bytes >= (double)INT64_MAX ? INT64_MAX : (int64_t)bytes + (bytes > (double)(int64_t)bytes);
}

/* Converts a rate of `growth` or of a contributor. 0 if the log has no times. */
static inline double get_bytes_per_second(const struct growth *growth, double bytes_per_tick)
{
    bool has_duration = growth->to.time_us != UNKNOWN && growth->to.time_us > growth->from.time_us;
    return has_duration
               ? bytes_per_tick * (double)growth->tick_count * 1e6 / (double)(growth->to.time_us - growth->from.time_us)
               : 0;
}
