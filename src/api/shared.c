/* Pinned and managed memory: each call is a request on the logical device of its kind. */
#include "api/arguments.h"
#include "runtime/thread.h"

static vram_status allocate_shared(void **out, size_t bytes, enum vram_name_kind kind, struct vram_origin origin)
{
    if (!out)
        return VRAM_NULL_ARGUMENT("out");
    *out = NULL;
    struct vram_pool *pool = NULL;
    vram_status status = vram_start();
    if (status != VRAM_OK || bytes == 0 ||
        (status = vram_select_shared((struct vram_device_name){kind, VRAM_CURRENT_GPU}, &pool)) != VRAM_OK)
        return status;
    vram_request request = {.bytes = bytes,
                            .device = vram_layout_handle(&vram_runtime.layout, pool),
                            .caller = origin.file ? NULL : origin.caller};
    return vram_allocate_at(out, &request, sizeof request, origin.file, origin.line);
}

vram_status vram_malloc_pinned_at(void **out, size_t bytes, const char *file, int line)
{
    return allocate_shared(out, bytes, VRAM_NAME_PINNED, VRAM_ORIGIN(file, line));
}

vram_status vram_malloc_managed_at(void **out, size_t bytes, const char *file, int line)
{
    return allocate_shared(out, bytes, VRAM_NAME_MANAGED, VRAM_ORIGIN(file, line));
}

/* The brackets keep the header's macros away. */
vram_status(vram_malloc_pinned)(void **out, size_t bytes)
{
    return allocate_shared(out, bytes, VRAM_NAME_PINNED, VRAM_ORIGIN(NULL, 0));
}

vram_status(vram_malloc_managed)(void **out, size_t bytes)
{
    return allocate_shared(out, bytes, VRAM_NAME_MANAGED, VRAM_ORIGIN(NULL, 0));
}
