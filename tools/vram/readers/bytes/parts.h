/* The files that make up one log: LOG, its rotated file LOG.1 (or LOG.PID.1, if that name was taken) and its buffer
 * file LOG.buf. A running job changes them at any moment, so they are opened together and matched by what they hold.
 * Paths are interned. */
#pragma once

#include "readers/input.h"
#include "readers/scan.h"
#include "trace/stored_log.h"

struct log_header {
    bool is_empty;
    bool is_dump; /* or one of PyTorch's snapshots */
    uint64_t run; /* UNKNOWN if the file does not start with a header */
    uint64_t part;
    uint64_t pid;
};

struct open_file {
    const char *path;
    int descriptor; /* -1 if it is not open */
    int error;      /* and why */
    struct log_header first;
};

/* The text of a buffer file, and where in the log it belongs. */
struct unflushed {
    const char *path; /* NULL if there is no buffer file, even of another run */
    bool is_of_this_run;
    char *text;
    size_t length;
    uint64_t log_offset;
};

bool is_regular(const char *path);
static inline bool has_pickle_signature(const char *data)
{
    return data[0] == '\x80' && data[1] >= 2 && data[1] < 16;
}

struct log_header read_log_header(const char *path);
struct vram_stored_header read_stored_header(const char *path); /* of a file that libvram opened; it may be gzipped */
uint64_t get_log_size(const char *path);                        /* with its rotated file */

/* The log that this file only serves: as its buffer, or as what a rotation leaves for a moment, or permanently after a
 * crash. NULL if the file stands for itself. */
const char *find_owning_log(const char *path);
const char *find_current_file(const char *path); /* or NULL */

struct open_file open_file(const char *path);
void open_log_files(const char *path, struct open_file *older,
                    struct open_file *newer); /* no older: its path is NULL */
bool is_locked(const struct open_file *file); /* by a job that is writing it */

/* Call it before reading the log, which then holds whatever the job has flushed since. The caller frees the text. */
struct unflushed load_unflushed(const struct open_file *log);
