/* Turns events into the lines of a log, and adds those that open and close it and each of its parts.
 * Everything here needs the writer's lock in log.c, unless it says otherwise. */
#pragma once

#include "config/settings.h"
#include "trace/line.h"

void vram_writer_prepare(const struct vram_settings *settings);
/* The first LEVEL event opens the log. The stamp has the monotonic clock's time, and is overwritten. */
void vram_writer_write(const struct vram_event *event, struct vram_stamp *stamp);
void vram_writer_count_lost_event(void); /* needs no lock */
void vram_writer_close(void);
/* Unless `is_consistent`, another thread was writing at the fork. */
void vram_writer_reset_in_child(bool is_consistent);
