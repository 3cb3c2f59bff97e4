#include "readers/log/runs.h"

#include "readers/intern.h"
#include "readers/log/liveness.h"

#include <inttypes.h>
#include <time.h>

enum { NEWEST_VERSION = 1, HIGHEST_LEVEL = 3 };

#define HOW_TO_SEPARATE \
    "Give each process a file of its own with VRAM_TRACE_FILE=vram.%%p.log, or run with mpirun --tag-output or " \
    "srun --label."

struct traced_process {
    struct process_key {
        const char *host;
        uint64_t pid;
    } key;
    const struct process *process; /* the latest */
    UT_hash_handle hh;
};

static int get_int(const struct record *record, enum field field, int fallback)
{
    return get_number(record, field) <= INT32_MAX ? (int)get_number(record, field) : fallback;
}

static uint64_t get_start_us(const struct record *header)
{
    struct tm parts = {0};
    const char *text = get_text(header, FIELD_START);
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    time_t seconds = rest ? timegm(&parts) : -1;
    if (seconds < 0)
        return UNKNOWN;
    return (uint64_t)seconds * 1000000 + (skip_literal(&rest, ".") ? parse_fraction_us(&rest) : 0);
}

static void raise_level(struct process *process, const struct record *record)
{
    int level = get_int(record, FIELD_LEVEL, 0);
    if (level > process->level && level <= HIGHEST_LEVEL)
        process->level = level;
}

static void read_settings(struct process *process, const struct record *header)
{
    struct setting *settings = resize_array((void *)process->settings, header->setting_count, sizeof *settings);
    for (size_t i = 0; i < header->setting_count; i++)
        settings[i] = (struct setting){intern_unescaped(header->settings[i].variable),
                                       intern_unescaped(header->settings[i].value)};
    process->settings = settings;
    process->setting_count = header->setting_count;
    process->preloaded = is_set(header, FIELD_PRELOAD);
    process->guard_bytes = has_field(header, FIELD_MARGIN) ? header->numbers[FIELD_MARGIN] : 0;
}

static struct process *describe_process(struct run_tracker *tracker, const struct record *header)
{
    int rank = get_int(header, FIELD_RANK, tracker->rank);
    struct process *process = add_process(tracker->input, FORMAT_VRAM, rank);
    process->ranks = get_int(header, FIELD_RANKS, -1);
    process->run_id = get_number(header, FIELD_RUN);
    process->job = get_number(header, FIELD_JOB);
    process->launch = get_text(header, FIELD_LAUNCH);
    process->pid_start = get_number(header, FIELD_PID_START);
    process->pid = get_number(header, FIELD_PID);
    process->start_us = get_start_us(header);
    process->host = get_text(header, FIELD_HOST);
    process->program = get_text(header, FIELD_PROGRAM);
    process->expects_trailer = true;
    process->starts_mid_run = get_part(header) > 0;
    read_settings(process, header);
    return process;
}

struct log_run *get_current_run(struct run_tracker *tracker, uint64_t line)
{
    if (!tracker->run) {
        struct process *process = add_process(tracker->input, FORMAT_CNTK, tracker->rank);
        process->starts_mid_run = tracker->input->starts_mid_line;
        tracker->headless = (struct log_run){.process = process, .id = UNKNOWN, .first_line = line};
        tracker->run = &tracker->headless;
    }
    return tracker->run;
}

void leave_run(struct run_tracker *tracker)
{
    if (tracker->run && !tracker->run->process->expects_trailer)
        tracker->run->process->complete = !tracker->input->cut;
    if (tracker->run)
        tracker->run->process->ends_with_tracing_off = tracker->run->is_tracing_off && !tracker->run->is_dump;
    tracker->run = NULL;
    frame_cache_clear(&tracker->frames);
}

static struct log_run *find_run(const struct session *session, uint64_t id)
{
    struct log_run *run;
    HASH_FIND(hh, session->runs, &id, sizeof id, run);
    return run;
}

bool has_read_part(const struct session *session, uint64_t run_id, uint64_t part)
{
    const struct log_run *run = run_id == UNKNOWN ? NULL : find_run(session, run_id);
    return run && run->part >= part;
}

static void clear_live_blocks(struct run_tracker *tracker, uint64_t line)
{
    struct log_run *run = tracker->run;
    struct event event = make_event(EVENT_CLEAR, run->process, line);
    event.by_reset = run->has_execed;
    emit_event(tracker->input, &event);
    if (run->is_tracing_off && run->has_events && !run->process->gap_line)
        run->process->gap_line = run->level_line;
    run->process->starts_mid_run |= run->is_tracing_off && !run->has_events;
    run->live_blocks = 0;
    run->needs_list = true;
    run->repeats_list = false;
}

/* After a rotation, even if parts are missing in between; or after exec, or vram_shutdown when the library is used
 * again, or a handover. */
static bool continues_run(const struct run_tracker *tracker, const struct log_run *run, const struct record *header)
{
    uint64_t part = get_part(header);
    if (!run || run->id == UNKNOWN || run->is_dump)
        return false;
    bool may_have_shut_down =
        run->process->complete && (run->live_blocks <= 0 || run->is_tracing_off || run->is_aggregated ||
                                   run->has_execed || is_set(header, FIELD_HANDOVER) || is_set(header, FIELD_PRELOAD));
    return part > run->part || (part == run->part && run == tracker->run && may_have_shut_down);
}

static void continue_run(struct run_tracker *tracker, struct log_run *run, const struct record *header, uint64_t line)
{
    bool had_ended = run->process->complete;
    bool has_rotated = get_part(header) != run->part;
    leave_run(tracker);
    tracker->run = run;
    adopt_process(tracker->input, run->process);
    run->process->complete = false;
    run->repeats_list = run->follows_part = get_part(header) == run->part + 1 && !is_set(header, FIELD_TRUNCATED);
    bool skips_part = has_rotated && !run->follows_part;
    run->process->starts_mid_run |= skips_part;
    bool has_sums = run->is_aggregated || is_set(header, FIELD_SUMMED);
    run->process->restarts += had_ended;
    if (run->process->preloaded && !is_set(header, FIELD_PRELOAD)) /* a linked libvram has setters too */
        read_settings(run->process, header);
    if (run->is_tracing_off || had_ended || is_set(header, FIELD_HANDOVER) || skips_part ||
        (has_rotated && (run->needs_list || has_sums)))
        clear_live_blocks(tracker, line);
    run->has_execed = false;
}

static void check_overlap(const struct run_tracker *tracker, const struct record *header, uint64_t line)
{
    const struct log_run *earlier = tracker->run;
    if (!earlier || earlier == &tracker->headless || earlier->process->complete)
        return;
    earlier->process->running = false;
    bool is_other_rank = earlier->process->rank != get_int(header, FIELD_RANK, tracker->rank);
    if (is_other_rank && !earlier->has_events)
        reject_input(tracker->input,
                     "lines %" PRIu64 " and %" PRIu64
                     " start two ranks at once, and nothing shows which rank wrote the "
                     "lines after them. " HOW_TO_SEPARATE,
                     earlier->first_line, line);
    else
        add_warning(tracker->input,
                    "line %" PRIu64 " starts a run before the run of line %" PRIu64
                    " has ended. If they ran at the same "
                    "time, their figures are mixed. " HOW_TO_SEPARATE,
                    line, earlier->first_line);
}

static void start_run(struct run_tracker *tracker, const struct record *header, uint64_t line)
{
    struct session *session = tracker->input->session;
    check_overlap(tracker, header, line);
    leave_run(tracker);
    modules_clear(&tracker->frames.modules);
    uint64_t id = get_number(header, FIELD_RUN);
    struct log_run *run = find_run(session, id);
    bool is_dump = is_set(header, FIELD_DUMP);
    if (!run) {
        run = allocate_zeroed(1, sizeof *run);
        run->id = id;
        HASH_ADD(hh, session->runs, id, sizeof id, run);
    } else if (id != UNKNOWN && !is_dump && !run->is_dump) {
        add_warning(tracker->input, "line %" PRIu64 " starts a run that was read before, so it is shown twice.", line);
    }
    *run =
        (struct log_run){describe_process(tracker, header), id, .is_dump = is_dump, .needs_list = true, .hh = run->hh};
    tracker->run = run;
}

static struct traced_process *get_traced_process(struct session *session, const struct record *header)
{
    struct process_key key = {get_text(header, FIELD_HOST), get_number(header, FIELD_PID)};
    struct traced_process *entry;
    HASH_FIND(hh, session->traced, &key, sizeof key, entry);
    if (!entry) {
        entry = allocate_zeroed(1, sizeof *entry);
        entry->key = key;
        HASH_ADD(hh, session->traced, key, sizeof key, entry);
    }
    return entry;
}

/* A dump has a Run of its own. In containers every job may have the same pid, so more must agree. */
static bool is_duplicate_dump(const struct run_tracker *tracker, const struct record *dump)
{
    const struct log_run *open = tracker->run;
    if (open && !open->is_dump && !open->process->complete && open->process->pid == get_number(dump, FIELD_PID))
        return open->process->level > 0;
    const struct process *process = get_traced_process(tracker->input->session, dump)->process;
    return process && process->pid != UNKNOWN && process->level > 0 &&
           process->pid_start == get_number(dump, FIELD_PID_START) &&
           process->program == get_text(dump, FIELD_PROGRAM) && process->start_us <= get_start_us(dump) &&
           process->rank == get_int(dump, FIELD_RANK, tracker->rank);
}

void count_record(struct run_tracker *tracker, enum record_kind kind)
{
    if (tracker->in_dump)
        return;
    if (kind == RECORD_UNKNOWN)
        tracker->unknown_lines++;
    else if (kind != RECORD_HEADER && kind != RECORD_END && kind != RECORD_SYMBOL)
        tracker->lines++;
}

static void check_line_count(const struct run_tracker *tracker, uint64_t written, uint64_t line)
{
    struct input *input = tracker->input;
    if (written == UNKNOWN || input->malformed_line_count > tracker->malformed_count_at_header ||
        (written >= tracker->lines && written <= tracker->lines + tracker->unknown_lines))
        return;
    uint64_t found = tracker->lines + (written > tracker->lines ? tracker->unknown_lines : 0);
    char *problem =
        allocate_formatted("ends a run that wrote %" PRIu64 " lines, but the log has %" PRIu64, written, found);
    add_malformed_line(input, line, problem, NULL);
    input->malformed_line_count += vram_min(vram_max(written, found) - vram_min(written, found), UINT32_MAX) - 1;
    free(problem);
}

void begin_run(struct run_tracker *tracker, const struct record *header, uint64_t line)
{
    if (get_number(header, FIELD_VERSION) > NEWEST_VERSION) {
        tracker->input->recognized = true;
        reject_input(tracker->input,
                     "line %" PRIu64 " says that the log has format version %" PRIu64
                     ", and this vram reads up to version "
                     "%d. Use the vram that came with the library that wrote it.",
                     line, get_number(header, FIELD_VERSION), NEWEST_VERSION);
        return;
    }
    uint64_t id = get_number(header, FIELD_RUN);
    tracker->in_dump = is_set(header, FIELD_DUMP) && is_duplicate_dump(tracker, header);
    if (tracker->in_dump) {
        tracker->input->recognized = tracker->input->is_duplicate_dump = true;
        return;
    }

    struct log_run *older = find_run(tracker->input->session, id);
    if (continues_run(tracker, older, header))
        continue_run(tracker, older, header, line);
    else
        start_run(tracker, header, line);
    struct log_run *run = tracker->run;
    run->part = get_part(header);
    run->first_line = line;
    run->buffered = is_set(header, FIELD_BUFFERED);
    tracker->input->is_own_file |= run->buffered;
    run->by_preload = is_set(header, FIELD_PRELOAD) && is_set(header, FIELD_HANDOVER);
    run->names_driver_kind = has_field(header, FIELD_LAUNCH_ID);
    run->is_aggregated = is_set(header, FIELD_SUMMED);
    run->level = get_number(header, FIELD_LEVEL);
    run->is_tracing_off = run->level == 0;
    run->level_line = line;
    if ((is_set(header, FIELD_GAP) || is_set(header, FIELD_TRUNCATED)) && !run->process->gap_line)
        run->process->gap_line = line;
    run->process->omits_live_blocks |= is_set(header, FIELD_TRUNCATED);
    raise_level(run->process, header);
    tracker->lines = tracker->unknown_lines = 0;
    tracker->malformed_count_at_header = tracker->input->malformed_line_count;
    if (run->is_dump)
        return;
    get_traced_process(tracker->input->session, header)->process = run->process;
    run->process->running = is_alive(run->process);
    tracker->input->has_live_writer |= run->process->running;
    run->process->running |= tracker->input->is_locked;
}

void change_level(struct run_tracker *tracker, const struct record *record, uint64_t line)
{
    struct log_run *run = get_current_run(tracker, line);
    uint64_t level = get_number(record, FIELD_LEVEL);
    if (level == run->level && (level || run->is_tracing_off))
        add_malformed_line(tracker->input, line, "sets the level that is in force, so the line that changed it is lost",
                           NULL);
    raise_level(run->process, record);
    if (run->is_tracing_off)
        clear_live_blocks(tracker, line);
    run->level = level;
    run->is_tracing_off = level == 0;
    run->level_line = line;
}

static void finish_process(const struct run_tracker *tracker, struct log_run *run, const struct record *end,
                           uint64_t line)
{
    if (run != &tracker->headless && !run->process->complete)
        check_line_count(tracker, get_number(end, FIELD_LINES), line);
    run->process->complete = true;
    run->process->running = false;
    run->has_execed = is_set(end, FIELD_EXEC);
}

void end_run(struct run_tracker *tracker, const struct record *record, uint64_t line)
{
    uint64_t id = get_number(record, FIELD_RUN);
    if (tracker->in_dump) {
        tracker->in_dump = false;
        return;
    }
    struct log_run *run = get_current_run(tracker, line);
    if (run->id == id || run->id == UNKNOWN)
        finish_process(tracker, run, record, line);
    else
        reject_input(tracker->input,
                     "line %" PRIu64 " ends another run than the one that starts in line %" PRIu64
                     ", so several processes "
                     "wrote here at once, and nothing shows whose events are whose. " HOW_TO_SEPARATE,
                     line, run->first_line);
}

void finish_runs(struct run_tracker *tracker)
{
    struct input *input = tracker->input;
    const struct log_run *run = tracker->run;
    if (run && run->buffered && !run->process->complete && !run->process->running && !input->has_buffer_file &&
        !input->is_rotated_file)
        add_warning(input,
                    "the run did not end, and its buffer file (the log's name with .buf) is missing, so its last "
                    "events may be too. Keep that file beside the log.");
    if (run && run->is_tracing_off && !run->is_dump && !input->is_rotated_file)
        add_warning(input,
                    "tracing was off when the log stopped, so what it shows as live at the end may have been freed.");
    leave_run(tracker);
    modules_clear(&tracker->frames.modules);
}

void free_runs(struct session *session)
{
    TABLE_CLEAR(session->runs, free);
    TABLE_CLEAR(session->traced, free);
}
