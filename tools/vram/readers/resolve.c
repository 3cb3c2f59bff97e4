#include "readers/resolve.h"

#include "readers/bytes/files.h"
#include "readers/bytes/rewrite.h"
#include "readers/file_reader.h"
#include "readers/intern.h"
#include "readers/log/liveness.h"
#include "readers/log/runs.h"

struct resolver {
    struct session session;
    void (*report_result)(void *context, const struct resolution *resolution);
    void *context;
    bool has_job_ended;
    size_t log_count;
};

static void ignore_event(void *context, const struct event *event)
{
    (void)context;
    (void)event;
}

/* Locks may not reach from one host to another. A job's own output, as in slurm-17.out, has no lock at all, and goes on
 * after the log's trailer. */
static bool may_be_written_elsewhere(const struct input *input)
{
    for (size_t i = 0; i < input->process_count; i++) {
        const struct process *process = input->processes[i];
        if (is_from_another_host(process) && (!process->complete || !input->is_own_file))
            return true;
    }
    return false;
}

/* The file is replaced, so whatever is still written to the old one would be lost. */
static void write_names(struct input *input, bool is_compressed, bool has_job_ended, const struct stat *before,
                        const struct buffer *lines)
{
    if (!S_ISREG(before->st_mode) || strcmp(input->path, "-") == 0)
        reject_input(input, "it is no file, so nothing can be written into it. Save it to one first.");
    else if (input->is_locked || input->has_live_writer)
        reject_input(input, "its job is still running, so it is left as it is. Try again when that has ended.");
    else if (!input->is_own_file && !is_compressed && is_open_for_writing(get_canonical_path(input->path)))
        reject_input(input, "a job may still be writing its output to it, so it is left as it is. Resolve a copy.");
    else if (!has_job_ended && !is_compressed && may_be_written_elsewhere(input))
        reject_input(input, "a job may still be writing to it from another host, so it is left as it is. If that job "
                            "has ended, add --ended.");
    else if (before->st_nlink > 1)
        reject_input(input, "it has other hard links, which a rewrite would break. Resolve a copy.");
    else if (input->lacks_bytes)
        reject_input(input, "a part of it is missing, so it is left as it is: a copy would hide that.");
    else
        insert_lines(input, before, lines);
}

/* Each file gets all the names that it needs, so that either part can be read alone. */
static void resolve_file(struct resolver *resolver, struct open_file file, enum file_role role, bool in_directory)
{
    struct reading *reading = resolver->session.reading;
    struct stat before = {0};
    fstat(file.descriptor, &before);
    struct file_reader reader;
    struct input *input = &reader.input;
    file_reader_open(&reader, &resolver->session, file, role);
    bool is_compressed = reader.source.file.compressed;
    file_reader_close(&reader);
    free_runs(&resolver->session);

    if (input->recognized && !input->error) {
        struct buffer lines = {0};
        struct frame_counts frames = write_symbol_lines(input, &lines);
        if (lines.length)
            write_names(input, is_compressed, resolver->has_job_ended, &before, &lines);
        free(lines.text);
        resolver->log_count++;
        resolver->report_result(resolver->context, &(struct resolution){input->name, input->error, frames});
    } else if (!in_directory || input->recognized || input->unreadable) {
        reject_input(input, "it is not a log.");
        reading->error = reading->error ? reading->error : intern_string(input->error);
    }
    file_reader_clear(&reader);
}

bool resolve_files(struct reading *reading, char *const *paths, size_t path_count, bool has_job_ended,
                   void (*report_result)(void *context, const struct resolution *resolution), void *context)
{
    struct resolver resolver = {.report_result = report_result, .context = context, .has_job_ended = has_job_ended};
    struct log_files found = {0};
    reading->sink.consume = ignore_event;
    session_start(&resolver.session, reading);
    gather_files(&resolver.session, paths, path_count, &found);
    for (size_t i = 0; i < found.count; i++) {
        const struct log_file *file = &found.files[i];
        struct open_file older;
        struct open_file newer;
        open_log_files(file->path, &older, &newer);
        if (older.path)
            resolve_file(&resolver, older, ROTATED_FILE, false);
        resolve_file(&resolver, newer, WHOLE_FILE, file->in_directory);
    }
    if (!reading->error && resolver.log_count == 0)
        reading->error = "none of the files is a log.";
    log_files_clear(&found);
    session_end(&resolver.session);
    return !reading->error;
}
