/* Turns the user's paths into the logs to read: opens directories, and leaves out the files that are only a part of a
 * log, so that nothing is read twice. */
#pragma once

#include "readers/input.h"

struct log_file {
    const char *path;  /* interned */
    bool in_directory; /* so it need not be a log at all */
};

struct log_files {
    struct log_file *files;
    size_t count;
    const char **omitted_paths; /* logs of other launches */
    size_t omitted_count;
    struct directory_listing {
        const char *directory; /* interned, like the names */
        const char **names;
        size_t count;
    } listing; /* a cache for launch.c */
};

void log_files_clear(struct log_files *found);

/* Dumps come last, so that the log of their process is known by then. Sets the reading's error if a path is of no
 * use. */
void gather_files(struct session *session, char *const *paths, size_t path_count, struct log_files *found);

/* Adds the files of a directory, or the logs of a file's launch. False, with errno set, if it is a directory that
 * cannot be read. */
bool list_files(const char *path, struct log_files *found);
void put_dumps_last(struct log_files *found); /* since a dump is left out if its process's log has been read */

const char *get_canonical_path(const char *path); /* the same interned text by any path to a file */
