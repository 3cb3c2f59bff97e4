/* Looks for limits by replaying under them. A limit that works can lie below one that fails, since it changes where
 * blocks go. Each search is STATUS_FAILED if no limit works, and STATUS_ERROR after printing what is wrong. */
#pragma once

#include "replay/replayer.h"

struct search {
    const struct trace *traces; /* the limit must work for each of them */
    size_t trace_count;
    const struct arguments *arguments;
    bool virtual_memory;  /* turns it on, whatever the log and the flags say */
    uint64_t min_bytes;   /* no smaller limit is tried */
    uint64_t call_budget; /* once this many calls have been replayed, it only bisects */

    uint64_t limit_bytes; /* has been replayed to the end */
    uint64_t replays;
};

enum exit_status search_for_smallest(struct search *search);

/* The first that works, in steps of about 3% from `min_bytes`. */
enum exit_status search_upwards(struct search *search);
