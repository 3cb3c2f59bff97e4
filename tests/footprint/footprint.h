/* Replays traces through the public API on a simulated GPU, where memory and driver calls are exact. */
#pragma once

#include "bench/workload.h"

enum call_style {
    SYNCHRONOUS_CALLS,
    ASYNC_CALLS,
    PAGE_ALIGNED_CALLS, /* synchronous, as a relinked cudaMalloc makes them */
};

enum { MAX_TRACE_COUNT = 32 };

struct trace_set {
    struct workload traces[MAX_TRACE_COUNT];
    size_t count;
};

/* Loads the traces in that subdirectory of $VRAM_TEST_DATA. False, after a message, if there are none. */
bool load_trace_set(struct trace_set *set, const char *directory);

/* Of ten passes on an 80 GiB GPU. Sizes are over peak live bytes, and means are geometric. */
struct footprint {
    double mean_reserved;
    double max_reserved;
    double mean_driver_calls;
    double synchronizations_per_1000_calls; /* in the tenth pass; an arithmetic mean */
};

struct footprint measure_footprint(const struct trace_set *set, enum call_style style);
/* The smallest limit under which one pass succeeds. */
double measure_mean_smallest_limit(const struct trace_set *set, enum call_style style, bool growth);

/* Each trace, repeated, makes no driver call in three passes in a row, the first of which is at most `max_pass`. */
void assert_driver_calls_stop(const struct trace_set *set, enum call_style style, int max_pass);
/* Each trace runs on GPUs from 1.3 to 4 times its peak. */
void assert_fits_small_gpus(const struct trace_set *set, enum call_style style);
