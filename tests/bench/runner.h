/* One thread's place in its workload. */
#pragma once

#include "allocator.h"
#include "workload.h"

#include <time.h>

enum { MAX_THREADS = 64, MAX_STREAMS = 32, WARM_PASSES = 10 };

/* Who makes a workload's calls, and where. */
struct arrangement {
    size_t threads;
    size_t streams; /* that each thread creates: a power of two, or 0 for the default stream */
    size_t work_ns; /* how long a thread computes between calls, on average */
    size_t tail;    /* 1: give the time of the slowest call in 1,000, not the mean */
};

struct runner {
    const struct allocator *allocator;
    struct workload workload;
    void **slots;
    size_t next;
    struct streams streams;
    void *handles[MAX_STREAMS];
} __attribute__((aligned(64)));

/* The caller sets the first two fields, and `slots` if it is shared. */
void prepare_runner(struct runner *runner, size_t streams);
void advance(struct runner *runner, size_t calls);
void warm_up(struct runner *runner);

static inline double now_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}
