/* The baseline usage of one source: its minimum live bytes in each window of a run, and whether that rises steadily. */
#pragma once

#include "analysis/trends.h"

enum { MAX_WINDOWS = 64 };

/* Zero-initialize. Windows from `count` on have `latest_bytes`, so a source that does not change costs nothing. */
struct series {
    uint64_t *minima;
    size_t count;
    uint64_t latest_bytes;
    uint64_t increase_count; /* on a mark's clock: the ticks at which it rose */
};

void series_extend(struct series *series, size_t window); /* stores the minima up to `window` */

/* The usage becomes `bytes` in `window`. `starts_window` excludes the previous value from that window's minimum. */
static inline void series_update(struct series *series, size_t window, bool starts_window, uint64_t bytes)
{
    if (series->count <= window)
        series_extend(series, window);
    if (starts_window || bytes < series->minima[window])
        series->minima[window] = bytes;
    series->latest_bytes = bytes;
}

void series_merge_pairs(struct series *series);
void series_expand(const struct series *series, uint64_t *minima, size_t window_count);

struct trend {
    enum growth_status status; /* GROWTH_UNKNOWN: it rises, but too briefly, too rarely or ever more slowly */
    size_t first_window;       /* the last before the increase */
    uint64_t bytes;            /* the increase since then */
    double bytes_per_window;
    uint64_t initial_bytes;
    bool has_levelled_off;
    bool is_slowing;
    bool is_regular;    /* its increases are evenly spaced, and it never fell */
    bool is_conclusive; /* steady, with so little noise that it needs no other evidence */
};

/* From a maximum to any later minimum, among the windows from `start` on. */
uint64_t find_largest_decrease(const uint64_t *minima, size_t start, size_t count);

/* A steady increase must cover `min_span` windows. */
struct trend find_trend(const uint64_t *minima, size_t window_count, size_t min_span);
