/* A mark neither starts the library nor opens the log, so the first few are kept until it opens. Both calls need the
 * runtime's mutex. */
#pragma once

#include "trace/event.h"

void vram_keep_early_mark(const struct vram_event *mark);
void vram_flush_early_marks(void);
