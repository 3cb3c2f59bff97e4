/* The line log, libvram's and CNTK's: what each kind of line means. */
#include "readers/bounds.h"
#include "readers/intern.h"
#include "readers/lines/format.h"
#include "readers/log/calls.h"

/* A block or a region, new or from a list. */
static void read_block_or_region(struct line_log *log, const struct record *record, const struct line *line)
{
    enum event_kind kind = record->kind == RECORD_LIVE      ? EVENT_ALLOCATE
                           : record->kind == RECORD_RELEASE ? EVENT_RELEASE
                                                            : EVENT_RESERVE;
    struct event event = convert_record(log, kind, record, line->number);
    event.existing = record->kind == RECORD_LIVE || record->kind == RECORD_REGION;
    struct log_run *run = log->runs.run;
    if (kind == EVENT_RESERVE && !event.memory_kind)
        run->process->preloaded = false; /* a pool serves it */
    if (event.existing && run->repeats_list)
        return;
    if (record->kind == RECORD_LIVE)
        apply_type(log, &event, record);
    if (event.bytes > BLOCK_LIMIT_BYTES || event.address == UNKNOWN) {
        skip_malformed_line(log->input, line, "gives no usable size or address");
        return;
    }
    if (event.existing && !run->has_events)
        run->process->starts_mid_run = true;
    publish_event(log, &event);
}

static void read_device(struct line_log *log, const struct record *record, const struct line *line)
{
    struct device_description label = {
        .gpu_name = get_text(record, FIELD_NAME),
        .uuid = get_text(record, FIELD_UUID),
        .partition = get_text(record, FIELD_PARTITION),
        .gpu_bytes = get_number(record, FIELD_CARD),
        .limit_bytes = get_number(record, FIELD_LIMIT),
        .growth = !has_field(record, FIELD_GROWTH) || !span_equals(record->texts[FIELD_GROWTH], "off"),
        .virtual_memory = has_field(record, FIELD_VIRTUAL) && span_equals(record->texts[FIELD_VIRTUAL], "on"),
    };
    struct event event = convert_record(log, EVENT_DEVICE, record, line->number);
    event.label = &label;
    publish_event(log, &event);
}

static const char *intern_within_limit(struct session *session, struct span name, size_t limit)
{
    if (session->mark_names >= limit)
        return find_interned(name.text, name.length);
    size_t before = interned_count();
    const char *interned = intern_unescaped(name);
    session->mark_names += interned_count() - before;
    return interned;
}

/* A program may number its marks, and then there is no end to their names: "step 51000" becomes "step ". */
static const char *intern_mark_name(struct session *session, struct span name)
{
    const char *interned = intern_within_limit(session, name, MARK_NAME_LIMIT);
    if (interned)
        return interned;
    char folded[256];
    size_t length = 0;
    for (size_t i = 0; i < name.length && length < sizeof folded; i++)
        if (!is_digit(name.text[i]))
            folded[length++] = name.text[i];
    interned = intern_within_limit(session, (struct span){folded, length}, (size_t)2 * MARK_NAME_LIMIT);
    return interned ? interned : intern_string("(more)");
}

static void read_mark(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event = convert_record(log, EVENT_MARK, record, line->number);
    event.depth = has_field(record, FIELD_DEPTH) ? record->numbers[FIELD_DEPTH] : 0;
    event.domain = get_text(record, FIELD_DOMAIN);
    event.tag = intern_mark_name(log->input->session, record->texts[FIELD_NAME]);
    publish_event(log, &event);
}

static void read_trim(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event = convert_record(log, EVENT_TRIM, record, line->number);
    publish_event(log, &event);
}

static void read_untracked(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event = convert_record(log, EVENT_UNTRACKED, record, line->number);
    log->untracked =
        (struct untracked_memory){event.bytes, get_number(record, FIELD_OWN), get_number(record, FIELD_OTHERS)};
    event.untracked = &log->untracked;
    if (log->delayed_count)
        log->delayed_events[log->delayed_count++] = event;
    else
        publish_event(log, &event);
}

/* Kokkos gives a View's label only after its allocation. */
static void read_tag(struct line_log *log, const struct record *record)
{
    if (log->delayed_count && log->delayed_events[0].address == get_number(record, FIELD_ADDRESS))
        log->delayed_events[0].tag = get_text(record, FIELD_TAG);
}

static void read_job(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event = convert_record(log, EVENT_JOB, record, line->number);
    event.job = &(struct job_usage){get_text(record, FIELD_NAME), get_number(record, FIELD_LIMIT),
                                    get_number(record, FIELD_USED), get_number(record, FIELD_CONTEXT),
                                    get_number(record, FIELD_PROCESSES)};
    publish_event(log, &event);
}

static void read_peak(struct line_log *log, const struct record *record, const struct line *line)
{
    struct event event =
        convert_record(log, record->kind == RECORD_PEAK ? EVENT_PEAK : EVENT_PEAK_OWNER, record, line->number);
    struct rotated_totals totals = {get_number(record, FIELD_PEAK_RESERVED), get_number(record, FIELD_ALLOCATIONS),
                                    get_number(record, FIELD_FAILURES)};
    event.rotated = event.kind == EVENT_PEAK ? &totals : NULL;
    if (!log->runs.run->follows_part)
        publish_event(log, &event);
}

static void read_run_record(struct line_log *log, const struct record *record, const struct line *line)
{
    fail_pending_request(log);
    if (record->kind == RECORD_HEADER) {
        begin_run(&log->runs, record, line->number);
        return;
    }
    if (!log->runs.in_dump)
        detect_writer(get_current_run(&log->runs, line->number)->process, record);
    if (record->kind == RECORD_LEVEL)
        change_level(&log->runs, record, line->number);
    else
        end_run(&log->runs, record, line->number);
}

static void read_record(struct line_log *log, const struct record *record, const struct line *line)
{
    if (record->kind != RECORD_TAG && (record->kind != RECORD_UNTRACKED || log->delayed_count != 1))
        publish_delayed_events(log);
    switch (record->kind) {
    case RECORD_ALLOCATING:
        read_request(log, record, line);
        break;
    case RECORD_ALLOCATED:
        read_allocation(log, record, line);
        break;
    case RECORD_FREED:
        read_free(log, record, line);
        break;
    case RECORD_FAILED:
        read_failure(log, record, line);
        break;
    case RECORD_LIVE:
    case RECORD_REGION:
    case RECORD_RESERVE:
    case RECORD_RELEASE:
        read_block_or_region(log, record, line);
        break;
    case RECORD_DEVICE:
        read_device(log, record, line);
        break;
    case RECORD_MARK:
        read_mark(log, record, line);
        break;
    case RECORD_TRIM:
        read_trim(log, record, line);
        break;
    case RECORD_UNTRACKED:
        read_untracked(log, record, line);
        break;
    case RECORD_TAG:
        read_tag(log, record);
        break;
    case RECORD_JOB:
        read_job(log, record, line);
        break;
    case RECORD_PEAK:
    case RECORD_PEAK_OWNER:
        read_peak(log, record, line);
        break;
    case RECORD_MODULE:
        if (read_module(&log->runs.frames.modules, record))
            frame_cache_clear(&log->runs.frames);
        break;
    case RECORD_SYMBOL: /* lines/text.c reads those, for the whole file */
    case RECORD_UNKNOWN:
        break;
    case RECORD_HEADER:
    case RECORD_LEVEL:
    case RECORD_END:
        read_run_record(log, record, line);
        break;
    }
}

/* "CUDA failure 2: out of memory ; GPU=0 ; hostname=node7 ; ..." */
static void read_cuda_failure(struct line_log *log, const struct line *line)
{
    bool needs_host = log->has_pending_request && !log->request.process->host && !line->is_unterminated;
    const char *host = needs_host ? strstr(line->text, "hostname=") : NULL;
    if (host && skip_literal(&host, "hostname="))
        log->request.process->host = intern(host, strcspn(host, " ;"));
    fail_pending_request(log);
}

static void read_fragment(struct line_log *log, const struct line *line, const char *problem)
{
    struct input *input = log->input;
    if (line->number == 1 && !line->is_unterminated) {
        add_warning(input, "it starts in the middle of an event, so line 1 is left out.");
        input->starts_mid_line = true;
    } else {
        skip_malformed_line(input, line, problem);
    }
}

/* libvram's messages quote tags. */
static bool is_library_message(const char *text, const char *end)
{
    const char *name = memmem(text, (size_t)(end - text), "vram: ", strlen("vram: "));
    return name && memchr(name, '"', (size_t)(end - name));
}

static void read_other_line(struct line_log *log, const struct line *line)
{
    const char *text = line->text;
    const char *heading = strstr(text, "[CALL STACK]");
    bool may_be_frame = log->in_call_stack && line->length > log->stack_prefix_length;
    const char *frame = may_be_frame ? parse_cntk_frame(text + log->stack_prefix_length) : NULL;
    if (frame) {
        if (log->depth < FRAME_LIMIT)
            APPEND(log->frames, log->depth, intern_frame((struct frame){.function = frame}));
    } else if (heading) {
        log->in_call_stack = log->has_pending_request && log->depth == 0 && log->deferred_free_count == 0;
        log->stack_prefix_length = (size_t)(heading - text);
    } else if (strstr(text, "CUDA failure 2: out of memory") && !is_library_message(text, text + line->length)) {
        read_cuda_failure(log, line);
    } else if (log->runs.run == &log->runs.headless && is_cntk_banner(text)) {
        publish_delayed_events(log);
        fail_pending_request(log);
        leave_run(&log->runs);
    } else if ((is_record_fragment(text) && !is_library_message(text, text + line->length)) ||
               (line->is_unterminated && (may_start_record(text) || find_record_start(text)))) {
        read_fragment(log, line, "is only a part of an event");
        clear_pending_request(log);
    }
}

/* The record that the text starts with. Returns its end, or NULL if it is malformed. */
static const char *read_one_record(struct line_log *log, const char *text, const struct line *line)
{
    struct record record;
    bool is_valid = parse_record(text, line->is_unterminated, &record);
    count_record(&log->runs, record.kind);
    bool belongs_to_dump = record.kind == RECORD_LIVE || record.kind == RECORD_REGION || record.kind == RECORD_DEVICE ||
                           record.kind == RECORD_UNTRACKED;
    if (!is_valid) {
        if (record.is_truncated)
            mark_truncated_line(log->input, line->number);
        else
            add_malformed_line(log->input, line->number, "is malformed", text);
        if (record.kind == RECORD_ALLOCATING)
            fail_pending_request(log);
        else if (record.kind != RECORD_FREED)
            clear_pending_request(log);
    } else if (!log->runs.in_dump || !belongs_to_dump) {
        read_record(log, &record, line);
    }
    log->has_records = true;
    return is_valid ? record.end : NULL;
}

/* Every record has a "=", unlike PowerShell's shortened quotation of one: "(Freed buffer<ch...MB:String)". */
static const char *find_event(const char *text)
{
    const char *start = find_record_start(text);
    return start && strchr(start, '=') && (start == text || !is_library_message(text, start)) ? start : NULL;
}

static void read_line(void *reader, const struct line *line)
{
    if (!line->is_event)
        read_other_line(reader, line);
    for (const char *at = line->text; line->is_event && at && *at;)
        at = read_one_record(reader, at, line);
}

static bool recognizes(const char *text)
{
    struct record record;
    const char *start = find_event(text);
    return start && (parse_record(start, false, &record) ? record.kind != RECORD_UNKNOWN : is_record_fragment(start));
}

static bool starts_run(const char *event)
{
    return starts_with(event, "libvram log;");
}

static void *create_reader(struct input *input, int rank)
{
    struct line_log *log = allocate_zeroed(1, sizeof *log);
    log->runs = (struct run_tracker){.input = input, .rank = rank};
    log->input = input;
    return log;
}

static void flush_reader(void *reader)
{
    publish_delayed_events(reader);
}

static void destroy_reader(void *reader)
{
    struct line_log *log = reader;
    publish_delayed_events(log);
    const struct process *process = log->has_pending_request ? log->request.process : NULL;
    if (process && process->format == FORMAT_VRAM && (process->running || log->input->cut))
        clear_pending_request(log);
    fail_pending_request(log);
    finish_runs(&log->runs);
    free(log->deferred_frees);
    free(log->frames);
    free(log);
}

const struct text_format line_log_format = {
    "a log of libvram or CNTK",
    recognizes,
    find_event,
    starts_run,
    create_reader,
    read_line,
    destroy_reader,
    flush_reader,
};
