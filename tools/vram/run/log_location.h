/* Where a traced program's logs go, and which files there are its own. */
#pragma once

#include <glob.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct log_location {
    char *directory; /* created for this run; NULL if the user named the file */
    char *pattern;   /* for VRAM_TRACE_FILE: absolute, so that the program may change its directory */
    char *wildcard;
    bool is_stream;             /* a pipe, a device or the tool's own output: it is not rotated or read back */
    struct stat *earlier_files; /* those that matched before the run */
    size_t earlier_count;
    glob_t matches;
    char **logs;
    size_t log_count;
    size_t empty_count; /* of the files that were created, but not written */
};

/* `pattern` is the user's, or NULL for a new directory. On failure it prints the cause and returns false; the location
 * must be cleared either way. */
bool log_location_prepare(struct log_location *location, const char *pattern, const char *program);

/* Why no log can be written there now, as text; NULL if one can. */
const char *log_location_find_write_error(const struct log_location *location);

/* Fills in `logs` with those that have been written since, and announces those of another launch. */
void log_location_collect(struct log_location *location, uint64_t launch_id);

/* Also removes the directory, if it is empty. */
void log_location_clear(struct log_location *location);
