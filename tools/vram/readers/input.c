#include "readers/input.h"

#include "base/text.h"
#include "readers/bounds.h"
#include "readers/intern.h"
#include "readers/torch/duplicates.h"
#include "util/memory.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXCERPT_BYTES = 100 };

__attribute__((format(printf, 2, 0))) static char *format_message(const struct input *input, const char *format,
                                                                  va_list arguments)
{
    char *rest = allocate_formatted_v(format, arguments);
    char *message = allocate_formatted("%s: %s", input->name, rest);
    free(rest);
    return message;
}

static void append_warning(struct input *input, char *message)
{
    struct read_notes *notes = &input->session->reading->notes;
    APPEND(notes->messages, notes->count, intern_and_free(message));
}

void add_warning(struct input *input, const char *format, ...)
{
    if (++input->warning_count == MAX_WARNINGS_PER_INPUT)
        append_warning(input, allocate_formatted("%s: further notes on it are not shown.", input->name));
    if (input->warning_count >= MAX_WARNINGS_PER_INPUT)
        return;
    va_list arguments;
    va_start(arguments, format);
    append_warning(input, format_message(input, format, arguments));
    va_end(arguments);
}

void drop_warnings(struct input *input)
{
    input->session->reading->notes.count -= vram_min(input->warning_count, MAX_WARNINGS_PER_INPUT);
    input->warning_count = 0;
}

void reject_input(struct input *input, const char *format, ...)
{
    if (input->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    input->error = format_message(input, format, arguments);
    va_end(arguments);
}

void add_malformed_line(struct input *input, uint64_t line, const char *problem, const char *text)
{
    if (line == input->last_malformed_line)
        return;
    input->last_malformed_line = line;
    if (input->malformed_line_count < MAX_MALFORMED_EXAMPLES && !text) {
        input->malformed_examples[input->malformed_line_count] =
            allocate_formatted("line %" PRIu64 " %s.", line, problem);
    } else if (input->malformed_line_count < MAX_MALFORMED_EXAMPLES) {
        char excerpt[EXCERPT_BYTES + 1];
        snprintf(excerpt, sizeof excerpt, "%s", text);
        input->malformed_examples[input->malformed_line_count] =
            allocate_formatted("line %" PRIu64 " %s: \"%s%s\".", line, problem, vram_escape_string(excerpt).text,
                               strlen(text) > EXCERPT_BYTES ? "..." : "");
    }
    input->malformed_line_count++;
}

void attribute_malformed_lines(struct input *input)
{
    struct reading *reading = input->session->reading;
    uint64_t new_count = input->malformed_line_count - input->attributed_line_count;
    input->attributed_line_count = input->malformed_line_count;
    reading->notes.malformed_line_count += new_count;
    for (size_t i = 0; i < input->process_count; i++) {
        input->processes[i]->malformed_line_count += new_count;
        input->processes[i]->mixed |= input->mixes_processes;
    }
}

void mark_truncated_line(struct input *input, uint64_t line)
{
    if (line == input->truncated_line)
        return;
    input->truncated_line = line;
    input->cut = true;
    if (!input->is_locked && !input->has_live_writer)
        add_warning(input, "line %" PRIu64 ", the last, has no line end and may be cut short, so it is left out.",
                    line);
}

void warn_of_malformed_lines(struct input *input)
{
    attribute_malformed_lines(input);
    if (input->malformed_line_count == 0)
        return;
    append_warning(input, allocate_formatted("%s: %" PRIu64 " event %s malformed or lost, so the figures may be off.",
                                             input->name, input->malformed_line_count,
                                             input->malformed_line_count == 1 ? "line is" : "lines are"));
    for (size_t i = 0; i < MAX_MALFORMED_EXAMPLES; i++)
        if (input->malformed_examples[i])
            append_warning(input, allocate_formatted("%s: %s", input->name, input->malformed_examples[i]));
}

struct input make_input(struct session *session, const char *path)
{
    const char *name = intern_string(strcmp(path, "-") == 0 ? "standard input" : vram_escape_string(path).text);
    return (struct input){.session = session, .path = intern_string(path), .name = name, .modified_us = UNKNOWN};
}

void input_clear(struct input *input)
{
    free(input->error);
    free(input->processes);
    address_map_clear(&input->block_owners);
    for (size_t i = 0; i < MAX_MALFORMED_EXAMPLES; i++)
        free(input->malformed_examples[i]);
}

struct process *add_process(struct input *input, enum log_format format, int rank)
{
    struct reading *reading = input->session->reading;
    if (reading->process_count >= PROCESS_LIMIT)
        reject_input(input, "there are more than %d runs, which is the limit. Read fewer at a time.", PROCESS_LIMIT);
    struct process *process = allocate_zeroed(1, sizeof *process);
    *process = (struct process){
        .index = reading->process_count,
        .label = input->label,
        .format = format,
        .rank = rank,
        .ranks = -1,
        .run_id = UNKNOWN,
        .job = UNKNOWN,
        .pid = UNKNOWN,
        .pid_start = UNKNOWN,
        .start_us = UNKNOWN,
    };
    APPEND(reading->processes, reading->process_count, process);
    adopt_process(input, process);
    return process;
}

void adopt_process(struct input *input, struct process *process)
{
    input->recognized = true;
    process->input = input->path;
    for (size_t i = input->process_count; process->run_id != UNKNOWN && i-- > 0;)
        if (input->processes[i] == process)
            return;
    APPEND(input->processes, input->process_count, process);
}

struct event make_event(enum event_kind kind, struct process *process, uint64_t line)
{
    return (struct event){
        .kind = kind,
        .process = process,
        .line = line,
        .address = UNKNOWN,
        .bytes = UNKNOWN,
        .blocks = 1,
        .alignment = UNKNOWN,
        .rows = UNKNOWN,
        .cols = UNKNOWN,
        .time_us = UNKNOWN,
        .thread = UNKNOWN,
        .stream = UNKNOWN,
        .free_bytes = UNKNOWN,
        .total_bytes = UNKNOWN,
        .live_bytes = UNKNOWN,
        .reserved_bytes = UNKNOWN,
    };
}

struct failure make_failure(const char *cause)
{
    return (struct failure){
        .cause = intern_string(cause),
        .used_bytes = UNKNOWN,
        .needed_bytes = UNKNOWN,
        .largest_free_block_bytes = UNKNOWN,
        .untracked_bytes = UNKNOWN,
        .private_bytes = UNKNOWN,
        .job_limit_bytes = UNKNOWN,
        .job_used_bytes = UNKNOWN,
    };
}

static void track_block_owner(struct input *input, const struct event *event)
{
    const struct process *owner = address_map_find(&input->block_owners, event->address), *process = event->process;
    bool has_other_label = owner && (owner->label != process->label || owner->rank != process->rank);
    if (owner)
        address_map_remove(&input->block_owners, event->address);
    if (event->kind == EVENT_FREE) {
        if (has_other_label && !input->cross_label_free_line)
            input->cross_label_free_line = event->line;
        return;
    }
    address_map_add(&input->block_owners, event->address, event->process);
    input->has_address_collision |= has_other_label;
    if (owner == process && !input->has_missing_free)
        add_warning(input,
                    "line %" PRIu64 " allocates a block that is still live. A free is missing, or the file mixes "
                    "several runs or ranks; if so, give each a file of its own.",
                    event->line);
    input->has_missing_free |= owner == process;
}

void emit_event(struct input *input, const struct event *event)
{
    if (input->error)
        return;
    if (event->kind == EVENT_CLEAR)
        address_map_clear(&input->block_owners);
    bool is_block = event->kind == EVENT_ALLOCATE || event->kind == EVENT_FREE;
    if (is_block && !event->existing && event->process->run_id == UNKNOWN && event->process->format != FORMAT_PYTORCH)
        track_block_owner(input, event);
    struct session *session = input->session;
    if (event->kind == EVENT_ALLOCATE && event->time_us != UNKNOWN)
        event->process->latest_allocation_us = event->time_us;
    if (event->kind == EVENT_ALLOCATE || event->kind == EVENT_RESERVE)
        record_torch_segment(session, event);
    session->events += is_block || event->kind == EVENT_FAILURE;
    session->reading->sink.consume(session->reading->sink.context, event);
}
