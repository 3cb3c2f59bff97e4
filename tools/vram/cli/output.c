#include "cli/output.h"

#include "cli/format.h"
#include "cli/terminal.h"
#include "readers/read.h"
#include "trace/file_format.h"
#include "util/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *volatile unfinished;

static void remove_unfinished(void)
{
    if (unfinished)
        unlink(unfinished);
}

static void remove_unfinished_and_die(int signal_number)
{
    remove_unfinished();
    raise(signal_number);
}

/* As mkostemp. A signal that came before its handler would leave the file behind, so they all wait. */
static int create_unfinished(char *path)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXFSZ};
    sigset_t all, usual;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    int fd = mkostemp(path, O_CLOEXEC);
    unfinished = fd < 0 ? NULL : path;
    atexit(remove_unfinished);
    for (size_t i = 0; fd >= 0 && i < VRAM_COUNT(signals); i++) {
        struct sigaction old, action = {.sa_handler = remove_unfinished_and_die, .sa_flags = SA_RESETHAND};
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(signals[i], &action, NULL);
    }
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return fd;
}

static int describe(const char *path, int standard_fd, struct stat *out)
{
    return strcmp(path, "-") == 0 ? fstat(standard_fd, out) : stat(path, out);
}

static bool spares_inputs(const char *path, const char *const *inputs, size_t input_count)
{
    struct stat written, input;
    if (describe(path, STDOUT_FILENO, &written) != 0 || !S_ISREG(written.st_mode))
        return true;
    for (size_t i = 0; i < input_count; i++) {
        if (describe(inputs[i], STDIN_FILENO, &input) == 0 && input.st_dev == written.st_dev &&
            input.st_ino == written.st_ino) {
            print_error("the output would overwrite the input %s. Choose another file.", escape_text(inputs[i]));
            return false;
        }
    }
    return true;
}

static void count_event(void *count, const struct event *event)
{
    (void)event;
    ++*(uint64_t *)count;
}

/* Ours is one even with no events. For the rest, only the readers can tell. */
static bool is_a_log(const char *path)
{
    static const char *const starts[] = {VRAM_HEADER_PREFIX, VRAM_BUFFER_MAGIC, "\x28\xB5\x2F\xFD" /* zstd */};
    char start[32] = "";
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(start, 1, sizeof start - 1, file) : 0;
    if (file)
        fclose(file);
    for (size_t i = 0; i < VRAM_COUNT(starts); i++)
        if (strncmp(start, starts[i], strlen(starts[i])) == 0)
            return true;
    if (!length)
        return access(format_string("%s" VRAM_BUFFER_SUFFIX, path), F_OK) == 0;
    if (strncmp(start, "<!DOCTYPE html>", strlen("<!DOCTYPE html>")) == 0)
        return false;

    uint64_t events = 0;
    struct reading reading = {.sink = {count_event, &events}};
    read_logs(&reading, (char *[]){(char *)path}, 1);
    reading_clear(&reading);
    return events != 0;
}

/* In `--html logs/r*.log` the output's name was forgotten, and the shell has put a log in its place. */
static bool spares_logs(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !is_a_log(path))
        return true;
    print_error("the output would overwrite %s, which is a log. Name another file for it, or remove that one first.",
                escape_text(path));
    return false;
}

static bool is_standard_output(const char *path)
{
    return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
}

static bool give_up(struct output *output)
{
    print_error("cannot write %s: %s.", escape_text(output->path), errno ? strerror(errno) : "a write failed");
    output_discard(output);
    return false;
}

static mode_t usual_mode(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* In the target's directory, since a rename cannot cross file systems. */
static FILE *open_temporary(struct output *output, mode_t mode)
{
    output->target = realpath(output->path, NULL);
    if (!output->target)
        output->target = allocate_formatted("%s", output->path);
    const char *slash = strrchr(output->target, '/');
    char *temporary =
        allocate_formatted("%.*s.vram-XXXXXX", slash ? (int)(slash + 1 - output->target) : 0, output->target);
    int fd = create_unfinished(temporary);
    if (fd < 0) {
        free(temporary);
        return NULL;
    }
    output->temporary = temporary;
    fchmod(fd, mode);
    return fdopen(fd, "w");
}

bool output_open(struct output *output, const char *path, char *const *inputs, size_t input_count)
{
    *output = (struct output){.path = path ? path : "-"};
    if (!spares_inputs(output->path, (const char *const *)inputs, input_count) ||
        !(is_standard_output(output->path) || spares_logs(output->path)))
        return false;

    struct stat old;
    if (is_standard_output(output->path))
        output->stream = stdout;
    else if (stat(output->path, &old) != 0)
        output->stream = errno == ENOENT ? open_temporary(output, usual_mode()) : NULL;
    else if (!S_ISREG(old.st_mode))
        output->stream = fopen(output->path, "we");
    else if (access(output->path, W_OK) == 0)
        output->stream = open_temporary(output, old.st_mode & 0777);
    return output->stream || give_up(output);
}

bool output_can_open(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return true; /* its reader would take a trial for the end */
    struct output trial;
    bool opened = output_open(&trial, path, NULL, 0);
    output_discard(&trial);
    return opened;
}

bool output_commit(struct output *output, const char *const *files_read, size_t file_count)
{
    if (output->stream == stdout)
        return true; /* its errors are noticed at exit */
    if (!spares_inputs(output->path, files_read, file_count)) {
        output_discard(output);
        return false;
    }
    errno = 0;
    bool written = !ferror(output->stream);
    written &= fclose(output->stream) == 0;
    output->stream = NULL;
    if (!written || (output->temporary && rename(output->temporary, output->target) != 0))
        return give_up(output);
    unfinished = NULL;
    output_discard(output);
    return true;
}

void output_discard(struct output *output)
{
    if (output->stream && output->stream != stdout)
        fclose(output->stream);
    remove_unfinished();
    unfinished = NULL;
    free(output->temporary);
    free(output->target);
    *output = (struct output){0};
}
