#include "readers/read.h"

#include "readers/bytes/files.h"
#include "readers/bytes/unsupported.h"
#include "readers/file_reader.h"
#include "readers/intern.h"
#include "util/memory.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_WARNINGS_PER_READING = 100 };

static void reject_for_no_events(struct input *input)
{
    if (input->malformed_line_count)
        reject_input(input, "it has no usable events: %s", input->malformed_examples[0]);
    else if (input->cut)
        reject_input(input, "it has no events: it is cut short before the end of its first one, at line %" PRIu64 ".",
                     input->lines);
    else if (input->recognized)
        reject_input(input, "it is a log, but it has no events: the program allocated nothing while it was traced.");
    else if (input->unsupported)
        reject_input(input, "%s", input->unsupported->message);
    else
        reject_input(input,
                     "it has no events in its %" PRIu64 " %s. Most likely tracing was off (set VRAM_TRACE=1, or "
                     "traceGPUMemoryAllocations=1 for CNTK), or stderr was not saved (add 2>&1). " KNOWN_FORMATS,
                     input->lines, input->lines == 1 ? "line" : "lines");
}

static void count_as_unread(const struct input *input)
{
    struct read_notes *notes = &input->session->reading->notes;
    APPEND(notes->unread_files, notes->unread_count, input->path);
}

/* So no process shows that something is missing. */
static bool is_cut_between_runs(const struct input *input)
{
    bool all_ended = input->process_count > 0;
    for (size_t i = 0; i < input->process_count; i++)
        all_ended &= input->processes[i]->complete;
    return input->cut && all_ended;
}

static const char *get_extension(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : "";
}

/* A process that dies before its first write leaves an empty log. A scheduler leaves an empty job.err. */
static void check_empty_files(struct session *session)
{
    struct reading *reading = session->reading;
    for (size_t i = 0; i < session->empty_file_count; i++) {
        struct input input = make_input(session, session->empty_files[i]);
        const char *extension = get_extension(input.path);
        bool is_named_like_log = strcmp(extension, ".log") == 0;
        for (size_t k = 0; k < reading->process_count && !is_named_like_log; k++) {
            const char *other = get_extension(reading->processes[k]->input);
            is_named_like_log = *other && (strcmp(extension, other) == 0 ||
                                           (*extension && is_digit(extension[1]) && is_digit(other[1])));
        }
        if (is_named_like_log)
            count_as_unread(&input);
        add_warning(&input, is_named_like_log ? "it is named like a log, but is empty: its process wrote nothing."
                                              : "it is skipped, as it is empty.");
    }
    free((void *)session->empty_files);
}

static void skip_in_directory(struct input *input, bool was_rejected)
{
    if (input->is_empty && !input->cut) {
        APPEND(input->session->empty_files, input->session->empty_file_count, input->path);
    } else if (input->may_be_log || input->malformed_line_count || input->cut ||
               (input->unsupported && input->unsupported->may_hold_log)) {
        count_as_unread(input);
        add_warning(input, "it may be a log, but is not read: %s", input->error + strlen(input->name) + strlen(": "));
    } else {
        add_warning(input, "it is skipped, as it %s.", input->lines || was_rejected ? "is not a log" : "has no events");
    }
}

/* `no_events_error` is set to why the first file with no events has none, if that is more than being no log. */
static void classify_outcome(struct input *input, const struct log_file *file, bool is_only_file, uint64_t events,
                             const char **no_events_error)
{
    struct reading *reading = input->session->reading;
    bool is_log = input->recognized || events > 0;
    bool was_rejected = input->error != NULL;
    if (was_rejected && !is_log && input->unsupported) { /* that says more than its one long line does */
        free(input->error);
        input->error = NULL;
    }
    if (events == 0)
        reject_for_no_events(input);
    if (events == 0 && !was_rejected && is_log && !*no_events_error)
        *no_events_error = intern_string(input->error);

    if (was_rejected)
        drop_warnings(input); /* they would obscure the error */
    else if (is_log)
        warn_of_malformed_lines(input);
    if (is_log && is_cut_between_runs(input))
        count_as_unread(input);
    if (!is_log && file->in_directory && !input->unreadable)
        skip_in_directory(input, was_rejected);
    else if (was_rejected || !is_log)
        reading->error = intern_string(input->error);
    else if (events == 0 && input->is_duplicate_dump)
        add_warning(input, "it is left out, as it is a dump of a process whose log is read.");
    else if (events == 0 && !(input->process_count && input->processes[0]->preloaded) && !is_only_file)
        add_warning(input, "it has no events.");
}

static void read_file(struct session *session, const struct log_file *file, bool is_only_file,
                      const char **no_events_error)
{
    uint64_t events_before = session->events;
    struct open_file older;
    struct open_file newer;
    struct file_reader reader;
    open_log_files(file->path, &older, &newer);
    if (older.path) {
        file_reader_open(&reader, session, older, ROTATED_FILE);
        file_reader_close(&reader);
        warn_of_malformed_lines(&reader.input);
        if (reader.input.error)
            session->reading->error = intern_string(reader.input.error);
        file_reader_clear(&reader);
    }
    file_reader_open(&reader, session, newer, WHOLE_FILE);
    file_reader_close(&reader);
    if (!session->reading->error)
        classify_outcome(&reader.input, file, is_only_file, session->events - events_before, no_events_error);
    file_reader_clear(&reader);
}

/* Then a lack of events is a finding, which the report explains. */
static bool is_preloaded(const struct reading *reading)
{
    for (size_t i = 0; i < reading->process_count; i++)
        if (reading->processes[i]->preloaded)
            return true;
    return false;
}

/* Each of thousands of ranks may have the same warning. */
static void truncate_warnings(struct read_notes *notes)
{
    if (notes->count <= MAX_WARNINGS_PER_READING)
        return;
    size_t hidden = notes->count - (MAX_WARNINGS_PER_READING - 1);
    notes->count = MAX_WARNINGS_PER_READING;
    notes->messages[MAX_WARNINGS_PER_READING - 1] =
        intern_and_free(allocate_formatted("%zu further notes are not shown. Read fewer logs to see them.", hidden));
}

bool read_logs(struct reading *reading, char *const *paths, size_t path_count)
{
    struct session session;
    session_start(&session, reading);
    struct log_files found = {0};
    const char *no_events_error = NULL;
    gather_files(&session, paths, path_count, &found);
    for (size_t i = 0; i < found.count && !reading->error; i++)
        read_file(&session, &found.files[i], found.count == 1, &no_events_error);
    check_empty_files(&session);
    if (!reading->error && session.events == 0 && !is_preloaded(reading))
        reading->error = no_events_error ? no_events_error
                         : reading->notes.unread_count
                             ? "there are no events, as none of the files can be read."
                             : "there are no events, as none of the files is a log. " KNOWN_FORMATS;
    truncate_warnings(&reading->notes);
    log_files_clear(&found);
    session_end(&session);
    return !reading->error;
}

void reading_clear(struct reading *reading)
{
    for (size_t i = 0; i < reading->process_count; i++) {
        free((void *)reading->processes[i]->settings);
        free(reading->processes[i]);
    }
    free(reading->processes);
    free(reading->files);
    free(reading->notes.messages);
    free(reading->notes.unread_files);
    *reading = (struct reading){.sink = reading->sink, .progress = reading->progress};
}
