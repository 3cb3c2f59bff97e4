#include "readers/log/calls.h"

#include "readers/bounds.h"
#include "readers/intern.h"

#include <inttypes.h>

enum { MAX_DEFERRED_FREES = 256 };

void clear_pending_request(struct line_log *log)
{
    log->has_pending_request = log->in_call_stack = false;
    log->depth = 0;
    for (size_t i = 0; i < log->deferred_free_count; i++)
        publish_event(log, &log->deferred_frees[i]);
    log->deferred_free_count = 0;
}

static void add_call_stack(const struct line_log *log, struct event *event)
{
    if (log->depth) {
        event->stack = intern_stack(log->frames, log->depth);
        event->site_frame = find_cntk_site(log->frames, log->depth);
        event->site = event->site_frame ? event->site_frame->text : NULL;
    }
}

/* libvram always writes the result with the request, so there a line is lost. */
void fail_pending_request(struct line_log *log)
{
    if (!log->has_pending_request)
        return;
    struct event event = log->request;
    struct failure failure = make_failure(event.bytes > event.free_bytes ? "device" : "unknown");
    failure.inferred = true;
    event.kind = EVENT_FAILURE;
    event.failure = &failure;
    add_call_stack(log, &event);
    if (event.process->format == FORMAT_VRAM)
        add_malformed_line(log->input, event.line, "is a request whose result is lost", NULL);
    else if (event.bytes != UNKNOWN)
        publish_event(log, &event);
    clear_pending_request(log);
}

void read_request(struct line_log *log, const struct record *record, const struct line *line)
{
    fail_pending_request(log);
    struct event *request = &log->request;
    *request = convert_record(log, EVENT_ALLOCATE, record, line->number);
    if (record->is_truncated && request->process->format == FORMAT_VRAM) {
        mark_truncated_line(log->input, line->number);
        return;
    }
    if (!has_field(record, FIELD_ROWS))
        request->rows = 1;
    apply_type(log, request, record);
    log->has_pending_request = true;
    if (request->bytes == UNKNOWN)
        add_malformed_line(log->input, line->number,
                           request->type ? "gives no size: its type is unknown, or its shape overflows"
                                         : "has lost its <type>, as happens on a web page",
                           line->text);
}

static bool matches_request(const struct line_log *log, const struct event *result, const struct record *record)
{
    const struct event *request = &log->request;
    return log->has_pending_request && (result->rows == UNKNOWN || result->rows == request->rows) &&
           (result->cols == UNKNOWN || result->cols == request->cols) &&
           (!has_field(record, FIELD_DEVICE_ID) || result->device == request->device);
}

/* Adds what the result's line does not repeat of its request. False if the size is unknown, which has been reported. */
static bool complete_result(struct line_log *log, struct event *event, const struct record *record,
                            const struct line *line)
{
    const struct event *request = &log->request;
    if (matches_request(log, event, record)) {
        event->bytes = event->bytes == UNKNOWN ? request->bytes : event->bytes;
        event->device = request->device;
        event->rows = request->rows;
        event->cols = request->cols;
        event->type = request->type;
        if (event->free_bytes == UNKNOWN) {
            event->free_bytes = request->free_bytes;
            event->total_bytes = request->total_bytes;
        }
        add_call_stack(log, event);
    } else if (!log->has_records && (event->bytes != UNKNOWN || log->input->process_count == 1)) {
        event->process->starts_mid_run = true;
        if (event->bytes == UNKNOWN)
            add_warning(log->input, "it starts in the middle of an event, so line %" PRIu64 " is left out.",
                        line->number);
    } else if (event->bytes == UNKNOWN) {
        skip_malformed_line(log->input, line, "has no Allocating line of its own before it, so its size is unknown");
    } else if (log->has_pending_request || log->input->last_malformed_line + 1 < line->number) {
        add_malformed_line(log->input, line->number, "is a result whose request is lost", NULL);
    }
    clear_pending_request(log);
    return event->bytes != UNKNOWN;
}

void read_allocation(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event = convert_record(log, EVENT_ALLOCATE, record, line->number);
    if (!complete_result(log, &event, record, line))
        return;
    if (event.bytes > BLOCK_LIMIT_BYTES)
        skip_malformed_line(log->input, line, "has an impossible size");
    else if (event.address != 0 && event.process->level >= 2)
        log->delayed_events[log->delayed_count++] = event;
    else if (event.address != 0)
        publish_event(log, &event);
}

void read_failure(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event = convert_record(log, EVENT_FAILURE, record, line->number);
    struct failure failure = make_failure(has_field(record, FIELD_CAUSE) ? get_text(record, FIELD_CAUSE) : "unknown");
    failure.quiet = is_set(record, FIELD_QUIET);
    failure.used_bytes = get_number(record, FIELD_USED);
    failure.needed_bytes = get_number(record, FIELD_NEEDED);
    failure.largest_free_block_bytes = get_number(record, FIELD_LARGEST_HOLE);
    failure.untracked_bytes = get_number(record, FIELD_OUTSIDE);
    failure.remappable_bytes = has_field(record, FIELD_REMAPPABLE) ? get_number(record, FIELD_REMAPPABLE) : 0;
    failure.job_limit_bytes = get_number(record, FIELD_JOB_LIMIT);
    failure.job_used_bytes = get_number(record, FIELD_JOB_USED);
    event.failure = &failure;
    event.live_bytes = UNKNOWN; /* other threads, or a callback, may have run before the line was written */
    if (complete_result(log, &event, record, line))
        publish_event(log, &event);
}

void read_free(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event = convert_record(log, EVENT_FREE, record, line->number);
    apply_type(log, &event, record);
    log->in_call_stack = false;
    if (event.bytes > BLOCK_LIMIT_BYTES)
        event.bytes = UNKNOWN;
    if (event.process->format == FORMAT_VRAM || log->deferred_free_count == MAX_DEFERRED_FREES)
        fail_pending_request(log);
    if (event.address == 0)
        return;
    if (log->has_pending_request)
        APPEND(log->deferred_frees, log->deferred_free_count, event);
    else
        publish_event(log, &event);
}
