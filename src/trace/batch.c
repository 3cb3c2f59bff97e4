#include "trace/batch.h"

#include "base/error.h"
#include "trace/line.h"

#include <errno.h>
#include <stdlib.h>

enum { WRITE_BYTES = 32768 };

struct vram_batch vram_batch_begin(int fd)
{
    char *buffer = malloc(WRITE_BYTES + VRAM_LINES_MAX);
    return (struct vram_batch){.fd = fd, .error = buffer ? 0 : ENOMEM, .buffer = buffer};
}

char *vram_batch_get_cursor(const struct vram_batch *batch)
{
    return batch->buffer + batch->pending_bytes;
}

static void write_pending(struct vram_batch *batch)
{
    if (batch->fd >= 0 && !batch->error)
        batch->error = vram_write_all(batch->fd, batch->buffer, batch->pending_bytes);
    batch->pending_bytes = 0;
}

void vram_batch_commit(struct vram_batch *batch, char *end)
{
    if (batch->process_id)
        end = vram_append_process_key(vram_batch_get_cursor(batch), end, batch->process_id);
    size_t bytes = (size_t)(end - vram_batch_get_cursor(batch));
    batch->total_bytes += bytes;
    batch->line_count++;
    batch->pending_bytes += bytes;
    if (batch->pending_bytes >= WRITE_BYTES || batch->process_id)
        write_pending(batch);
}

int vram_batch_end(struct vram_batch *batch)
{
    write_pending(batch);
    free(batch->buffer);
    batch->buffer = NULL;
    return batch->error;
}
