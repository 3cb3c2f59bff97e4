/* Fork and exit. */
#pragma once

#include <stdbool.h>

/* Idempotent, and run by a constructor. The preloaded library may need it before that constructor has run. */
void vram_register_fork_handlers(void);

/* Once it has attached, the preloaded library calls these from its own fork handlers. */
void vram_before_fork(void);
void vram_after_fork(bool in_child);
