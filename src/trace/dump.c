#include "trace/dump.h"

#include "base/error.h"
#include "base/text.h"
#include "trace/cancel.h"
#include "trace/path.h"
#include "trace/run.h"
#include "trace/stored_log.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool grow_header(struct vram_dump *dump)
{
    char *header = realloc(dump->header, dump->header_bytes + VRAM_LINES_MAX);
    dump->header = header ? header : dump->header;
    dump->is_out_of_memory |= !header;
    return header;
}

void vram_dump_begin(struct vram_dump *dump)
{
    VRAM_NO_CANCELLATION;
    struct vram_header header = {.run = vram_run_begin(), .level = VRAM_DETAILED_LEVEL, .dump = true};
    *dump = (struct vram_dump){.run_id = header.run.id};
    for (int device = -1; device < vram_run_count_devices() && grow_header(dump); device++) {
        char *cursor = dump->header + dump->header_bytes;
        char *end = device < 0 ? vram_format_header(cursor, &header) : vram_format_device(cursor, device);
        dump->header_bytes += (size_t)(end - cursor);
    }
}

void vram_dump_add_event(void *dump, const struct vram_event *event)
{
    struct vram_dump *self = dump;
    self->is_out_of_memory |= !vram_queue_push(&self->events, event, (struct vram_stamp){0});
}

static int write_lines(struct vram_dump *dump, int fd, bool is_exclusive)
{
    struct vram_batch batch = vram_batch_begin(fd);
    if (!batch.buffer)
        return batch.error;
    batch.process_id = is_exclusive ? 0 : dump->run_id;
    for (size_t offset = 0, length; offset < dump->header_bytes; offset += length) {
        const char *line = dump->header + offset;
        length = (size_t)((const char *)rawmemchr(line, '\n') - line) + 1;
        vram_batch_commit(&batch, mempcpy(vram_batch_get_cursor(&batch), line, length));
    }
    vram_batch_add_modules(&batch);
    struct vram_formatter formatter = {.level = VRAM_DETAILED_LEVEL};
    for (struct vram_queued_event *next; (next = vram_queue_peek(&dump->events)); vram_queue_pop(&dump->events, next))
        vram_batch_commit(&batch,
                          vram_format_event(vram_batch_get_cursor(&batch), &formatter, &next->event, &next->stamp));
    vram_batch_commit(&batch,
                      vram_format_trailer(vram_batch_get_cursor(&batch), dump->run_id, (int64_t)batch.line_count - 1));
    return vram_batch_end(&batch);
}

/* These two return an errno, or 0. */
static int remove_previous_dump(const char *path, int fd)
{
    if (lseek(fd, 0, SEEK_END) == 0)
        return 0;
    if (!vram_read_header(path).is_dump)
        return EEXIST;
    return ftruncate(fd, 0) == 0 ? 0 : errno;
}

static int write_file(struct vram_dump *dump, const char *path)
{
    bool is_exclusive;
    int fd = vram_path_open(path, &is_exclusive);
    if (fd < 0)
        return errno;
    int error = is_exclusive ? remove_previous_dump(path, fd) : 0;
    if (!error)
        error = write_lines(dump, fd, is_exclusive);
    if (is_exclusive)
        vram_path_unlock(fd);
    return close(fd) != 0 && !error ? errno : error;
}

vram_status vram_dump_finish(struct vram_dump *dump, const char *path)
{
    VRAM_NO_CANCELLATION;
    int error = dump->is_out_of_memory ? ENOMEM
                : path                 ? write_file(dump, path)
                                       : write_lines(dump, STDERR_FILENO, false);
    free(dump->header);
    vram_queue_clear(&dump->events);
    if (!error)
        return VRAM_OK;
    const char *cause = error == EWOULDBLOCK ? "a log is being written there"
                        : error == EEXIST    ? "the file exists and is not a dump, so it is left unchanged"
                                             : strerror(error);
    return VRAM_FAIL(error == ENOMEM ? VRAM_ERR_OUT_OF_MEMORY : VRAM_ERR_INVALID_ARGUMENT,
                     "Cannot write the dump to %s: %s.", path ? vram_escape_string(path).text : "stderr", cause);
}
