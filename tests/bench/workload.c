#include "workload.h"

#include "base/compiler.h"
#include "support/support.h"
#include "util/memory.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct recorded_slot {
    size_t bytes; /* 0 while it is spare */
    size_t next_spare;
};

static void add_step(struct workload *workload, bool is_free, size_t slot, size_t bytes)
{
    if (slot >> STEP_SLOT_BITS || bytes >> STEP_BYTES_BITS) {
        fprintf(stderr, "A workload is limited to 2^%d live blocks, each under 2^%d bytes.\n", STEP_SLOT_BITS,
                STEP_BYTES_BITS);
        exit(2);
    }
    APPEND(workload->steps, workload->count, ((struct step){.is_free = is_free, .slot = slot, .bytes = bytes}));
}

size_t record_allocation(struct recorder *recorder, size_t bytes)
{
    struct workload *workload = &recorder->workload;
    if (!recorder->first_spare) {
        APPEND(recorder->slots, workload->slot_count, (struct recorded_slot){0});
        recorder->first_spare = workload->slot_count;
    }
    size_t slot = recorder->first_spare - 1;
    recorder->first_spare = recorder->slots[slot].next_spare;
    recorder->slots[slot].bytes = bytes;
    add_step(workload, false, slot, bytes);

    recorder->live_bytes += bytes;
    if (recorder->live_bytes > workload->peak_live_bytes)
        workload->peak_live_bytes = recorder->live_bytes;
    return slot;
}

void record_free(struct recorder *recorder, size_t slot)
{
    size_t bytes = recorder->slots[slot].bytes;
    add_step(&recorder->workload, true, slot, bytes);
    recorder->live_bytes -= bytes;
    recorder->slots[slot] = (struct recorded_slot){.next_spare = recorder->first_spare};
    recorder->first_spare = slot + 1;
}

struct workload finish_recording(struct recorder *recorder)
{
    recorder->workload.trace_count = recorder->workload.count;
    for (size_t slot = 0; slot < recorder->workload.slot_count; slot++)
        if (recorder->slots[slot].bytes)
            record_free(recorder, slot);
    free(recorder->slots);
    return recorder->workload;
}

size_t random_size(uint64_t *seed, size_t min_bytes, size_t max_bytes)
{
    double share = ldexp((double)(next_random(seed) >> 11), -53);
    return (size_t)((double)min_bytes * pow((double)max_bytes / (double)min_bytes, share));
}

struct workload one_block_workload(size_t bytes)
{
    enum { PAIRS = 512 };
    struct workload workload = {.slot_count = 1};
    for (int pair = 0; pair < PAIRS; pair++) {
        add_step(&workload, false, 0, bytes);
        add_step(&workload, true, 0, bytes);
    }
    return workload;
}

struct workload churn_workload(size_t live_blocks, size_t min_bytes, size_t max_bytes, uint64_t seed)
{
    enum { TOO_MANY_TO_PREDICT = 1 << 18, PAIRS_PER_BLOCK = 512 };
    assert(live_blocks > 0);
    struct workload workload = {.cycle_start = live_blocks, .slot_count = live_blocks};
    for (size_t slot = 0; slot < live_blocks; slot++)
        add_step(&workload, false, slot, random_size(&seed, min_bytes, max_bytes));

    /* A slot is first filled with the size that the cycle leaves in it, so that the cycle can repeat. */
    for (size_t pair = 0; pair < vram_min(TOO_MANY_TO_PREDICT, PAIRS_PER_BLOCK * live_blocks) + 3 * live_blocks;
         pair++) {
        size_t slot = next_random(&seed) % live_blocks, bytes = random_size(&seed, min_bytes, max_bytes);
        add_step(&workload, true, slot, 0);
        add_step(&workload, false, slot, bytes);
        workload.steps[slot].bytes = bytes;
    }

    size_t *held_bytes = allocate_zeroed(live_blocks, sizeof *held_bytes);
    for (struct step *step = workload.steps; step < workload.steps + workload.count; step++) {
        if (step->is_free)
            step->bytes = held_bytes[step->slot];
        held_bytes[step->slot] = step->bytes;
    }
    free(held_bytes);
    return workload;
}

struct workload handover_workload(size_t ring_blocks, size_t min_bytes, size_t max_bytes, bool frees)
{
    enum { LAPS = 256 };
    struct workload workload = {.slot_count = ring_blocks};
    uint64_t seed = 1;
    for (size_t block = 0; block < LAPS * ring_blocks; block++)
        add_step(&workload, frees, block % ring_blocks, random_size(&seed, min_bytes, max_bytes));
    return workload;
}

size_t smallest_limit_bytes(const struct workload *workload, bool (*works)(size_t limit_bytes, void *context),
                            void *context)
{
    enum { GRAIN_BYTES = 512 };
    size_t peak = (workload->peak_live_bytes + GRAIN_BYTES - 1) / GRAIN_BYTES;
    size_t fails = peak - 1, succeeds = peak + peak / 4;
    while (!works(succeeds * GRAIN_BYTES, context)) {
        if (succeeds > 4 * peak + 32 * MIB / GRAIN_BYTES)
            return 0;
        fails = succeeds;
        succeeds *= 2;
    }
    while (succeeds - fails > peak / 1000 + 1) {
        size_t middle = (fails + succeeds) / 2;
        if (works(middle * GRAIN_BYTES, context))
            succeeds = middle;
        else
            fails = middle;
    }
    return succeeds * GRAIN_BYTES;
}
