/* The program's log callback. Lines are queued here, so that it runs with no pool locked and can throw. */
#pragma once

#include "base/compiler.h"
#include "vram.h"

#include <stdatomic.h>

/* These need the writer's lock. Setting waits for a call that is in progress. */
extern VRAM_HIDDEN bool vram_callback_is_set;
void vram_callback_set(vram_log_callback callback, void *context);
void vram_callback_add_lines(const char *lines, const char *end);

extern VRAM_HIDDEN atomic_int vram_callback_line_count; /* queued, or in the call that is in progress */

VRAM_INLINE bool vram_callback_has_lines(void)
{
    return atomic_load_explicit(&vram_callback_line_count, memory_order_acquire);
}

/* Passes it the queued lines, from one thread at a time. Once exit has begun, they are discarded. */
void vram_callback_run(void);

void vram_callback_before_fork(void);
void vram_callback_after_fork(bool in_child);
