/* The clocks that divide a run into windows: one for allocations, and one for each name of mark, since which name is
 * the program's step is known only at the end. */
#pragma once

#include "analysis/sources.h"

enum { MIN_STEPS = 4 }; /* for a result per step */

/* Its windows have 2^shift ticks each, and neighbors merge when there are MAX_WINDOWS. */
struct clock {
    uint64_t tick_count; /* of a mark: from the end of the warm-up */
    unsigned shift;
    struct timestamp *window_starts;
    size_t window_count;
    struct timestamp latest;

    /* For marks. */
    const char *name; /* the first mark's; NULL for the clock of all marks */
    const char *latest_name;
    uint64_t depth;     /* of an NVTX range; 0 for vram_mark */
    bool counts_cycles; /* it ticks only when the numbers in the name restart */
    uint64_t mark_count;
    uint64_t cycle_count;
    uint64_t epoch;  /* for sources_sample */
    uint64_t thread; /* of the first mark */
    bool has_several_threads;
    bool has_own_thread;                              /* a thread that uses this GPU has marked it */
    uint64_t first_bytes, latest_bytes, rising_steps; /* the device's live bytes at its ticks */
};

/* Zero-initialize. */
struct steps {
    struct clock *clocks;
    size_t clock_count;
    uint64_t eviction_count;
    struct mark *marks; /* one in 2^thinning */
    size_t marks_listed;
    uint64_t mark_count;
    unsigned thinning;
};

/* For a device that has no sources yet. */
struct steps steps_copy(const struct steps *steps);

/* Call before each allocation. */
void steps_record_allocation(struct steps *steps, struct sources *sources, struct timestamp when);
void steps_restart_allocation_clock(struct steps *steps, struct sources *sources);
size_t steps_get_allocation_window(const struct steps *steps);

/* `now` is the device's state. `is_own_thread`: the process uses several GPUs, and the mark's thread uses this one. */
void steps_record_mark(struct steps *steps, struct sources *sources, const struct analysis_options *options,
                       const struct event *event, const struct state *now, bool is_own_thread);

/* The index of the clock whose marks are the program's steps, or ALLOCATION_CLOCK if there is none. */
size_t steps_select_clock(const struct steps *steps, const struct analysis_options *options);
void steps_clear(struct steps *steps);
