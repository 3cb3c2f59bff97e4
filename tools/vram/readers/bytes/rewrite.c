#include "readers/bytes/rewrite.h"

#include "readers/bytes/source.h"
#include "util/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Held back while there is a temporary file, so that none is left behind. */
static const int termination_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static bool has_pending_termination(void)
{
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; i < VRAM_COUNT(termination_signals); i++)
        if (sigismember(&pending, termination_signals[i]) == 1)
            return true;
    return false;
}

static bool put(gzFile copy, const char *text, size_t length)
{
    return length == 0 || gzfwrite(text, length, 1, copy) == 1;
}

static bool copy_with_lines(struct source *source, int descriptor, const struct buffer *lines)
{
    gzFile copy = gzdopen(dup(descriptor), source->file.compressed ? "wb" : "wbT");
    const char *first_end = starts_with(source->data, "libvram log;") ? memchr(source->data, '\n', source->end) : NULL;
    source->start = first_end ? (size_t)(first_end + 1 - source->data) : 0;
    bool is_whole = copy && put(copy, source->data, source->start) && put(copy, lines->text, lines->length);
    do {
        is_whole = is_whole && put(copy, source->data + source->start, source->end - source->start) &&
                   !has_pending_termination();
        source->start = source->end;
    } while (is_whole && source_refill(source));
    return gzclose(copy) == Z_OK && is_whole && !source->input->error;
}

/* Without the right to give a file away, its group may still be kept. */
static bool keep_attributes(int descriptor, const struct stat *log)
{
    if (fchown(descriptor, log->st_uid, log->st_gid) != 0 && fchown(descriptor, (uid_t)-1, log->st_gid) != 0 &&
        errno != EPERM && errno != EINVAL)
        return false;
    return fchmod(descriptor, log->st_mode & ACCESSPERMS) == 0 &&
           futimens(descriptor, (struct timespec[]){log->st_atim, log->st_mtim}) == 0 && fsync(descriptor) == 0;
}

static bool is_unchanged(const char *path, const struct open_file *file, const struct stat *before)
{
    struct stat now;
    return stat(path, &now) == 0 && now.st_ino == before->st_ino && now.st_size == before->st_size &&
           get_modified_us(&now) == get_modified_us(before) && !is_locked(file);
}

static void replace(struct source *source, const struct open_file *file, const char *target, const struct stat *before,
                    const struct buffer *lines)
{
    char *temporary = allocate_formatted("%.*s/.vram-XXXXXX", (int)(strrchr(target, '/') - target), target);
    int descriptor = access(target, W_OK) == 0 ? mkostemp(temporary, O_CLOEXEC) : -1;
    bool is_written =
        descriptor >= 0 && copy_with_lines(source, descriptor, lines) && keep_attributes(descriptor, before);
    if (is_written && !is_unchanged(target, file, before))
        reject_input(source->input, "it changed while it was read. Try again when its job has ended.");
    else if (!is_written || rename(temporary, target) != 0)
        reject_input(source->input, "it cannot be rewritten: %s. Resolve a copy of it.", strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    if (descriptor >= 0 && source->input->error)
        unlink(temporary);
    free(temporary);
}

void insert_lines(struct input *input, const struct stat *before, const struct buffer *lines)
{
    sigset_t held;
    sigset_t usual;
    sigemptyset(&held);
    for (size_t i = 0; i < VRAM_COUNT(termination_signals); i++)
        sigaddset(&held, termination_signals[i]);
    sigprocmask(SIG_BLOCK, &held, &usual);
    sighandler_t on_file_limit = signal(SIGXFSZ, SIG_IGN); /* so that it is an error like any other */

    struct open_file file = open_file(input->path);
    char *target = realpath(input->path, NULL);
    struct source source;
    bool is_open = source_open(&source, input, &file);
    if (source.decoder)
        reject_input(input, "it is in UTF-16. Convert it first, as in: iconv -f UTF-16 -t UTF-8");
    else if (!target)
        reject_input(input, "it has no name to write it back under.");
    else if (is_open)
        replace(&source, &file, target, before, lines);
    source_close(&source);
    free(target);
    signal(SIGXFSZ, on_file_limit);
    sigprocmask(SIG_SETMASK, &usual, NULL);
}
