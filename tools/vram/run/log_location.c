#include "run/log_location.h"

#include "base/error.h"
#include "cli/format.h"
#include "cli/terminal.h"
#include "trace/file_format.h"
#include "trace/path.h"
#include "trace/stored_log.h"
#include "util/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_NAME_LENGTH = 40 };

/* "vram-solver-20260301-093000", and then "...-2" for a second run in that second. */
static char *create_directory_in(const char *parent, const char *program)
{
    char name[MAX_NAME_LENGTH + 1], timestamp[32];
    snprintf(name, sizeof name, "%s", basename(program));
    for (char *at = name; *(at += strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."));)
        *at = '_';
    time_t now = time(NULL);
    strftime(timestamp, sizeof timestamp, "%Y%m%d-%H%M%S", localtime(&now));
    for (int attempt = 1;; attempt++) {
        const char *directory =
            format_string("%svram-%s-%s%s", parent, name, timestamp, attempt > 1 ? format_string("-%d", attempt) : "");
        if (mkdir(directory, 0777) == 0)
            return allocate_formatted("%s", directory);
        if (errno != EEXIST)
            return NULL;
    }
}

/* Here if it can be, since other nodes of a cluster see this directory but not this node's temporary files. */
static char *create_directory(const char *program)
{
    const char *temporary = get_environment_variable("TMPDIR");
    char *directory = create_directory_in("", program);
    if (!directory)
        directory = create_directory_in(format_string("%s/", temporary ? temporary : P_tmpdir), program);
    if (!directory)
        print_error("cannot create a directory for the logs: %s. Name a file with --trace-file.", strerror(errno));
    return directory;
}

/* Each of the `special` characters gets `escape` before it. */
static const char *escape_characters(const char *text, const char *special, char escape)
{
    const char *result = "";
    for (size_t length; text[length = strcspn(text, special)]; text += length + 1)
        result = format_string("%s%.*s%c%c", result, (int)length, text, escape, text[length]);
    return format_string("%s%s", result, text);
}

static char *make_absolute(const char *pattern)
{
    char *current_directory = *pattern == '/' ? NULL : getcwd(NULL, 0);
    char *whole = current_directory
                      ? allocate_formatted("%s/%s", escape_characters(current_directory, "%", '%'), pattern)
                      : allocate_formatted("%s", pattern);
    free(current_directory);
    return whole;
}

static char *make_wildcard(const char *pattern)
{
    const char *wildcard = "", *rest = escape_characters(pattern, "*?[\\", '\\');
    for (const char *sign; (sign = strchr(rest, '%')); rest = sign + 1) {
        bool known = sign[1] && strchr("phrj%", sign[1]);
        wildcard = format_string("%s%.*s%s", wildcard, (int)(sign - rest), rest, known && sign[1] != '%' ? "*" : "%");
        sign += known;
    }
    return allocate_formatted("%s%s", wildcard, rest);
}

/* A process that finds the name taken adds ".PID". */
static void find_matches(struct log_location *location)
{
    globfree(&location->matches);
    glob(location->wildcard, 0, NULL, &location->matches);
    glob(format_string("%s.[0-9]*", location->wildcard), GLOB_APPEND, NULL, &location->matches);
}

/* The part of the pattern before its first placeholder, as a path. */
static const char *get_fixed_prefix(const char *pattern, bool *is_whole_pattern)
{
    const char *prefix = "";
    for (const char *sign; (sign = strchr(pattern, '%')); pattern = sign + 1 + (sign[1] == '%')) {
        *is_whole_pattern = !sign[1] || !strchr("phrj", sign[1]);
        prefix = format_string("%s%.*s", prefix, (int)(sign - pattern) + *is_whole_pattern, pattern);
        if (!*is_whole_pattern)
            return prefix;
    }
    *is_whole_pattern = true;
    return format_string("%s%s", prefix, pattern);
}

/* Creating a file can succeed on a full disk, so it also writes a block. */
const char *log_location_find_write_error(const struct log_location *location)
{
    static const char block[4096];
    bool is_whole_pattern;
    const char *prefix = get_fixed_prefix(location->pattern, &is_whole_pattern);
    char *probe = allocate_formatted("%.*s.vram-XXXXXX", (int)(basename(prefix) - prefix), prefix);
    int error = vram_path_create_directories(probe);
    int descriptor = error ? -1 : mkstemp(probe);
    if (descriptor >= 0) {
        error = vram_write_all(descriptor, block, sizeof block);
        error = close(descriptor) != 0 && !error ? errno : error;
        unlink(probe);
    } else if (!error && !(errno == EACCES && access(prefix, W_OK) == 0)) { /* an existing log needs no new file */
        error = errno;
    }
    free(probe);
    return error ? strerror(error) : NULL;
}

static bool is_standard_stream(const char *path)
{
    struct stat output, errors;
    return (fstat(STDOUT_FILENO, &output) == 0 && vram_path_matches(path, &output)) ||
           (fstat(STDERR_FILENO, &errors) == 0 && vram_path_matches(path, &errors));
}

/* Finds before the program starts what would otherwise cost the whole run. */
static bool validate_location(struct log_location *location)
{
    struct stat status;
    bool is_whole_pattern;
    const char *path = get_fixed_prefix(location->pattern, &is_whole_pattern), *cause = NULL;
    bool exists = is_whole_pattern && stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        cause = "it is a directory. Name a file in it, such as %r.log";
    else if (exists && (!S_ISREG(status.st_mode) || is_standard_stream(path)))
        location->is_stream = true;
    else if (exists && status.st_size > 0 && !vram_read_header(path).is_log)
        cause = "it exists and is not a log, so it is left unchanged";
    else
        cause = log_location_find_write_error(location);
    if (cause)
        print_error("cannot write the log %s: %s.", escape_text(location->pattern), cause);
    return !cause;
}

bool log_location_prepare(struct log_location *location, const char *pattern, const char *program)
{
    *location = (struct log_location){0};
    if (!pattern && !(location->directory = create_directory(program)))
        return false;
    if (!pattern)
        pattern = format_string("%s/%%h-%%p.log", escape_characters(location->directory, "%", '%'));
    location->pattern = make_absolute(pattern);
    location->wildcard = make_wildcard(pattern);
    find_matches(location);
    struct stat status;
    for (size_t i = 0; i < location->matches.gl_pathc; i++)
        if (stat(location->matches.gl_pathv[i], &status) == 0)
            APPEND(location->earlier_files, location->earlier_count, status);
    return validate_location(location);
}

static bool is_unchanged(const struct log_location *location, const struct stat *now)
{
    for (const struct stat *earlier = location->earlier_files;
         earlier && earlier < location->earlier_files + location->earlier_count; earlier++)
        if (earlier->st_dev == now->st_dev && earlier->st_ino == now->st_ino && earlier->st_size == now->st_size &&
            earlier->st_mtim.tv_sec == now->st_mtim.tv_sec && earlier->st_mtim.tv_nsec == now->st_mtim.tv_nsec)
            return true;
    return false;
}

/* LOG.1 is read with LOG. */
static bool is_rotated_file(const char *path)
{
    size_t length = strlen(path) - vram_min(strlen(path), strlen(VRAM_ROTATED_SUFFIX));
    return strcmp(path + length, VRAM_ROTATED_SUFFIX) == 0 &&
           vram_read_header(format_string("%.*s", (int)length, path)).run_id == vram_read_header(path).run_id;
}

/* The program's own files may match the pattern too. */
static void find_new_logs(struct log_location *location)
{
    find_matches(location);
    for (size_t i = 0; i < location->matches.gl_pathc; i++) {
        char *path = location->matches.gl_pathv[i];
        struct stat status;
        if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || is_unchanged(location, &status))
            continue;
        location->empty_count += status.st_size == 0;
        if (vram_read_header(path).is_log && !is_rotated_file(path) && !strstr(basename(path), VRAM_CRASHED_SUFFIX))
            APPEND(location->logs, location->log_count, path);
    }
}

/* A launcher may not have forwarded VRAM_LAUNCH. So a log is another launch's only beside one that is known to be ours.
 */
void log_location_collect(struct log_location *location, uint64_t launch_id)
{
    find_new_logs(location);
    struct vram_stored_header own = {0};
    for (size_t i = 0; !location->directory && i < location->log_count && own.launch_id != launch_id; i++)
        own = vram_read_header(location->logs[i]);
    if (own.launch_id != launch_id)
        return;
    size_t count = 0;
    for (size_t i = 0; i < location->log_count; i++) {
        struct vram_stored_header header = vram_read_header(location->logs[i]);
        if (header.launch_id == launch_id || vram_is_same_rank_group(&header, &own))
            location->logs[count++] = location->logs[i];
        else
            print_error("%s was written meanwhile by another launch.", quote_shell_word(location->logs[i]));
    }
    location->log_count = count;
}

void log_location_clear(struct log_location *location)
{
    if (location->directory)
        rmdir(location->directory);
    globfree(&location->matches);
    free((void *)location->logs);
    free(location->earlier_files);
    free(location->wildcard);
    free(location->pattern);
    free(location->directory);
}
