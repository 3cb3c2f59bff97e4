/* Reads logs of any known format, into the event stream.
 *
 *   bytes/    files and directories, a log's parts, gzip, UTF-16, and what is no log at all
 *   lines/    lines, their prefixes, the format, and which process wrote each line
 *   log/  rmm/  torch/  plain.c    one format each
 *   symbols/  names from binaries
 *
 * file_reader.c takes one file through them, for read.c (once), follow.c (as it grows) and resolve.c. */
#pragma once

#include "event.h"

/* Warnings about the inputs: malformed lines with their count and first examples, a missing buffer
 * file, a truncated end. Each is a message that is safe to print. */
struct read_notes {
    const char **messages;
    size_t count;
    uint64_t malformed_line_count;
    const char **unread_files; /* they, or parts of them, could be logs, but are not read */
    size_t unread_count;
};

struct reading {
    struct event_sink sink;
    void (*progress)(void *context, uint64_t bytes_done, uint64_t bytes_total); /* may be NULL; gets sink.context */

    /* Filled in by read_logs. */
    struct process **processes;
    size_t process_count;
    const char **files; /* every file that was read, so that none is overwritten */
    size_t file_count;
    struct read_notes notes;
    const char *error; /* a message that is safe to print */
};

/* Each path is a file, a directory of logs, or "-" for standard input. False, with `error` set, if an input is missing,
 * unreadable, ambiguous or over a limit, or if there are no events. */
bool read_logs(struct reading *reading, char *const *paths, size_t path_count);
void reading_clear(struct reading *reading);
