/* Pointer queries, and copies between devices. */
#include "api/pointers.h"

#include "api/allocate.h"
#include "base/text.h"
#include "runtime/thread.h"

static vram_status find_block(const void *pointer, struct vram_location *location)
{
    vram_status status = vram_check_caller();
    if (status == VRAM_OK && vram_locate_pointer(pointer, location) != VRAM_IN_BLOCK)
        return VRAM_FAIL(VRAM_ERR_INVALID_POINTER, "%p is not in a live block of libvram's.", pointer);
    return status;
}

/* Wrappers ask before every free, so the likeliest pool is asked before the index. */
enum vram_pointer_class vram_classify_pointer(const void *pointer, struct vram_location *location)
{
    if (!pointer || !vram_has_started() || vram_check_caller() != VRAM_OK)
        return VRAM_NOT_OWNED;
    struct vram_pool *pool = vram_guess_pool_unless_reset();
    enum vram_pointer_class result =
        pool && vram_pool_lookup(pool, pointer, location) ? VRAM_IN_BLOCK : vram_locate_pointer(pointer, location);
    /* After a reset the address may belong to another allocator. */
    return result != VRAM_NOT_OWNED && vram_pool_handle_reset(location->pool) ? vram_locate_pointer(pointer, location)
                                                                              : result;
}

bool vram_owns(const void *ptr)
{
    struct vram_location location;
    return vram_classify_pointer(ptr, &location) == VRAM_IN_BLOCK;
}

vram_status vram_pointer_describe_sized(const void *ptr, vram_pointer_info *out, size_t size)
{
    struct vram_location found;
    vram_status status = find_block(ptr, &found);
    if (status != VRAM_OK)
        return status;
    vram_tag_retain(found.block.tag); /* never dropped: the caller may keep its text */
    vram_pointer_info info = {
        .device = vram_layout_handle(&vram_runtime.layout, found.pool),
        .block = found.block.pointer,
        .bytes = found.block.bytes,
        .rows = found.block.rows,
        .cols = found.block.cols,
        .leading_dimension = found.block.leading_dimension,
        .region_base = found.region_base,
        .region_offset = (uintptr_t)ptr - (uintptr_t)found.region_base,
        .site = found.block.site->text,
        .tag = found.block.tag ? found.block.tag->text : NULL,
        .type = found.block.type,
    };
    return vram_copy_out(out, size, &info, sizeof info);
}

vram_status(vram_pointer_describe)(const void *ptr, vram_pointer_info *out)
{
    return vram_pointer_describe_sized(ptr, out, VRAM_SIZE_THROUGH(vram_pointer_info, unused));
}

/* Checks one operand of a copy. `gpu` is for a GPU's own memory, and `host_accessible_gpu` for pinned or managed
 * memory. */
static vram_status check_copy_operand(const char *role, const void *pointer, size_t bytes, struct vram_gpu **gpu,
                                      struct vram_gpu **host_accessible_gpu)
{
    struct vram_location found;
    if (!pointer)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "The copy's %s is NULL.", role);
    enum vram_pointer_class where = vram_classify_pointer(pointer, &found);
    if (where == VRAM_NOT_OWNED)
        return VRAM_OK;
    const struct vram_pool *pool = found.pool;
    if (where == VRAM_IN_FREE_SPACE)
        return VRAM_FAIL(VRAM_ERR_INVALID_POINTER, "The copy's %s, %p, is in %s's pool but not in a live block.", role,
                         pointer, vram_pool_get_label(pool)->name);
    size_t remaining_bytes = found.block.bytes - ((uintptr_t)pointer - (uintptr_t)found.block.pointer);
    if (bytes > remaining_bytes)
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT,
                         "A copy of %zu bytes would run past its %s: only %zu are left of the block allocated at %s.",
                         bytes, role, remaining_bytes, vram_escape_string(found.block.site->text).text);
    *gpu = vram_pool_get_provider(pool)->ops->is_host_memory ? NULL : vram_pool_get_gpu(pool);
    *host_accessible_gpu =
        vram_pool_get_provider(pool)->host_accessible ? vram_pool_get_gpu(pool) : *host_accessible_gpu;
    return vram_pool_get_gpu(pool)->sticky_error ? vram_gpu_report_sticky_error(vram_pool_get_gpu(pool)) : VRAM_OK;
}

vram_status vram_copy(void *to, const void *from, size_t bytes)
{
    struct vram_gpu *to_gpu = NULL;
    struct vram_gpu *from_gpu = NULL;
    struct vram_gpu *host_accessible_gpu = NULL;
    vram_status status = vram_check_caller();
    if (status != VRAM_OK || bytes == 0 ||
        (status = check_copy_operand("destination", to, bytes, &to_gpu, &host_accessible_gpu)) != VRAM_OK ||
        (status = check_copy_operand("source", from, bytes, &from_gpu, &host_accessible_gpu)) != VRAM_OK)
        return status;
    struct vram_gpu *gpu = to_gpu ? to_gpu : from_gpu ? from_gpu : host_accessible_gpu;
    if (gpu)
        return gpu->ops->copy_memory(gpu, to, to_gpu, from, from_gpu, bytes);
    memmove(to, from, bytes);
    return VRAM_OK;
}

static vram_status copy_block_to_device(void **out, const void *block, vram_device *device, bool always_new,
                                        struct vram_origin origin)
{
    if (!out)
        return VRAM_NULL_ARGUMENT("out");
    *out = NULL;
    struct vram_pool *target = NULL;
    struct vram_location found;
    vram_status status = vram_start_and_select(device, &target);
    if (status != VRAM_OK || !block || (status = find_block(block, &found)) != VRAM_OK)
        return status;
    if (found.block.pointer != block)
        return VRAM_FAIL(VRAM_ERR_INVALID_POINTER, "%p is inside the block at %p. Only whole blocks can be moved.",
                         block, found.block.pointer);
    if (found.pool == target && !always_new) {
        *out = found.block.pointer;
        return VRAM_OK;
    }

    void *copy = NULL;
    status = vram_allocate_like(&copy, &found.block, vram_layout_handle(&vram_runtime.layout, target), origin);
    if (status == VRAM_OK && (status = vram_copy(copy, block, found.block.bytes)) != VRAM_OK)
        vram_pool_free(target, &(struct vram_pool_free){.pointer = copy, .stream = VRAM_SYNCHRONOUS});
    *out = status == VRAM_OK ? copy : NULL;
    return status;
}

vram_status vram_copy_to_at(void **out, const void *block, vram_device *device, const char *file, int line)
{
    return copy_block_to_device(out, block, device, true, VRAM_ORIGIN(file, line));
}

vram_status vram_ensure_on_at(void **out, void *block, vram_device *device, const char *file, int line)
{
    return copy_block_to_device(out, block, device, false, VRAM_ORIGIN(file, line));
}

vram_status(vram_copy_to)(void **out, const void *block, vram_device *device)
{
    return copy_block_to_device(out, block, device, true, VRAM_ORIGIN(NULL, 0));
}

vram_status(vram_ensure_on)(void **out, void *block, vram_device *device)
{
    return copy_block_to_device(out, block, device, false, VRAM_ORIGIN(NULL, 0));
}
