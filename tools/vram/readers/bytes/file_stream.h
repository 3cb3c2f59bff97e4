/* A file's bytes in order, unpacked if it is gzip. */
#pragma once

#include "readers/input.h"

#include <zlib.h>

#define FILE_CHUNK_BYTES (64 * VRAM_KIB)

/* It must not move while it is open. */
struct file_stream {
    struct input *input;
    int descriptor;
    uint64_t offset; /* in the file */
    bool has_ended;

    unsigned char *compressed; /* NULL unless the file is gzip */
    z_stream inflater;
    bool in_member;
};

/* A whole chunk, unless the file ends or is rejected first. */
size_t file_stream_read(struct file_stream *file, char *into);
void file_stream_close(struct file_stream *file);
