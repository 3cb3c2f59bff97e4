/* The site of a hooked call: the first frame outwards that is not in a library which only forwards the call. */
#pragma once

#include "trace/owner.h"

/* `caller` is a return address. */
struct vram_site *vram_find_external_site(const void *caller, bool with_stack);

/* Likewise without a stack, and with no lock where cudart is the only such library. `slot` holds `caller`. */
struct vram_site *vram_find_external_site_fast(const void *caller, const void *const *slot);
