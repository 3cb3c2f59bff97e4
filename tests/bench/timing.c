#include "timing.h"

#include "mock.h"
#include "thread_group.h"

#include <stdio.h>

enum { SLICE_NS = 3000000, COUNTED_CALLS = 100000, MAX_KINDS_OF_CALL = 256 };

/* In CPU time, user and system, which other programs on the machine disturb least. */
static struct slice time_calls(struct runner *runner, size_t calls)
{
    double start_ns = now_ns(CLOCK_PROCESS_CPUTIME_ID);
    advance(runner, calls);
    return (struct slice){(now_ns(CLOCK_PROCESS_CPUTIME_ID) - start_ns) / (double)calls, calls};
}

/* A trace is timed in whole passes. */
static size_t calls_in_a_slice(struct runner *runner)
{
    size_t calls = runner->workload.trace_count ? runner->workload.count : 1000;
    while (time_calls(runner, calls).ns * (double)calls < SLICE_NS)
        calls *= 2;
    return calls;
}

/* Prints those made since the last time, over `calls` unless that is 0. */
static void note_cuda_calls(size_t calls)
{
    static uint64_t before[MAX_KINDS_OF_CALL];
    const char *name;
    for (int i = 0; i < MAX_KINDS_OF_CALL && (name = mock_get_call_name(i)); i++) {
        uint64_t now = mock_count_calls(name);
        if (calls && now != before[i])
            printf(" %s=%g", name, (double)(now - before[i]) / (double)calls);
        before[i] = now;
    }
}

void serve_slices(struct runner *runners, const struct arrangement *arrangement)
{
    size_t calls = 0;
    if (arrangement->threads > 1) {
        start_group(runners, arrangement);
    } else {
        warm_up(runners);
        calls = calls_in_a_slice(runners);
    }
    setlinebuf(stdout);
    puts("ready");
    while (getchar() == '\n') {
        advance(runners, calls); /* the other allocators have had the caches meanwhile */
        note_cuda_calls(0);
        struct slice slice = calls ? time_calls(runners, calls) : time_group();
        printf("%f", slice.ns);
        note_cuda_calls(slice.calls);
        putchar('\n');
    }
}

static void counted_calls(struct runner *runner, size_t calls)
{
    advance(runner, calls);
}

void run_counted_calls(struct runner *runner)
{
    void (*volatile never_inlined)(struct runner *, size_t) = counted_calls;
    warm_up(runner);
    size_t calls = runner->workload.trace_count ? runner->workload.count : COUNTED_CALLS;
    never_inlined(runner, calls);
    printf("%zu\n", calls);
}
