/* A file's bytes, a buffer at a time: decompressed if it is gzip, as UTF-8 if it is UTF-16, and with what a killed
 * process left in its buffer file at the end. */
#pragma once

#include "readers/bytes/file_stream.h"
#include "readers/bytes/parts.h"

#include <iconv.h>

struct source {
    char *data; /* the bytes from `start` to `end` are unread, and a NUL follows them */
    size_t start;
    size_t end;
    bool exhausted;
    bool may_grow; /* so a last line with no end is left for later */

    size_t capacity;
    struct input *input;
    struct file_stream file;
    bool file_is_read;
    uint64_t file_bytes; /* 0 for a pipe */
    struct unflushed unflushed;
    uint64_t position; /* in the decompressed bytes */
    iconv_t decoder;   /* NULL unless the file starts with UTF-16's byte order mark */
    struct buffer undecoded;
};

/* Takes over the file, and reads the first buffer. False if the input is rejected; close the source either way. */
bool source_open(struct source *source, struct input *input, const struct open_file *file);

/* Continues with what a job has added to the file, or to its buffer file, since the source was exhausted. */
void source_resume(struct source *source, const struct open_file *file);

/* Keeps the unread bytes, which may move, and reads more. False if there are no more. */
bool source_refill(struct source *source);
void source_close(struct source *source);
