#include "pool/fill.h"

#include "base/error.h"
#include "base/text.h"
#include "pool/state.h"

#include <string.h>

enum {
    NAN_BYTE = 0xFF, /* repeated, a NaN of every width */
    GUARD_BYTE = 0xA5,
};

/* No work is pending when it is filled, so the CPU does that, and waits for no stream. */
static bool is_pinned(const struct vram_pool *pool)
{
    return pool->provider->ops == &vram_pinned_memory;
}

static vram_status fill(struct vram_pool *pool, char *to, int byte, size_t bytes, struct vram_stream_ref stream)
{
    struct vram_gpu *gpu = pool->gpu;
    if (is_pinned(pool)) {
        memset(to, byte, bytes);
        return VRAM_OK;
    }
    return gpu->ops->fill_memory(gpu, to, byte, bytes, stream.handle);
}

vram_status vram_fill_new_block(struct vram_pool *pool, const struct vram_pool_request *request, bool zero,
                                uint32_t debug)
{
    bool is_synchronous = request->stream.id == VRAM_ALL_STREAMS && !request->capture;
    struct vram_stream_ref stream = is_synchronous ? VRAM_SYNCHRONOUS : request->stream;
    char *start = request->allocation.pointer;
    size_t bytes = request->allocation.bytes;
    vram_status status = VRAM_OK;
    if (request->capture && request->capture->state == VRAM_CAPTURE_INVALIDATED && !is_pinned(pool))
        return status; /* nothing will run */
    if (zero || debug & VRAM_DEBUG_NAN)
        status = fill(pool, start, zero ? 0 : NAN_BYTE, bytes, stream);
    if (status == VRAM_OK && debug & VRAM_DEBUG_GUARD)
        status = fill(pool, start - VRAM_GUARD_BYTES, GUARD_BYTE, VRAM_GUARD_BYTES, stream);
    if (status == VRAM_OK && debug & VRAM_DEBUG_GUARD)
        status = fill(pool, start + bytes, GUARD_BYTE, VRAM_GUARD_BYTES, stream);
    return status;
}

static vram_status check_guard_bytes(struct vram_pool *pool, const struct vram_allocation *block, bool after)
{
    struct vram_gpu *gpu = pool->gpu;
    const char *start = block->pointer;
    unsigned char guard[VRAM_GUARD_BYTES];
    if (gpu->ops->copy_memory(gpu, guard, NULL, after ? start + block->bytes : start - sizeof guard, gpu,
                              sizeof guard) != VRAM_OK)
        return VRAM_OK;

    for (size_t distance = 0; distance < sizeof guard; distance++) {
        if (guard[after ? distance : sizeof guard - 1 - distance] == GUARD_BYTE)
            continue;
        vram_set_error("Something wrote %s the block of %zu bytes at %p, allocated at %s: byte %td of it has changed.",
                       after ? "past the end of" : "before the start of", block->bytes, block->pointer,
                       vram_escape_string(block->site->text).text,
                       after ? (ptrdiff_t)(block->bytes + distance) : -1 - (ptrdiff_t)distance);
        vram_warn("%s", vram_get_error_message());
        return VRAM_ERR_OVERRUN;
    }
    return VRAM_OK;
}

vram_status vram_check_old_block(struct vram_pool *pool, const struct vram_allocation *block,
                                 struct vram_stream_ref stream, uint32_t debug)
{
    if (pool->gpu->sticky_error)
        return VRAM_OK;
    /* Work that is already queued has every right to the block. A fill on its own stream comes after that anyway. */
    if ((stream.id == VRAM_ALL_STREAMS || debug & VRAM_DEBUG_GUARD) && vram_pool_synchronize(pool) != VRAM_OK)
        return VRAM_OK;
    vram_status status = VRAM_OK;
    if (debug & VRAM_DEBUG_GUARD && (status = check_guard_bytes(pool, block, true)) == VRAM_OK)
        status = check_guard_bytes(pool, block, false);
    if (debug & VRAM_DEBUG_NAN)
        fill(pool, block->pointer, NAN_BYTE, block->bytes, stream);
    return status;
}
