#include "replay/interleave.h"

#include "util/memory.h"

#include <stdlib.h>

enum {
    /* Short threads that ran one after another in the log may overlap in the next run, but not thousands of them. */
    MIN_CONCURRENT_THREADS = 16,
    /* A producer is as far ahead of the thread that frees its blocks as their queue allows, which no log shows. */
    PRODUCER_LEAD_BLOCKS = 8,
    BURST_LENGTHS = 4, /* 1, 4, 16 and 64 calls, by the seed */
};

struct thread {
    size_t next; /* its first call that is not replayed yet, or the count of calls */
    size_t last;
    size_t peak_call;
    uint64_t peak_bytes;
    uint64_t transferred_bytes; /* of its blocks that other threads freed */
    uint64_t transferred_blocks;
    uint64_t live_bytes; /* of the blocks that it allocated, whoever frees them */
    bool waits_at_peak;
};

struct schedule {
    const struct trace *logged;
    struct trace result;
    struct thread *threads;
    uint32_t *following; /* by call: its thread's next */
    uint32_t *slots;     /* by allocation: its slot in the new order */
    uint32_t *free_slots;
    size_t free_slot_count;
    uint64_t used_bytes;
    bool consumers_lag; /* they free another thread's block only when nothing else can be replayed */
    unsigned short random[3];
};

static struct thread *get_owner_thread(const struct schedule *schedule, struct call call)
{
    return &schedule->threads[call.kind == CALL_FREE ? schedule->logged->calls[call.allocation].thread : call.thread];
}

static void scan_threads(struct schedule *schedule)
{
    const struct trace *logged = schedule->logged;
    for (size_t i = 0; i < logged->thread_count; i++)
        schedule->threads[i].next = logged->call_count;
    for (size_t i = 0; i < logged->call_count; i++) {
        struct call call = logged->calls[i];
        struct thread *thread = &schedule->threads[call.thread], *owner = get_owner_thread(schedule, call);
        if (thread->next == logged->call_count)
            thread->next = i;
        else
            schedule->following[thread->last] = (uint32_t)i;
        schedule->following[thread->last = i] = (uint32_t)logged->call_count;
        if (call.kind == CALL_FREE)
            owner->live_bytes -= get_footprint(logged, call);
        else if (call.kind == CALL_ALLOCATE)
            owner->live_bytes += get_footprint(logged, call);
        if (owner != thread) {
            owner->transferred_bytes += get_footprint(logged, call);
            owner->transferred_blocks++;
        }
        if (owner->live_bytes > owner->peak_bytes) {
            owner->peak_bytes = owner->live_bytes;
            owner->peak_call = i;
        }
    }
    for (struct thread *thread = schedule->threads; thread < schedule->threads + logged->thread_count; thread++) {
        thread->live_bytes = 0;
        if (thread->transferred_blocks >= PRODUCER_LEAD_BLOCKS)
            thread->peak_bytes += thread->transferred_bytes / thread->transferred_blocks * PRODUCER_LEAD_BLOCKS;
    }
}

/* Never fewer than overlapped in the log, so that the earliest call that is left can always be replayed. */
static size_t count_concurrent_threads(const struct schedule *schedule)
{
    size_t alive = 0, max_alive_count = 0;
    for (size_t i = 0; i < schedule->logged->call_count; i++) {
        const struct thread *thread = &schedule->threads[schedule->logged->calls[i].thread];
        alive += thread->next == i;
        max_alive_count = vram_max(max_alive_count, alive);
        alive -= thread->last == i;
    }
    return vram_max(2 * max_alive_count, MIN_CONCURRENT_THREADS);
}

static bool is_runnable(const struct schedule *schedule, const struct thread *thread)
{
    if (thread->waits_at_peak || thread->next == schedule->logged->call_count)
        return false;
    struct call call = schedule->logged->calls[thread->next];
    if (call.kind == CALL_FREE)
        return get_owner_thread(schedule, call) == thread ||
               (!schedule->consumers_lag && get_owner_thread(schedule, call)->next > call.allocation);
    return call.kind != CALL_ALLOCATE ||
           thread->live_bytes + get_footprint(schedule->logged, call) <= thread->peak_bytes;
}

static void schedule_next_call(struct schedule *schedule, struct thread *thread)
{
    struct trace *result = &schedule->result;
    size_t index = thread->next;
    struct call call = schedule->logged->calls[index];
    uint64_t bytes = get_footprint(schedule->logged, call);
    if (call.kind == CALL_FREE) {
        call.slot = schedule->slots[call.allocation];
        schedule->free_slots[schedule->free_slot_count++] = call.slot;
        get_owner_thread(schedule, call)->live_bytes -= bytes;
        schedule->used_bytes -= bytes;
    } else if (call.kind == CALL_ALLOCATE) {
        call.slot =
            schedule->free_slot_count ? schedule->free_slots[--schedule->free_slot_count] : result->slot_count++;
        schedule->slots[index] = call.slot;
        thread->live_bytes += bytes;
        thread->waits_at_peak = index == thread->peak_call;
        schedule->used_bytes += bytes;
        result->needed_bytes = vram_max(result->needed_bytes, schedule->used_bytes);
    } else if (call.kind == CALL_RESTART && schedule->used_bytes) {
        call.kind = CALL_TRIM; /* the nearest thing, while other threads hold blocks */
    }
    result->calls[result->call_count++] = call;
    thread->next = schedule->following[index];
}

/* False if none of them can go on. */
static bool schedule_burst(struct schedule *schedule, struct thread **running, size_t count, size_t max_length)
{
    size_t start = (size_t)nrand48(schedule->random), length = 1 + (size_t)nrand48(schedule->random) % max_length;
    for (size_t i = 0; i < count; i++) {
        struct thread *thread = running[(start + i) % count];
        if (!is_runnable(schedule, thread))
            continue;
        while (length-- && is_runnable(schedule, thread))
            schedule_next_call(schedule, thread);
        return true;
    }
    return false;
}

static void replay_all(struct schedule *schedule, size_t max_burst_length, bool consumers_lag)
{
    const struct trace *logged = schedule->logged;
    size_t count = vram_min(count_concurrent_threads(schedule), logged->thread_count), started = count;
    struct thread **running = allocate_zeroed(count, sizeof *running);
    for (size_t i = 0; i < count; i++)
        running[i] = &schedule->threads[i];
    while (schedule->result.call_count < logged->call_count) {
        schedule->consumers_lag = consumers_lag;
        if (schedule_burst(schedule, running, count, max_burst_length))
            continue;
        schedule->consumers_lag = false;
        if (consumers_lag && schedule_burst(schedule, running, count, 1))
            continue;
        for (size_t i = 0; i < count; i++) {
            running[i]->waits_at_peak = false;
            if (running[i]->next == logged->call_count && started < logged->thread_count)
                running[i] = &schedule->threads[started++];
        }
    }
    free((void *)running);
}

struct trace interleave_threads(const struct trace *trace, uint64_t seed)
{
    struct trace with_a_thread = *trace, *logged = &with_a_thread;
    logged->thread_count = vram_max(logged->thread_count, 1);
    struct schedule schedule = {
        .logged = logged,
        .result = *logged,
        .threads = allocate_zeroed(logged->thread_count, sizeof *schedule.threads),
        .following = allocate_zeroed(logged->call_count, sizeof *schedule.following),
        .slots = allocate_zeroed(logged->call_count, sizeof *schedule.slots),
        .free_slots = allocate_zeroed(logged->call_count, sizeof *schedule.free_slots),
        .random = {0, (unsigned short)seed, (unsigned short)(seed * 40503)},
    };
    schedule.result.calls = allocate_zeroed(logged->call_count, sizeof *logged->calls);
    schedule.result.call_count = schedule.result.slot_count = schedule.result.needed_bytes = 0;
    scan_threads(&schedule);
    replay_all(&schedule, (size_t)1 << 2 * (seed / 2 % BURST_LENGTHS), seed % 2 == 0);
    free(schedule.threads);
    free(schedule.following);
    free(schedule.slots);
    free(schedule.free_slots);
    return schedule.result;
}
