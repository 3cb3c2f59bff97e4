#include "analysis/series.h"

#include "base/compiler.h"
#include "util/memory.h"

enum {
    START_UP_DIVISOR = 16, /* this fraction of a run is ignored */
    NOISE_FACTOR = 4,      /* a steady increase exceeds the largest decrease this many times */
    CONCLUSIVE_NOISE_FACTOR = 16,
    MIN_INCREASES = 8,         /* for steady growth */
    MIN_REGULAR_INCREASES = 4, /* the same, at regular intervals */
    MIN_SUSPECT_INCREASES = 3, /* for an unknown result */
    MIN_MERGED_WINDOWS = 8,
};

void series_extend(struct series *series, size_t window)
{
    while (series->count <= window)
        APPEND(series->minima, series->count, series->latest_bytes);
}

void series_merge_pairs(struct series *series)
{
    for (size_t i = 0; i < series->count; i += 2)
        series->minima[i / 2] =
            vram_min(series->minima[i], i + 1 < series->count ? series->minima[i + 1] : series->latest_bytes);
    series->count = (series->count + 1) / 2;
}

void series_expand(const struct series *series, uint64_t *minima, size_t window_count)
{
    for (size_t i = 0; i < window_count; i++)
        minima[i] = i < series->count ? series->minima[i] : series->latest_bytes;
}

/* The increases that were never reversed. */
struct increases {
    uint64_t retained[MAX_WINDOWS]; /* the minimum from each window to the end */
    size_t count;
    size_t first, last; /* window indices */
    size_t min_interval, max_interval;
};

static void find_increases(struct increases *increases, const uint64_t *minima, size_t start, size_t count)
{
    *increases = (struct increases){.min_interval = SIZE_MAX};
    increases->retained[count - 1] = minima[count - 1];
    for (size_t i = count - 1; i > start; i--) {
        increases->retained[i - 1] = vram_min(minima[i - 1], increases->retained[i]);
        if (increases->retained[i - 1] == increases->retained[i])
            continue;
        if (increases->count++) {
            increases->min_interval = vram_min(increases->min_interval, increases->first - i);
            increases->max_interval = vram_max(increases->max_interval, increases->first - i);
        } else {
            increases->last = i;
        }
        increases->first = i;
    }
}

uint64_t find_largest_decrease(const uint64_t *minima, size_t start, size_t count)
{
    uint64_t highest = 0, largest = 0;
    for (size_t i = start; i < count; i++) {
        highest = vram_max(highest, minima[i]);
        largest = vram_max(largest, highest - minima[i]);
    }
    return largest;
}

/* Evaluates the windows from `start` on. `noise_bytes` is the largest decrease. */
static struct trend evaluate_span(const uint64_t *minima, size_t start, size_t count, size_t min_span,
                                  uint64_t noise_bytes)
{
    struct increases increases;
    find_increases(&increases, minima, start, count);
    if (increases.count < MIN_SUSPECT_INCREASES)
        return (struct trend){.status = GROWTH_NONE};
    const uint64_t *retained = increases.retained;
    size_t end = count - 1, onset = increases.first - 1, span = end - onset;
    size_t active_span = increases.last - increases.first;
    struct trend trend = {.first_window = onset,
                          .initial_bytes = retained[onset],
                          .bytes = retained[end] - retained[onset],
                          .bytes_per_window =
                              (double)(retained[end] - retained[increases.first]) / (double)active_span};

    if (trend.bytes / NOISE_FACTOR < noise_bytes)
        return trend;

    /* The plateau is the end of the run that adds nothing beyond noise, less what the rate itself explains. */
    size_t plateau = 0, mean_interval = (active_span + increases.count - 2) / (increases.count - 1);
    while (retained[end] - retained[end - plateau - 1] <= noise_bytes)
        plateau++;
    plateau = vram_saturating_sub(plateau, (size_t)(2.0 * (double)span * (double)noise_bytes / (double)trend.bytes));
    trend.has_levelled_off = plateau >= vram_max(count / 10, vram_min(4 * mean_interval, 3 * increases.max_interval));
    if (trend.has_levelled_off)
        return trend;

    uint64_t late_bytes = retained[end] - retained[end - (span + 1) / 2];
    trend.is_slowing = late_bytes < (trend.bytes - late_bytes) / 2 || plateau > 2 * increases.max_interval;
    trend.is_regular = increases.count >= MIN_REGULAR_INCREASES && !noise_bytes &&
                       increases.max_interval <= increases.min_interval + 1 + increases.min_interval / 4 &&
                       end - increases.last <= increases.max_interval;
    /* The last misses of a cache are irregular, and add less than earlier ones and little to what it holds. */
    trend.is_slowing |= !trend.is_regular && late_bytes < trend.bytes - late_bytes && late_bytes < retained[end] / 4;
    bool is_steady = (increases.count >= MIN_INCREASES || trend.is_regular) && span >= min_span && !trend.is_slowing;
    trend.is_conclusive = is_steady && trend.bytes / CONCLUSIVE_NOISE_FACTOR >= noise_bytes &&
                          (increases.count >= MIN_INCREASES || increases.count >= end);
    trend.status = is_steady ? GROWTH_STEADY : GROWTH_UNKNOWN;
    return trend;
}

/* The second half is evaluated alone too, because a long set-up makes a leak after it look like a slowing increase. */
static struct trend evaluate_windows(const uint64_t *minima, size_t count, size_t min_span, uint64_t noise_bytes)
{
    struct trend trend = evaluate_span(minima, count / START_UP_DIVISOR, count, min_span, noise_bytes);
    if (trend.status == GROWTH_STEADY || count / 2 < MIN_INCREASES)
        return trend;
    struct trend late = evaluate_span(minima, count / 2, count, min_span, noise_bytes);
    if (late.status == GROWTH_STEADY && !late.is_regular && late.bytes < trend.bytes / 2) {
        late.status = GROWTH_UNKNOWN; /* possibly the last misses of a cache */
        late.is_conclusive = false;
    }
    return late.status > trend.status ? late : trend;
}

/* A window shorter than the program's own cycle misses its minimum, so longer ones are tried while noise dominates. */
struct trend find_trend(const uint64_t *minima, size_t window_count, size_t min_span)
{
    uint64_t noise_bytes = find_largest_decrease(minima, window_count / 4, window_count);
    struct trend trend = evaluate_windows(minima, window_count, min_span, noise_bytes);
    uint64_t bytes = trend.bytes;
    for (size_t factor = 2; trend.status != GROWTH_STEADY && bytes / NOISE_FACTOR < noise_bytes; factor++) {
        uint64_t merged[MAX_WINDOWS];
        size_t count = window_count / factor, offset = window_count % factor;
        if (count < MIN_MERGED_WINDOWS)
            break;
        for (size_t i = 0; i < count * factor; i++)
            merged[i / factor] = i % factor ? vram_min(merged[i / factor], minima[offset + i]) : minima[offset + i];
        noise_bytes = find_largest_decrease(merged, count / 4, count);
        min_span = vram_max(count / 2, MIN_MERGED_WINDOWS - 1);
        struct trend coarse = evaluate_windows(merged, count, min_span, noise_bytes);
        bytes = coarse.bytes;
        if (coarse.status == GROWTH_STEADY)
            trend = (struct trend){.status = GROWTH_STEADY,
                                   .first_window = offset + coarse.first_window * factor,
                                   .bytes = coarse.bytes,
                                   .bytes_per_window = coarse.bytes_per_window / (double)factor};
    }
    return trend;
}
