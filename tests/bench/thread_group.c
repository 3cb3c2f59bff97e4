#include "thread_group.h"

#include "support/support.h"
#include "util/memory.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

enum { SLICE_NS = 30000000, BATCH = 64, BINS_PER_OCTAVE = 16, BINS = 32 * BINS_PER_OCTAVE, TAIL_ONE_IN = 1000 };

static struct member {
    struct runner *runner;
    atomic_size_t calls; /* ever */
    double in_calls_ns;
    size_t histogram[BINS];
} __attribute__((aligned(128))) members[MAX_THREADS];

static struct arrangement group;
static bool hands_over;
static pthread_barrier_t gate;
static double deadline_ns;

static void count_calls(struct member *member, size_t calls)
{
    size_t before = atomic_load_explicit(&member->calls, memory_order_relaxed);
    atomic_store_explicit(&member->calls, before + calls, memory_order_release);
}

static bool may_go_on(const struct member *member)
{
    if (!hands_over)
        return true;
    size_t in_flight = members[0].calls - members[1].calls;
    return member == members ? in_flight + BATCH <= member->runner->workload.slot_count : in_flight >= BATCH;
}

static void call_in_batches(struct member *member)
{
    while (now_ns(CLOCK_MONOTONIC) < deadline_ns) {
        if (may_go_on(member)) {
            advance(member->runner, BATCH);
            count_calls(member, BATCH);
        } else {
            sched_yield();
        }
    }
}

/* The work's length is random, or the threads would fall into step and never meet. */
static void time_each_call(struct member *member)
{
    uint64_t seed = member->calls + (uintptr_t)member;
    for (double before_ns; (before_ns = now_ns(CLOCK_MONOTONIC)) < deadline_ns;) {
        advance(member->runner, 1);
        double after_ns = now_ns(CLOCK_MONOTONIC);
        member->in_calls_ns += after_ns - before_ns;
        member->histogram[(int)fmin(BINS - 1, log2(after_ns - before_ns + 1) * BINS_PER_OCTAVE)]++;
        count_calls(member, 1);
        double work_ns = group.work_ns ? (double)(next_random(&seed) % (2 * group.work_ns)) : 0;
        while (work_ns > 0 && now_ns(CLOCK_MONOTONIC) < after_ns + work_ns)
            continue;
    }
}

static _Noreturn void *serve(void *argument)
{
    struct member *member = argument;
    cudaSetDevice(0);
    if (!hands_over)
        warm_up(member->runner);
    for (;;) {
        pthread_barrier_wait(&gate);
        pthread_barrier_wait(&gate);
        (group.work_ns || group.tail ? time_each_call : call_in_batches)(member);
    }
}

/* Spreads the threads over the CPUs, or the scheduler may run them one after the other. */
static void start_member(struct member *member, int rank)
{
    cpu_set_t allowed, own;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&own);
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank % CPU_COUNT(&allowed))
            CPU_SET(cpu, &own);

    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof own, &own);
    if (pthread_create(&thread, &attributes, serve, member) != 0)
        exit_out_of_memory();
    pthread_attr_destroy(&attributes);
}

void start_group(struct runner *runners, const struct arrangement *arrangement)
{
    enum { WARM_SLICES = 3 };
    group = *arrangement;
    hands_over = runners[0].slots == runners[1].slots;
    pthread_barrier_init(&gate, NULL, (unsigned)group.threads + 1);
    for (size_t i = 0; i < group.threads; i++) {
        members[i].runner = &runners[i];
        start_member(&members[i], (int)i);
    }
    pthread_barrier_wait(&gate);
    for (int i = 0; i < WARM_SLICES; i++)
        time_group();
}

static double tail_ns(size_t calls)
{
    int bin = BINS;
    for (size_t slower = 0; bin > 0 && slower <= calls / TAIL_ONE_IN;) {
        bin--;
        for (size_t i = 0; i < group.threads; i++)
            slower += members[i].histogram[bin];
    }
    return exp2((bin + 0.5) / BINS_PER_OCTAVE);
}

struct slice time_group(void)
{
    size_t calls = 0;
    for (struct member *member = members; member < members + group.threads; member++) {
        calls -= member->calls;
        member->in_calls_ns = 0;
        memset(member->histogram, 0, sizeof member->histogram);
    }
    double start_ns = now_ns(CLOCK_MONOTONIC), in_calls_ns = 0;
    deadline_ns = start_ns + SLICE_NS * (group.threads > 2 ? 4 : 1); /* long enough for all to be scheduled */
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    double wall_ns = now_ns(CLOCK_MONOTONIC) - start_ns;
    for (const struct member *member = members; member < members + group.threads; member++) {
        calls += member->calls;
        in_calls_ns += member->in_calls_ns;
    }
    calls += !calls; /* on a machine too busy to run them */
    return (struct slice){group.tail ? tail_ns(calls) : (group.work_ns ? in_calls_ns : wall_ns) / (double)calls, calls};
}
