#include "replay/search.h"

#include "cli/format.h"
#include "cli/progress.h"

enum {
    STEPS_IN_MIN_LIMIT = 1024, /* limits are whole steps: fine enough to lose nothing, and round enough to type */
    FIRST_MARGIN_STEPS = 16,
    STRIDES_IN_LIMIT = 32,
    COARSER_UPWARDS = 16,
    CALLS_PER_DRIVER_CALL = 50, /* about what mapping a region costs */
    CALLS_PER_START = 1000,
};

struct trials {
    struct search *search;
    uint64_t replayed_call_count;
    size_t last_failed_index; /* the trace that failed last, which is the likeliest to fail again */
    bool has_error;
};

static bool fits_trace(struct trials *trials, const struct trace *trace, uint64_t limit_bytes)
{
    struct setup setup = apply_limit(make_setup(trace->device, trials->search->arguments), trace->device, limit_bytes);
    setup.virtual_memory = trials->search->virtual_memory ? "on" : setup.virtual_memory;
    struct replay_result result;
    trials->has_error |= !replay_trace(trace, &setup, STOP_AT_FAILURE, &result);
    const vram_stats *stats = &result.stats;
    trials->replayed_call_count +=
        CALLS_PER_START + stats->allocations + stats->frees + CALLS_PER_DRIVER_CALL * stats->driver_allocations;
    trials->search->replays++;
    progress_show("Searching", trials->replayed_call_count, trials->search->call_budget);
    return !trials->has_error && !stats->failures;
}

static bool fits_all_traces(struct trials *trials, uint64_t limit_bytes)
{
    const struct search *search = trials->search;
    for (size_t i = 0; i < search->trace_count; i++) {
        if (trials->has_error || !fits_trace(trials, &search->traces[trials->last_failed_index], limit_bytes))
            return false;
        trials->last_failed_index = (trials->last_failed_index + 1) % search->trace_count;
    }
    return true;
}

/* Tries the limits halfway between those tried so far, from the lowest up. Out of budget, only the one next to the
 * best.
 */
static uint64_t refine(struct trials *trials, uint64_t min_bytes, uint64_t best_bytes, uint64_t stride_bytes)
{
    for (uint64_t limit = min_bytes + stride_bytes; limit < best_bytes; limit += 2 * stride_bytes) {
        bool affordable = trials->replayed_call_count < trials->search->call_budget;
        if ((affordable || limit + stride_bytes == best_bytes) && fits_all_traces(trials, limit))
            return limit;
    }
    return best_bytes;
}

static uint64_t get_step_bytes(uint64_t min_bytes)
{
    uint64_t step_bytes = VRAM_KIB;
    while (step_bytes < VRAM_MIB && 2 * step_bytes * STEPS_IN_MIN_LIMIT <= min_bytes)
        step_bytes *= 2;
    return step_bytes;
}

enum exit_status search_for_smallest(struct search *search)
{
    if (search->min_bytes > MAX_SIMULATED_BYTES)
        return STATUS_FAILED;
    struct trials trials = {.search = search};
    uint64_t step_bytes = get_step_bytes(search->min_bytes);
    uint64_t min_bytes = vram_round_up(vram_max(search->min_bytes, 1), step_bytes);

    uint64_t guard_bytes = 0;
    while (!fits_all_traces(&trials, min_bytes + guard_bytes)) {
        guard_bytes = guard_bytes ? 2 * guard_bytes : FIRST_MARGIN_STEPS * step_bytes;
        if (trials.has_error || min_bytes + guard_bytes > MAX_SIMULATED_BYTES)
            return trials.has_error ? STATUS_ERROR : STATUS_FAILED;
    }
    search->limit_bytes = min_bytes + guard_bytes;
    for (uint64_t stride_bytes = guard_bytes / 2; stride_bytes >= step_bytes; stride_bytes /= 2)
        search->limit_bytes = refine(&trials, min_bytes, search->limit_bytes, stride_bytes);
    return trials.has_error ? STATUS_ERROR : STATUS_OK;
}

enum exit_status search_upwards(struct search *search)
{
    struct trials trials = {.search = search};
    uint64_t step_bytes = get_step_bytes(vram_min(search->min_bytes, MAX_SIMULATED_BYTES) * COARSER_UPWARDS);
    for (uint64_t limit = vram_max(search->min_bytes, 1); limit <= MAX_SIMULATED_BYTES;
         limit += limit / STRIDES_IN_LIMIT) {
        search->limit_bytes = limit = vram_round_up(limit, step_bytes);
        if (fits_all_traces(&trials, limit) || trials.has_error)
            return trials.has_error ? STATUS_ERROR : STATUS_OK;
    }
    return STATUS_FAILED;
}
