/* Which run a line of a line log belongs to: headers, rotation, gaps in tracing, dumps and trailers. */
#pragma once

#include "readers/log/frames.h"
#include "readers/log/record.h"
#include "util/table.h"

struct log_run {
    struct process *process;
    uint64_t id;
    uint64_t part;
    uint64_t first_line;
    uint64_t level;      /* in force, or 0 if unknown */
    uint64_t level_line; /* where the level was last set */
    int64_t live_blocks;
    bool buffered;
    bool is_aggregated; /* this file lists aggregates in place of blocks */
    bool is_dump;
    bool by_preload;        /* since the latest header */
    bool names_driver_kind; /* each block that bypassed the pool has a Kind, as in every log with a LaunchId */
    bool has_execed;
    bool follows_part; /* the part before this one was read, so its peak is known */
    bool has_events;
    bool is_tracing_off; /* the level is 0 */
    bool needs_list;     /* nothing is known to be live, so the next list is emitted */
    bool repeats_list;   /* the list that comes next only repeats what the rotated file gave */
    UT_hash_handle hh;
};

/* The runs of one rank in one file. */
struct run_tracker {
    struct input *input;
    int rank;
    struct log_run *run;
    struct log_run headless;            /* lines before any header: CNTK's, or libvram's truncated at the start */
    struct frame_cache frames;          /* of the current run */
    uint64_t lines;                     /* of the log since the header, which its trailer counts too */
    uint64_t unknown_lines;             /* perhaps of a newer libvram */
    uint64_t malformed_count_at_header; /* that header */
    bool in_dump;                       /* of a process whose log is read, so its list is skipped */
};

/* The current run. It starts a headless one if there is none. */
struct log_run *get_current_run(struct run_tracker *tracker, uint64_t line);

void count_record(struct run_tracker *tracker, enum record_kind kind); /* for the check against the trailer */
void begin_run(struct run_tracker *tracker, const struct record *header, uint64_t line);
void change_level(struct run_tracker *tracker, const struct record *record, uint64_t line);
void end_run(struct run_tracker *tracker, const struct record *record, uint64_t line);

/* Whatever follows belongs to another run. */
void leave_run(struct run_tracker *tracker);
void finish_runs(struct run_tracker *tracker);
bool has_read_part(const struct session *session, uint64_t run_id, uint64_t part); /* or a later one */
void free_runs(struct session *session);
