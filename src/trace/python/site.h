/* Sites that have Python frames. */
#pragma once

#include "trace/owner.h"

/* Returns the site of an allocation that this thread is making: the stack of `native`, a site of this call that may be
 * NULL, followed by the thread's Python frames. Without Python frames it returns `native`.
 * The site is named after the innermost line of the program's own, unless `native` has a source file or lies in one of
 * NVIDIA's libraries. */
struct vram_site *vram_python_extend_site(struct vram_site *native);
