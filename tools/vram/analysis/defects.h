/* What logs lack, and which results that makes unreliable. A part of analysis.h. */
#pragma once

#include "event.h"

/* A set of them is an unsigned. */
enum defect {
    DEFECT_LOST_LINES = 1 << 0,      /* damaged, missing or another process's: figures may be off either way */
    DEFECT_UNREAD_FILE = 1 << 1,     /* it could be a log */
    DEFECT_GAP = 1 << 2,             /* tracing was off for a while */
    DEFECT_UNLISTED_BLOCKS = 1 << 3, /* there were blocks before the log, and it does not list them */
    DEFECT_NO_START = 1 << 4,        /* it starts in mid-run */
    DEFECT_ROTATED_START = 1 << 5,   /* likewise, but with the peak and the count of failures until then */
    DEFECT_UNTRACED_END = 1 << 6,    /* tracing was off at the end */
    DEFECT_RUNNING = 1 << 7,
    DEFECT_TRUNCATED = 1 << 8, /* the run did not end cleanly, or its log was cut */
    DEFECT_MISSING_RANKS = 1 << 9,
    DEFECT_MIXED_JOBS = 1 << 10,
    DEFECT_LOST_TAGS = 1 << 11, /* so --tag may leave out blocks that have the tag */
};

enum {
    DEFECT_COUNT = 12,
    DEFECTS_MISSING_END = DEFECT_RUNNING | DEFECT_TRUNCATED,
    DEFECTS_HIDING_ALL = DEFECT_LOST_LINES | DEFECT_UNREAD_FILE | DEFECT_UNTRACED_END | DEFECT_LOST_TAGS,
    DEFECTS_HIDING_EVENTS = DEFECTS_HIDING_ALL | DEFECT_GAP | DEFECT_UNLISTED_BLOCKS | DEFECT_NO_START,
    DEFECTS_HIDING_LEAKS = DEFECTS_HIDING_ALL | DEFECT_UNLISTED_BLOCKS | DEFECT_RUNNING,
    DEFECTS_HIDING_GROWTH = DEFECTS_HIDING_ALL | DEFECT_GAP,
};

/* The log's own Live counters, set against the sum of its events. */
struct cross_check {
    uint64_t logged_peak_bytes; /* UNKNOWN if it has none */
    uint64_t agreed_peak_bytes; /* the most that both allow at once, which is sure even if a line is wrong */
    uint64_t line;              /* where they first differ; 0 if they never do */
    uint64_t logged_bytes;      /* there */
    uint64_t counted_bytes;
};

struct device_analysis;

void cross_check_event(struct cross_check *check, const struct event *event, uint64_t counted_bytes);

unsigned get_process_defects(const struct process *process, bool has_earlier_peak);
unsigned get_event_defects(const struct device_analysis *device); /* those that only its own events show */
