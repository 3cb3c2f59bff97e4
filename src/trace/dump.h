/* A list of live blocks in the log's format, apart from the log itself. It is copied first and written later, so that a
 * slow destination blocks no other thread. */
#pragma once

#include "trace/queue.h"

struct vram_dump {
    uint64_t run_id;
    char *header; /* with the device lines */
    size_t header_bytes;
    struct vram_queue events;
    bool is_out_of_memory;
};

/* Needs vram_log_prepare, and that no device is added until the last vram_dump_add_event. */
void vram_dump_begin(struct vram_dump *dump);
/* Takes a vram_dump, and an event of an EXISTING kind. It only copies. */
void vram_dump_add_event(void *dump, const struct vram_event *event);
/* Writes the dump and frees it. A NULL path is stderr. An existing file is replaced only if it is empty or a dump. */
vram_status vram_dump_finish(struct vram_dump *dump, const char *path);
