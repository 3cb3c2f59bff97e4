#include "analysis/growth.h"

#include "analysis/evaluation.h"

enum {
    MIN_ALLOCATIONS = 16,
    MIN_OLD_BLOCKS = 3,
    MIN_RARE_BLOCKS = 2,
    MAX_RARE_BLOCKS = 4,
    MIN_RECORD_STREAK = 3,      /* after the last mark */
    MIN_LATE_RECORD_STREAK = 5, /* in the last sixteenth of a run */
    MIN_IDLE_US = 250000,
    MIN_SNAPSHOT_US = 100000, /* a shorter history may be one forward pass, which keeps its activations */
    MIN_RUNNING_US = 1000000,
};

static void evaluate_range(struct growth *growth, const struct tracker *tracker, struct window_range range)
{
    const struct sources *sources = &tracker->sources;
    struct evaluation *evaluations = allocate_zeroed(sources->count + 1, sizeof *evaluations);

    growth->status = evaluate_sources(sources, range, evaluations);
    growth->reason = GROWTH_INCONCLUSIVE;
    growth->is_per_step = range.clock_index != ALLOCATION_CLOCK;
    size_t first_window = growth->status == GROWTH_NONE ? 0 : find_contributors(growth, tracker, range, evaluations);
    free(evaluations);

    uint64_t buffer[MAX_WINDOWS] = {0};
    const uint64_t *totals = sources->count ? get_minima(sources->all[0], range, buffer) : buffer;
    growth->from = range.clock->window_starts[range.first + first_window];
    growth->to = range.clock->window_starts[range.first + range.count - 1];
    growth->from_bytes = totals[first_window];
    growth->to_bytes = totals[range.count - 1];
    growth->tick_count = (uint64_t)(range.count - 1 - first_window) << range.clock->shift;
}

static void set_unknown(struct growth *growth, enum growth_reason reason)
{
    growth->status = GROWTH_UNKNOWN;
    growth->reason = reason;
}

/* A program whose loop allocates nothing has only its set-up on the allocation clock. */
static void exclude_set_up(struct growth *growth, const struct tracker *tracker)
{
    const struct device_analysis *device = &tracker->device;
    uint64_t duration_us = device->timed ? growth->to.time_us - growth->from.time_us : 0;
    uint64_t idle_us = device->timed ? device->end.when.time_us - growth->to.time_us : 0;
    bool is_partly_freed = device->frees > device->allocations / 4;
    bool is_starting = device->process->running && !device->failure_count && duration_us < MIN_RUNNING_US;
    bool is_snapshot = device->process->format == FORMAT_PYTORCH;
    if (is_snapshot && device->timed && duration_us < MIN_SNAPSHOT_US)
        set_unknown(growth, GROWTH_TOO_SHORT);
    else if (is_snapshot && device->end.live_bytes < growth->from_bytes + growth->bytes / 2)
        set_unknown(growth, GROWTH_FREED_BEFORE_SNAPSHOT);
    else if (idle_us > MIN_IDLE_US && idle_us / 4 > duration_us)
        growth->status = GROWTH_NONE;
    else if (!tracker->has_free_before_allocation && (is_partly_freed || is_starting))
        set_unknown(growth, GROWTH_MAY_BE_SET_UP);
}

/* The last window is left out, because it has the frees at exit. */
static void evaluate_allocations(struct growth *growth, const struct tracker *tracker, uint64_t start_event)
{
    const struct clock *clock = tracker->steps.clock_count ? tracker->steps.clocks : &(struct clock){0};
    struct window_range range = {ALLOCATION_CLOCK, clock, 0, saturating_subtract(clock->window_count, 1)};
    for (; range.count && clock->window_starts[range.first].event < start_event; range.count--)
        range.first++;
    if (range.count + 1 < MIN_ALLOCATIONS) {
        bool is_only_set_up = clock->tick_count && !tracker->has_free_before_allocation &&
                              !tracker->device.end.live_bytes && tracker->device.process->complete;
        growth->status = is_only_set_up ? GROWTH_NONE : GROWTH_UNKNOWN;
        growth->reason = GROWTH_TOO_SHORT;
        return;
    }

    evaluate_range(growth, tracker, range);
    if (growth->status != GROWTH_NONE)
        exclude_set_up(growth, tracker);
}

/* Whether a source's last `min_length` allocations or more, all after `event`, each raised its peak. */
static bool has_record_streak(const struct source *source, uint64_t event, uint64_t min_length)
{
    return source->level >= SOURCE_STACK && source->record_streak >= min_length && source->streak_start_event > event;
}

static bool rises_after_last_mark(const struct sources *sources, const struct clock *clock)
{
    for (size_t i = 0; i < sources->count; i++)
        if (has_record_streak(sources->all[i], clock->latest.event, MIN_RECORD_STREAK))
            return true;
    return false;
}

static void set_rising_at_end(struct growth *growth, const struct sources *sources, uint64_t event)
{
    set_unknown(growth, GROWTH_AT_END);
    uint64_t max_bytes = 0;
    for (size_t i = 0; i < sources->count; i++) {
        const struct source *source = sources->all[i];
        if (has_record_streak(source, event, MIN_RECORD_STREAK) && source->latest.owner &&
            source->peak_bytes > max_bytes) {
            growth->late_owner = source->latest.owner;
            max_bytes = source->peak_bytes;
        }
    }
}

static uint64_t get_last_sixteenth_event(const struct growth *growth)
{
    return growth->to.event - (growth->to.event - growth->from.event) / 16;
}

/* Too late for the windows to show. Other calls must lie between the allocations, as in a loop. One size that is then
 * freed is more likely a last, larger batch. */
static bool rises_at_end(const struct sources *sources, const struct growth *growth)
{
    uint64_t event = get_last_sixteenth_event(growth);
    for (size_t i = 0; i < sources->count; i++) {
        const struct source *source = sources->all[i];
        if (has_record_streak(source, event, MIN_LATE_RECORD_STREAK) &&
            source->streak_end_event - source->streak_start_event >= 2 * (source->record_streak - 1) &&
            (source->level == SOURCE_STACK || source->live_bytes == source->peak_bytes))
            return true;
    }
    return false;
}

/* A call stack's blocks that were allocated after start-up, and have outlived every block that it freed. */
struct old_blocks {
    uint64_t count, first_event, last_event;
};

static void count_if_old(struct old_blocks *by_source, const struct lifetime *lifetime, const struct growth *growth)
{
    struct old_blocks *old = &by_source[lifetime->block_counter->index];
    uint64_t event = lifetime->start_event;
    if (event < growth->from.event + (growth->to.event - growth->from.event) / 16 ||
        event >= saturating_subtract(growth->to.event, lifetime->block_counter->max_lifetime_events))
        return;
    old->first_event = old->count++ ? vram_min(old->first_event, event) : event;
    old->last_event = vram_max(old->last_event, event);
}

/* Whether the next old block is not overdue by more than `tolerance` of their mean interval. The latest point at which
 * a block can be known to be old is one `lifetime` before the end. */
static bool is_accumulating(const struct old_blocks *old, uint64_t lifetime, const struct growth *growth,
                            double tolerance)
{
    double interval = (double)(old->last_event - old->first_event) / (double)(old->count - 1);
    return (double)(growth->to.event - lifetime - old->last_event) <= (1 + tolerance) * interval;
}

/* Two kinds of leak do not show in a baseline: one among long-lived blocks of the same call stack, which make it noisy,
 * and one of only a few blocks. Both leave old blocks at intervals up to the end. A site that also frees may be a
 * wrapper, whose few old blocks are unrelated. */
static void evaluate_old_blocks(struct growth *growth, const struct tracker *tracker)
{
    const struct sources *sources = &tracker->sources;
    struct old_blocks *by_source = allocate_zeroed(sources->count, sizeof *by_source);
    for (size_t i = 0; i < sources->recent_free_count; i++)
        count_if_old(by_source, &sources->recent_frees[i], growth);
    for (size_t i = 0; i < tracker->blocks.live.slot_count; i++) {
        const struct block_entry *entry = tracker->blocks.live.slots[i].value;
        if (entry && entry->block.source)
            count_if_old(by_source,
                         &(struct lifetime){entry->block.source->block_counter, entry->block.allocation_event, 0},
                         growth);
    }
    for (size_t i = 0; growth->reason != GROWTH_OLD_BLOCKS && i < sources->count; i++) {
        const struct old_blocks *old = &by_source[i];
        const struct source *source = sources->all[i];
        uint64_t lifetime = source->max_lifetime_events, span = old->last_event - old->first_event;
        if (lifetime > (growth->to.event - growth->from.event) / 32) {
            if (old->count >= MIN_OLD_BLOCKS && span > lifetime / 4 && is_accumulating(old, lifetime, growth, 2))
                set_unknown(growth, GROWTH_OLD_BLOCKS);
        } else if (old->count >= MIN_RARE_BLOCKS && old->count <= MAX_RARE_BLOCKS &&
                   (source->key.frames || !lifetime) && is_accumulating(old, lifetime, growth, 0.25)) {
            set_unknown(growth, GROWTH_RARE_BLOCKS);
        }
    }
    free(by_source);
}

/* Steps that end early are no evidence for the rest of the run. */
static void evaluate_after_steps(struct growth *growth, const struct growth *initial, const struct tracker *tracker,
                                 const struct clock *clock)
{
    uint64_t last_event = tracker->steps.clocks[ALLOCATION_CLOCK].latest.event;
    uint64_t step_events = (clock->latest.event - clock->window_starts->event) / growth->steps;
    if (saturating_subtract(last_event, clock->latest.event) <= 2 * step_events)
        return;
    struct growth unmarked = *initial;
    evaluate_allocations(&unmarked, tracker, clock->window_starts->event);
    if (unmarked.status == GROWTH_STEADY) {
        free(growth->contributors);
        *growth = unmarked;
        return;
    }
    free(unmarked.contributors);
    if (growth->status == GROWTH_NONE && rises_after_last_mark(&tracker->sources, clock))
        set_rising_at_end(growth, &tracker->sources, clock->latest.event);
}

/* A pinned cache has a segment for each block, so a leak would keep adding segments while the process allocates.
 * A single late segment is normal, as the number of copies in flight varies. */
bool can_cache_hide_leak(const struct tracker *tracker)
{
    if (tracker->device.kind != DEVICE_PINNED)
        return tracker->segment_count;
    if (tracker->segment_count < MIN_ALLOCATIONS && tracker->device.allocated_bytes < VRAM_MIB)
        return false; /* each new kind of scalar that is copied to the host adds a tiny one */
    uint64_t idle_us = saturating_subtract(tracker->device.process->latest_allocation_us, tracker->previous_segment_us);
    return tracker->segment_count >= MIN_STEPS && idle_us <= tracker->previous_segment_us - tracker->first_segment_us;
}

struct growth detect_growth(const struct tracker *tracker)
{
    const struct analysis_options *options = tracker->options;
    size_t index = steps_select_clock(&tracker->steps, options);
    const struct clock *clock = index == ALLOCATION_CLOCK ? &(struct clock){0} : &tracker->steps.clocks[index];
    const struct growth initial = {
        .mark = clock->name,
        .steps = saturating_subtract(clock->tick_count, 1),
        .net_bytes = (int64_t)(clock->latest_bytes - clock->first_bytes),
        .rising_steps = clock->rising_steps,
    };
    struct growth growth = initial;
    if (growth.steps >= MIN_STEPS) {
        evaluate_range(&growth, tracker, (struct window_range){index, clock, 0, clock->window_count});
        if (growth.status != GROWTH_STEADY && !options->step_mark)
            evaluate_after_steps(&growth, &initial, tracker, clock);
    } else if (options->step_mark || (options->warmup_steps && index != ALLOCATION_CLOCK)) {
        set_unknown(&growth, GROWTH_TOO_SHORT);
    } else {
        evaluate_allocations(&growth, tracker, 0);
        if (growth.status != GROWTH_STEADY && growth.steps && rises_after_last_mark(&tracker->sources, clock))
            set_rising_at_end(&growth, &tracker->sources, clock->latest.event);
        else if (growth.status == GROWTH_NONE && growth.net_bytes > 0 && growth.rising_steps == growth.steps)
            set_unknown(&growth, GROWTH_TOO_SHORT);
    }
    if (growth.status == GROWTH_NONE && growth.tick_count && !options->step_mark &&
        rises_at_end(&tracker->sources, &growth))
        set_rising_at_end(&growth, &tracker->sources, get_last_sixteenth_event(&growth));
    if (growth.status == GROWTH_NONE && growth.tick_count)
        evaluate_old_blocks(&growth, tracker);
    if (growth.status != GROWTH_STEADY && can_cache_hide_leak(tracker))
        set_unknown(&growth, GROWTH_FRAMEWORK_CACHE);
    else if (tracker->segment_count && tracker->segment_count >= tracker->device.allocations)
        growth.status = GROWTH_NONE;
    if (growth.status == GROWTH_NONE || (growth.status == GROWTH_UNKNOWN && growth.reason != GROWTH_INCONCLUSIVE)) {
        growth.contributor_count = growth.bytes = 0;
        growth.bytes_per_tick = 0;
    }
    return growth;
}
