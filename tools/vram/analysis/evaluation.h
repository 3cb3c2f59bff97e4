/* The growth detector's two stages on one clock: which sources rise, and which owners that is attributed to. */
#pragma once

#include "analysis/tracker.h"

/* The evaluated part of one clock. */
struct window_range {
    size_t clock_index;
    const struct clock *clock;
    size_t first, count;
};

/* Per source. */
struct evaluation {
    struct trend trend;
    double explained_rate;    /* by its descendants, in bytes per window */
    double own_rate;          /* what they leave unexplained; not 0 if it is a contributor */
    struct stack_usage usage; /* the weighted majority among its retained blocks */
    uint64_t retained_bytes, retained_blocks;
};

/* Returns a pointer into `buffer`, which has MAX_WINDOWS elements. */
const uint64_t *get_minima(const struct source *source, struct window_range range, uint64_t *buffer);

/* Sets `trend` in the evaluation of each source, and returns the most severe status. */
enum growth_status evaluate_sources(const struct sources *sources, struct window_range range,
                                    struct evaluation *evaluations);

/* Sets the contributors of `growth` from the trends that have its status. Returns the fastest one's first window. */
size_t find_contributors(struct growth *growth, const struct tracker *tracker, struct window_range range,
                         struct evaluation *evaluations);
