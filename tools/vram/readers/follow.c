#include "readers/follow.h"

#include "readers/bytes/files.h"
#include "readers/bytes/unsupported.h"
#include "readers/file_reader.h"
#include "readers/intern.h"
#include "readers/log/liveness.h"
#include "readers/log/runs.h"
#include "util/table.h"

#include <time.h>
#include <unistd.h>

struct followed {
    const char *identity;
    const char *path;
    struct stat status;         /* when it was last looked at */
    struct log_header first;    /* of the latest file that was read under this path */
    struct file_reader *reader; /* while that may grow */
    UT_hash_handle hh;
};

struct follower {
    struct session session;
    char *const *paths;
    size_t path_count;
    struct stat *listed; /* each path, when its files were listed */
    struct followed *files;
    bool has_changed;
};

struct follower *follow_logs(struct reading *reading, char *const *paths, size_t path_count)
{
    struct follower *follower = allocate_zeroed(1, sizeof *follower);
    *follower = (struct follower){
        .paths = paths, .path_count = path_count, .listed = allocate_zeroed(path_count, sizeof(struct stat))};
    session_start(&follower->session, reading);
    follower->session.follows = true;
    return follower;
}

static bool is_same_state(const struct stat *one, const struct stat *other)
{
    return one->st_ino == other->st_ino && one->st_size == other->st_size &&
           get_modified_us(one) == get_modified_us(other);
}

static struct followed *find_followed(const struct follower *follower, const char *identity)
{
    struct followed *file;
    HASH_FIND_PTR(follower->files, &identity, file);
    return file;
}

/* A directory's date may stay the same for two changes within one tick of its clock, so a fresh date is not relied on.
 */
static void find_new_files(struct follower *follower, const char *path, struct stat *listed)
{
    enum { COARSEST_CLOCK_SECONDS = 2 };
    struct stat status = {0};
    bool exists = stat(path, &status) == 0;
    if (strcmp(path, "-") == 0 || (exists && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))) {
        struct input input = make_input(&follower->session, path);
        reject_input(&input, "only files and directories can be followed. Write the log to one with VRAM_TRACE_FILE.");
        follower->session.reading->error = intern_string(input.error);
        input_clear(&input);
        return;
    }
    if (!exists || is_same_state(&status, listed))
        return;
    /* Another process of a launch starts its log without a change to the named one. */
    if (S_ISDIR(status.st_mode) && time(NULL) - status.st_mtime > COARSEST_CLOCK_SECONDS)
        *listed = status;

    struct log_files found = {0};
    list_files(path, &found);
    if (!follower->files)
        put_dumps_last(&found);
    for (size_t i = 0; i < found.count; i++) {
        const char *name = get_canonical_path(found.files[i].path);
        if (find_followed(follower, name))
            continue;
        struct followed *file = allocate_zeroed(1, sizeof *file);
        *file = (struct followed){.identity = name, .path = found.files[i].path, .first.run = UNKNOWN};
        HASH_ADD_PTR(follower->files, identity, file);
    }
    log_files_clear(&found);
}

static void close_reader(struct follower *follower, struct file_reader *reader)
{
    struct input *input = &reader->input;
    struct read_notes *notes = &follower->session.reading->notes;
    file_reader_close(reader);
    if (input->recognized)
        warn_of_malformed_lines(input);
    if (input->error &&
        (input->recognized || input->unreadable || (input->unsupported && input->unsupported->may_hold_log)))
        APPEND(notes->messages, notes->count, intern_string(input->error));
    file_reader_clear(reader);
}

static void stop_following(struct follower *follower, struct followed *file, bool has_rotated)
{
    if (!file->reader)
        return;
    file->reader->input.is_rotated_file = has_rotated;
    close_reader(follower, file->reader);
    free(file->reader);
    file->reader = NULL;
}

static bool is_open_as(const struct file_reader *reader, const struct stat *status)
{
    struct stat open;
    return fstat(reader->file.descriptor, &open) == 0 && open.st_ino == status->st_ino;
}

/* What was open under this path has been rotated, replaced or emptied. */
static void leave_file(struct follower *follower, struct followed *file, const struct open_file *successor)
{
    struct file_reader *reader = file->reader;
    struct stat status;
    if (!reader)
        return;
    if (fstat(successor->descriptor, &status) != 0 || !is_open_as(reader, &status))
        file_reader_resume(reader);
    for (size_t i = 0; i < reader->input.process_count; i++)
        reader->input.processes[i]->running = false; /* until a header says otherwise */
    bool has_rotated = successor->first.run == file->first.run && successor->first.part > file->first.part;
    stop_following(follower, file, has_rotated || successor->first.is_empty);
}

/* A part that was read may come again: moved, gzipped, or rewritten by `vram resolve`. */
static bool should_read(const struct follower *follower, const struct open_file *file)
{
    bool is_new = file->descriptor < 0
                      ? file->path != NULL
                      : !file->first.is_empty && !has_read_part(&follower->session, file->first.run, file->first.part);
    if (!is_new && file->descriptor >= 0)
        close(file->descriptor);
    return is_new;
}

/* The path holds a file that is not open: the first, the next part, or another job's. */
static void start_following(struct follower *follower, struct followed *file)
{
    struct open_file older;
    struct open_file newer;
    open_log_files(file->path, &older, &newer);
    leave_file(follower, file, &newer);
    if (should_read(follower, &older)) {
        struct file_reader reader;
        file_reader_open(&reader, &follower->session, older, ROTATED_FILE);
        close_reader(follower, &reader);
    }
    if (!should_read(follower, &newer))
        return;
    file->first = newer.first;
    file->reader = allocate_zeroed(1, sizeof *file->reader);
    file_reader_open(file->reader, &follower->session, newer, GROWING_FILE);
    if (!file->reader->source.may_grow)
        stop_following(follower, file, false);
}

/* A new job empties the file that it finds, and may have filled it again by now. */
static bool holds_same_file(const struct followed *file, const struct stat *now)
{
    if (!file->reader)
        return false;
    struct log_header first = read_log_header(file->path);
    return is_open_as(file->reader, now) && now->st_size >= file->status.st_size &&
           (file->first.run == UNKNOWN || (first.run == file->first.run && first.part == file->first.part));
}

static bool has_running_process(const struct followed *file)
{
    const struct input *input = file->reader ? &file->reader->input : NULL;
    for (size_t i = 0; input && i < input->process_count; i++)
        if (input->processes[i]->running)
            return true;
    return false;
}

static void read_appended(struct follower *follower, struct followed *file)
{
    struct file_reader *reader = file->reader;
    uint64_t position = reader->source.position;
    file_reader_resume(reader);
    follower->has_changed |= reader->source.position != position;
    if (reader->input.error)
        stop_following(follower, file, false);
}

static void poll_file(struct follower *follower, struct followed *file)
{
    struct stat now;
    bool is_gone = stat(file->path, &now) != 0;
    bool has_changed = !is_gone && !is_same_state(&now, &file->status);
    if (has_changed && !holds_same_file(file, &now)) {
        const char *log = find_owning_log(file->path);
        log = log ? log : find_current_file(file->path);
        if (!log || !find_followed(follower, get_canonical_path(log))) {
            start_following(follower, file);
            follower->has_changed = true;
        }
    } else if (file->reader && (has_changed || has_running_process(file))) {
        read_appended(follower, file);
    }
    if (!is_gone)
        file->status = now;
}

/* A job that has let go of its file may just have rotated it, or have ended well. Another look tells. */
static void detect_exited_writers(struct follower *follower, struct followed *file)
{
    for (size_t i = 0; file->reader && i < file->reader->input.process_count; i++) {
        struct process *process = file->reader->input.processes[i];
        if (!process->running || is_locked(&file->reader->file) || is_alive(process))
            continue;
        uint64_t part = file->first.part;
        poll_file(follower, file);
        process->running &= file->first.part != part;
        follower->has_changed = true;
    }
}

bool follow_poll(struct follower *follower)
{
    follower->has_changed = false;
    for (size_t i = 0; i < follower->path_count; i++)
        find_new_files(follower, follower->paths[i], &follower->listed[i]);
    for (struct followed *file = follower->files; file; file = file->hh.next) {
        poll_file(follower, file);
        detect_exited_writers(follower, file);
    }
    return follower->has_changed;
}

void follow_end(struct follower *follower)
{
    for (struct followed *file = follower->files; file; file = file->hh.next)
        stop_following(follower, file, false);
    TABLE_CLEAR(follower->files, free);
    session_end(&follower->session);
    free(follower->listed);
    free(follower);
}
