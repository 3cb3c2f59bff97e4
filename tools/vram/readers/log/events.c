#include "readers/log/events.h"

#include "readers/intern.h"

static uint64_t get_megabytes_as_bytes(const struct record *record, enum field field)
{
    return has_field(record, field) ? get_number(record, field) * VRAM_MIB : UNKNOWN;
}

void publish_event(struct line_log *log, const struct event *event)
{
    struct log_run *run = log->runs.run;
    if (!event->existing && event->kind != EVENT_DEVICE && event->kind < EVENT_UNTRACKED) {
        run->has_events = true;
        run->needs_list = run->repeats_list = false;
    }
    run->live_blocks += (event->kind == EVENT_ALLOCATE) - (event->kind == EVENT_FREE);
    emit_event(log->input, event);
}

void publish_delayed_events(struct line_log *log)
{
    for (size_t i = 0; i < log->delayed_count; i++)
        publish_event(log, &log->delayed_events[i]);
    log->delayed_count = 0;
}

void detect_writer(struct process *process, const struct record *record)
{
    if (process->format == FORMAT_CNTK && (record->has_keys || record->kind > RECORD_FAILED)) {
        process->format = FORMAT_VRAM;
        process->expects_trailer = process->starts_mid_run = true;
    }
    if (process->format == FORMAT_VRAM && process->level < 2)
        process->level = has_field(record, FIELD_LIVE) ? 2 : 1;
}

struct event convert_record(struct line_log *log, enum event_kind kind, const struct record *record, uint64_t line)
{
    const struct log_run *run = get_current_run(&log->runs, line);
    struct process *process = run->process;
    detect_writer(process, record);
    struct event event = {
        .kind = kind,
        .process = process,
        .device = get_device(record),
        .async = has_field(record, FIELD_STREAM),
        .no_wait = is_set(record, FIELD_NO_WAIT),
        .synchronized = is_set(record, FIELD_WAIT),
        .by_reset = is_set(record, FIELD_RESET),
        .line = line,
        .address = get_number(record, FIELD_ADDRESS),
        .bytes = get_number(record, FIELD_BYTES),
        .blocks = has_field(record, FIELD_BLOCKS) ? record->numbers[FIELD_BLOCKS] : 1,
        .alignment = get_number(record, FIELD_ALIGN),
        .memory_kind = get_text(record, FIELD_KIND),
        .rows = get_number(record, FIELD_ROWS),
        .cols = get_number(record, FIELD_COLS),
        .tag = get_text(record, FIELD_TAG),
        .site = get_text(record, FIELD_SITE),
        .time_us = get_number(record, FIELD_TIME),
        .thread = get_number(record, FIELD_THREAD),
        .stream = get_number(record, FIELD_STREAM),
        .free_bytes = get_megabytes_as_bytes(record, FIELD_FREE_MB),
        .total_bytes = get_megabytes_as_bytes(record, FIELD_TOTAL_MB),
        .live_bytes = get_number(record, FIELD_LIVE),
        .reserved_bytes = get_number(record, FIELD_RESERVED),
    };
    if (run->names_driver_kind && record->kind == RECORD_ALLOCATED && !event.memory_kind && !record->is_truncated)
        process->preloaded = false; /* a pool served it, and level 1 has no line for the region */
    if (process->preloaded && event.memory_kind && strcmp(event.memory_kind, "driver") == 0)
        event.memory_kind = NULL; /* with no pool, that is the ordinary kind */
    if (run->by_preload && !process->preloaded && !event.memory_kind)
        event.memory_kind = intern_string("driver"); /* as a linked libvram logs it, until its shutdown */
    if (event.thread == UNKNOWN && process->pid_start != UNKNOWN && record->kind <= RECORD_FAILED &&
        record->kind != RECORD_LIVE)
        event.thread = process->pid; /* logs with a PidStart name every other thread */
    struct span stack = has_field(record, FIELD_STACK) ? record->texts[FIELD_STACK] : (struct span){0};
    if (event.site || stack.length)
        resolve_event_site(&log->runs.frames, log->input, &event,
                           event.site ? record->texts[FIELD_SITE] : (struct span){0}, stack);
    return event;
}

void apply_type(struct line_log *log, struct event *event, const struct record *record)
{
    struct span name = record->texts[FIELD_TYPE];
    if (!log->type.name || !span_equals(name, log->type.name))
        log->type = find_element_type(name);
    event->type = log->type.name;
    uint64_t bytes;
    bool may_have_lost_size = record->is_truncated && record->kind != RECORD_ALLOCATING; /* of a pitched block */
    if (event->bytes == UNKNOWN && !may_have_lost_size && log->type.bytes && event->rows != UNKNOWN &&
        event->cols != UNKNOWN && !__builtin_mul_overflow(event->rows, event->cols, &bytes) &&
        !__builtin_mul_overflow(bytes, log->type.bytes, &bytes))
        event->bytes = bytes;
}
