/* What a log that is already on disk says of itself. The library uses it to decide whether a name is free, and the tool
 * to find the logs of one launch. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { VRAM_HEADER_READ_BYTES = 2048 }; /* enough for every key below */

/* A missing key is 0, except `rank`, which is -1. */
struct vram_stored_header {
    bool is_log; /* a dump is one too */
    bool is_dump;
    uint64_t run_id;
    uint64_t part;
    uint64_t start_epoch_us;
    uint64_t pid;
    uint64_t pid_start;
    uint64_t host_hash;
    uint64_t launch_id;
    int64_t rank;
    uint64_t rank_count;
    uint64_t job;
    uint64_t launcher_name_hash; /* of the Launch key */
};

/* `text` starts with the line, and is cut at its end. */
struct vram_stored_header vram_parse_header(char *text);
struct vram_stored_header vram_read_header(const char *path);
bool vram_has_trailer(const char *path);

/* Reads from a regular file only; from its end if `offset` is negative. Returns the byte count, or -1. */
ssize_t vram_read_file_at(const char *path, off_t offset, void *data, size_t bytes);

/* An exec keeps the process. */
bool vram_is_same_process(const struct vram_stored_header *a, const struct vram_stored_header *b);
/* Ranks that nothing in their launcher's variables tells apart from ranks of one launch. */
bool vram_is_same_rank_group(const struct vram_stored_header *a, const struct vram_stored_header *b);
