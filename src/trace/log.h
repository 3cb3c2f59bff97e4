/* The log: event -> queue -> line -> sink. docs/log-format.md gives the lines.
 * Logging has two steps, so that a slow disk, pipe or callback blocks only the threads that have a line to write:
 *   1. vram_log_event, under the lock that orders the event, copies it into the queue.
 *   2. vram_log_flush, with no lock held, formats and writes what is queued, and runs the callback.
 * Nothing here can fail: an error in the sink stops the log with one warning. */
#pragma once

#include "config/settings.h"
#include "trace/event.h"
#include "trace/run.h"

extern VRAM_HIDDEN atomic_int vram_log_level;     /* 0 until vram_log_set_level; events are only sent above 0 */
extern VRAM_HIDDEN atomic_bool vram_log_was_used; /* the level has been above 0 */

void vram_log_event(const struct vram_event *event);
/* Logs a new tag for this thread's latest allocation, if `pointer` is at most `max_offset` bytes past its start. */
void vram_log_tag_latest_block(const void *pointer, size_t max_offset, const char *tag_text);
void vram_log_flush_slow(void);

/* Call it before returning to the program from anything that may have called the log: only then do the events survive
 * a kill. An exception from the callback passes through it, so the call's work must be complete. */
VRAM_INLINE void vram_log_flush(void)
{
    if (VRAM_UNLIKELY(atomic_load_explicit(&vram_log_was_used, memory_order_relaxed)))
        vram_log_flush_slow();
}

/* Records the log's path and the contents of its header. Opens nothing. The arguments live until vram_log_end. */
void vram_log_prepare(const struct vram_settings *settings, const struct vram_device_label *const *devices, int count);
/* Likewise for a device that is created later, before its first event. A known id is ignored. */
void vram_log_add_device(const struct vram_device_label *device);

/* Call it with every pool locked. The flush after the first level above 0 opens the log. Returns true if events were
 * not being logged and now are: the caller must then send every region and live block, as the two EXISTING kinds. */
bool vram_log_set_level(int level);

/* Writes the trailer and closes. A log that this process prepares later continues the same run. */
void vram_log_end(void);
/* For a destructor. Ends the log once the other modules' destructors have run; later events are discarded. */
void vram_log_end_at_exit(void);

void vram_log_set_callback(vram_log_callback callback, void *context);
bool vram_log_in_callback(void); /* is this thread inside it? */

/* Around fork, after every pool's lock. The child closes its parent's log and is left prepared, at level 0. */
void vram_log_before_fork(void);
void vram_log_after_fork(bool in_child);
