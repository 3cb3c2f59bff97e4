/* What the exported calls share in handling their arguments. */
#pragma once

#include "base/error.h"
#include "trace/python/site.h"

#include <string.h>

/* The structs as first released, which is what the calls without a size assume. */
#define VRAM_SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

/* Fills a caller's struct of any version: it gets the fields that it knows, and zeros in those that we do not. */
static inline vram_status vram_copy_out(void *out, size_t size, const void *ours, size_t our_size)
{
    if (!out)
        return VRAM_NULL_ARGUMENT("out");
    memset(out, 0, size);
    memcpy(out, ours, vram_min(size, our_size));
    return VRAM_OK;
}

/* Where a call came from. */
struct vram_origin {
    const char *file; /* may be NULL */
    int line;
    const void *caller;
};

/* Only in an exported function itself, whose return address is in the program. */
#define VRAM_ORIGIN(file, line) ((struct vram_origin){file, line, __builtin_return_address(0)})

VRAM_INLINE struct vram_site *vram_site_from(struct vram_origin origin, bool with_stack)
{
    const void *key = origin.file ? origin.file : origin.caller;
    int line = !origin.file ? VRAM_NO_LINE : origin.line < 0 ? 0 : origin.line;
    return with_stack ? vram_python_extend_site(vram_site_get_with_stack(key, line, origin.caller))
                      : vram_site_get(key, line);
}
