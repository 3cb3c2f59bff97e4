#include "analysis/evaluation.h"

enum {
    CONCLUSIVE_STEPS = 16,  /* growth over this many steps is steady, however late it starts */
    MIN_SUSPECT_BLOCKS = 8, /* an increase in the block count alone that gives an unknown result */
    MAX_CHANCE_GAIN = 4,    /* blocks that a varying count may gain by chance */
};

const uint64_t *get_minima(const struct source *source, struct window_range range, uint64_t *buffer)
{
    series_expand(range.clock_index < source->series_count ? &source->series[range.clock_index] : &(struct series){0},
                  buffer, range.first + range.count);
    return buffer + range.first;
}

static uint64_t find_minimum(const uint64_t *values, size_t count)
{
    uint64_t minimum = UINT64_MAX;
    for (size_t i = 0; i < count; i++)
        minimum = vram_min(minimum, values[i]);
    return minimum;
}

/* For a call stack whose block count is constant, so that it only replaces blocks. */
static enum growth_status confirm_replacement(const struct source *source, const struct trend *trend)
{
    if (source->level == SOURCE_STACK && trend->is_conclusive)
        return GROWTH_STEADY;
    bool is_suspect = source->level == SOURCE_STACK ? trend->initial_bytes && trend->bytes / 8 >= trend->initial_bytes
                                                    : source->level == SOURCE_SIZE && trend->is_conclusive;
    return is_suspect ? GROWTH_UNKNOWN : GROWTH_NONE;
}

/* A call stack that replaces its blocks, as a full cache does, can gain bytes of some sizes by chance. So an increase
 * needs the stack's block count to rise too, unless it is conclusive by itself. */
static enum growth_status confirm_trend(const struct source *source, const struct evaluation *evaluations,
                                        struct window_range range)
{
    const struct trend *trend = &evaluations[source->index].trend;
    const struct trend *count_trend = &evaluations[source->block_counter->index].trend;
    if (source->level <= SOURCE_BLOCK_COUNTER && trend->is_conclusive)
        return GROWTH_STEADY;
    if (source->level <= SOURCE_BLOCK_COUNTER)
        return source->level == SOURCE_BLOCK_COUNTER && trend->bytes >= MIN_SUSPECT_BLOCKS ? GROWTH_UNKNOWN
                                                                                           : GROWTH_NONE;
    if (count_trend->has_levelled_off && (!trend->is_conclusive || source->level == SOURCE_SIZE_CLASS))
        return GROWTH_NONE;

    uint64_t buffer[MAX_WINDOWS], max_count = 0;
    const uint64_t *counts = get_minima(source->block_counter, range, buffer) + trend->first_window;
    size_t window_count = range.count - trend->first_window, third = (window_count + 2) / 3;
    uint64_t gain =
        saturating_subtract(find_minimum(counts + window_count - third, third), find_minimum(counts, third));
    if (gain > 1) {
        bool is_within_noise = !trend->is_conclusive && gain <= MAX_CHANCE_GAIN &&
                               gain <= 2 * find_largest_decrease(counts, 0, window_count);
        bool is_slowing = count_trend->is_slowing && source->level != SOURCE_SIZE && !trend->is_regular;
        return is_slowing || is_within_noise ? GROWTH_UNKNOWN : trend->status;
    }
    for (size_t i = 0; i < window_count; i++)
        max_count = vram_max(max_count, counts[i]);
    if (max_count <= find_minimum(counts, window_count) + 2)
        return confirm_replacement(source, trend);
    return trend->is_conclusive ? GROWTH_STEADY : trend->status == GROWTH_STEADY ? GROWTH_UNKNOWN : GROWTH_NONE;
}

/* The bytes that a call stack, or without sites a size, released steadily over the whole of `range`. */
static uint64_t get_steady_decrease(const struct source *source, struct window_range range)
{
    if (source->level != (source->key.site ? SOURCE_STACK : SOURCE_SIZE))
        return 0;
    uint64_t buffer[MAX_WINDOWS], inverted[MAX_WINDOWS];
    const uint64_t *minima = get_minima(source, range, buffer);
    for (size_t i = 0; i < range.count; i++)
        inverted[i] = INT64_MAX - minima[i];
    struct trend trend = find_trend(inverted, range.count, range.count - range.count / 4 - 1);
    return trend.status == GROWTH_STEADY ? trend.bytes : 0;
}

/* Memory that only moves between call stacks is no leak. Beside a much larger decrease, either is possible. */
static void exclude_moved_memory(const struct sources *sources, struct window_range range,
                                 struct evaluation *evaluations)
{
    uint64_t decreases[MAX_WINDOWS] = {0}, buffer[MAX_WINDOWS]; /* by first window */
    bool has_decrease[MAX_WINDOWS] = {0};
    for (size_t i = 1; i < sources->count; i++) {
        struct trend *trend = &evaluations[i].trend;
        if (trend->status == GROWTH_NONE)
            continue;
        const struct source *stack = sources->all[sources->all[i]->block_counter->index + 1];
        const uint64_t *totals = get_minima(sources->all[0], range, buffer);
        size_t first = trend->first_window;
        uint64_t bytes = stack->key.site ? vram_max(trend->bytes, evaluations[stack->index].trend.bytes) : trend->bytes;
        if (totals[range.count - 1] >= totals[first] + bytes / 4)
            continue;
        struct window_range span = {range.clock_index, range.clock, range.first + first, range.count - first};
        for (size_t k = 0; !has_decrease[first] && k < sources->count; k++)
            decreases[first] += get_steady_decrease(sources->all[k], span);
        has_decrease[first] = true;
        uint64_t moved_bytes = decreases[first] - get_steady_decrease(stack, span);
        bool is_balanced = moved_bytes / 2 < bytes && find_largest_decrease(totals, first, range.count) <= bytes;
        if (moved_bytes > bytes - bytes / 4)
            trend->status = is_balanced || trend->status != GROWTH_STEADY ? GROWTH_NONE : GROWTH_UNKNOWN;
    }
}

/* A program may still allocate a little after it has freed a source's blocks all at once. */
static size_t count_windows_before_tear_down(const uint64_t *minima, size_t count)
{
    for (size_t i = count - count / 16; i < count; i++)
        if (minima[i] < minima[i - 1] / 8)
            return i;
    return count;
}

enum growth_status evaluate_sources(const struct sources *sources, struct window_range range,
                                    struct evaluation *evaluations)
{
    bool is_per_step = range.clock_index != ALLOCATION_CLOCK;
    size_t min_span = is_per_step ? vram_min(range.count / 4, CONCLUSIVE_STEPS >> range.clock->shift) : range.count / 4;
    for (size_t i = 0; i < sources->count; i++) {
        const struct source *source = sources->all[i];

        uint64_t buffer[MAX_WINDOWS];
        const uint64_t *minima = get_minima(source, range, buffer);
        struct trend *trend = &evaluations[i].trend;
        *trend = find_trend(minima, is_per_step ? range.count : count_windows_before_tear_down(minima, range.count),
                            min_span);
        if (trend->status != GROWTH_NONE)
            trend->status = confirm_trend(source, evaluations, range);
        /* Without marks, a total over all sites also rises through the phases of a program that has no loop. */
        if (!is_per_step && !source->key.site && source->level <= SOURCE_STACK)
            trend->status = source->level == SOURCE_STACK ? vram_min(trend->status, GROWTH_UNKNOWN) : GROWTH_NONE;
    }
    exclude_moved_memory(sources, range, evaluations);
    enum growth_status status = GROWTH_NONE;
    for (size_t i = 0; i < sources->count; i++)
        status = vram_max(status, evaluations[i].trend.status);
    return status;
}
