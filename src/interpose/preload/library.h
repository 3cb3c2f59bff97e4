/* Finds the process's libvram, or loads the one that is installed beside this library. */
#pragma once

#include "base/compiler.h"
#include "interpose/hook_table.h"

#include <stdatomic.h>

/* NULL until vram_attach_library succeeds. The hooks then only forward their calls. */
extern VRAM_HIDDEN _Atomic(const struct vram_hook_table *) vram_attached_hooks;

/* Takes the loader's lock, so no allocation hook may call it. */
void vram_attach_library(void);

/* Also takes that lock. NULL unless this library is in LD_PRELOAD. */
const struct vram_hook_table *vram_load_library_if_preloaded(void);

/* False if the C library's dlsym comes first, as when NVTX or a plug-in has loaded this library. */
bool vram_is_interposing(void);
