/* Where the log's text goes: stderr, a pipe, or a file with a buffer that outlives the process.
 * It needs the writer's lock. An error stops it with one warning, after which writes do nothing. */
#pragma once

#include "trace/batch.h"
#include "trace/run.h"

enum vram_sink_start { VRAM_SINK_EMPTY, VRAM_SINK_AFTER_SHUTDOWN, VRAM_SINK_AFTER_EXEC };

/* What the writer reads on every event. */
extern VRAM_HIDDEN struct vram_sink_status {
    bool is_stderr;
    bool is_exclusive;       /* a regular file that this process has locked */
    bool was_truncated;      /* by another program */
    size_t part_limit_bytes; /* 0 if the log does not rotate */
    size_t written_bytes;
    size_t pending_bytes;
} vram_sink;

/* An empty pattern is stderr; a maximum of 0 is none. The sink keeps `header`, and updates its part and `buffered`; and
 * its run, if the file has this process's log from before an exec. */
enum vram_sink_start vram_sink_open(const char *pattern, size_t max_bytes, struct vram_header *header);
void vram_sink_close(void);
/* Closes the parent's files untouched. The child's own log will not take their name. */
void vram_sink_reset_in_child(bool is_consistent);

/* Format whole lines of up to twice VRAM_LINES_MAX bytes at the cursor, and pass their end to vram_sink_commit. They
 * are never split between two writes. */
char *vram_sink_get_cursor(void);
void vram_sink_commit(const char *end, uint64_t monotonic_us);
void vram_sink_flush(void); /* also detects a truncation */

/* Rotation. Add the new part's first lines to the batch, between these two. Wherever the process dies, the log's name
 * belongs to a file that can be read alone. */
bool vram_sink_begin_part(struct vram_batch *batch);
void vram_sink_finish_part(struct vram_batch *batch);
