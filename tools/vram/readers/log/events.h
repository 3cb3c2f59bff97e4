/* The state of one stream of a line log, and the steps from any of its records to an event. */
#pragma once

#include "readers/log/cntk.h"
#include "readers/log/runs.h"

struct line_log {
    struct run_tracker runs;
    struct input *input;
    bool has_records;
    struct element_type type; /* the latest, which is mostly the next too */

    /* An Allocating line that has no result yet. In CNTK, other threads' frees may come first. */
    bool has_pending_request;
    struct event request;
    struct event *deferred_frees;
    size_t deferred_free_count;

    /* The latest allocation waits for a tag line, and the sample of untracked memory that may come between them too. */
    struct event delayed_events[2];
    size_t delayed_count;
    struct untracked_memory untracked;

    bool in_call_stack;
    size_t stack_prefix_length; /* of the line prefix before [CALL STACK], and so before each frame */
    const struct frame **frames;
    size_t depth;
};

void publish_event(struct line_log *log, const struct event *event);
void publish_delayed_events(struct line_log *log);

/* Without its header, libvram's log differs from CNTK's only by what it adds. */
void detect_writer(struct process *process, const struct record *record);

struct event convert_record(struct line_log *log, enum event_kind kind, const struct record *record, uint64_t line);

/* Sets the type, and the size if the record states none. */
void apply_type(struct line_log *log, struct event *event, const struct record *record);
