/* Many lines for one file descriptor, gathered into few writes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct vram_batch {
    int fd;              /* negative: only count the bytes */
    int error;           /* the first errno, or 0 */
    uint64_t process_id; /* unless 0, the stream is shared: each line gets this as its Process key, and its own write */
    size_t total_bytes;
    size_t line_count;
    size_t pending_bytes;
    char *buffer;
};

/* If the host is out of memory, `error` says so and `buffer` is NULL. */
struct vram_batch vram_batch_begin(int fd);
/* Format one line of up to VRAM_LINES_MAX bytes at the cursor, and pass its end to vram_batch_commit. */
char *vram_batch_get_cursor(const struct vram_batch *batch);
void vram_batch_commit(struct vram_batch *batch, char *end);
/* Writes the rest, and leaves the descriptor open. Returns `error`. */
int vram_batch_end(struct vram_batch *batch);
