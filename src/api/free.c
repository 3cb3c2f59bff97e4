/* The free calls: find the block's pool, and report an invalid pointer. */
#include "api/free.h"

#include "api/pointers.h"
#include "base/text.h"
#include "pool/fill.h"
#include "pool/index.h"
#include "runtime/thread.h"
#include "trace/log.h"

static VRAM_COLD vram_status reject_pointer(void *ptr, struct vram_origin origin)
{
    const struct vram_site *site = vram_site_from(origin, false);
    struct vram_short_string site_text = vram_escape_string(site ? site->text : "an unknown site");
    struct vram_location found;
    switch (vram_locate_pointer(ptr, &found)) {
    case VRAM_IN_BLOCK:
        vram_set_error(
            "Rejected an interior free at %s: %p is %td bytes into the block at %p, allocated at %s. Free the "
            "block's own pointer.",
            site_text.text, ptr, (char *)ptr - (char *)found.block.pointer, found.block.pointer,
            vram_escape_string(found.block.site->text).text);
        break;
    case VRAM_IN_FREE_SPACE:
        vram_set_error("Rejected a double free at %s: %p is in %s's pool, but is not allocated.", site_text.text, ptr,
                       vram_pool_get_label(found.pool)->name);
        break;
    case VRAM_NOT_OWNED:
        vram_set_error(
            "Rejected a foreign free at %s: %p is in none of libvram's pools. It came from another allocator, "
            "or it was freed before and its memory has gone back to the driver.",
            site_text.text, ptr);
        break;
    }
    vram_warn("%s", vram_get_error_message());
    return VRAM_ERR_INVALID_POINTER;
}

/* A free must succeed even when CUDA's calls fail. The block is then pending on every stream. */
VRAM_INLINE vram_status identify_stream(struct vram_pool *pool, struct vram_stream_ref *stream)
{
    vram_status status =
        vram_pool_get_gpu(pool)->sticky_error ? VRAM_ERR_CUDA : vram_pool_identify_stream(pool, stream->handle, stream);
    if (VRAM_LIKELY(status == VRAM_OK) || status == VRAM_ERR_CAPTURING || status == VRAM_ERR_INVALID_ARGUMENT)
        return status;
    stream->id = VRAM_ALL_STREAMS;
    return VRAM_OK;
}

/* For the debug modes, and after a `status` of the stream's that is not VRAM_OK. A graph's block is not checked: its
 * guard bytes are filled only by a replay, and a replay may be under way. */
static VRAM_COLD vram_status free_with_debug_checks(struct vram_pool *pool, struct vram_pool_free call,
                                                    vram_status status, uint32_t debug)
{
    struct vram_location found;
    struct vram_capture capture;
    if (!vram_pool_lookup(pool, call.pointer, &found))
        return VRAM_ERR_INVALID_POINTER;
    if (status == VRAM_ERR_CAPTURING && found.block.graph_use != VRAM_NOT_FOR_GRAPHS) {
        status = vram_pool_find_capture(pool, &call.stream, &capture);
        call.capture = &capture;
    }
    if (status != VRAM_OK)
        return status;
    bool should_check = debug && !call.capture && found.block.graph_use != VRAM_ALLOCATED_IN_CAPTURE;
    if (should_check && vram_pool_get_provider(pool)->host_accessible)
        call.stream = VRAM_SYNCHRONOUS;
    vram_status check_status = should_check ? vram_check_old_block(pool, &found.block, call.stream, debug) : VRAM_OK;
    status = vram_pool_free(pool, &call);
    return status == VRAM_OK ? check_status : status;
}

VRAM_INLINE vram_status free_in_pool(struct vram_pool *pool, struct vram_pool_free call)
{
    /* Any GPU may use host-accessible memory, so the default-stream promise does not cover it. */
    bool is_host_accessible = vram_pool_get_provider(pool)->host_accessible;
    if (VRAM_UNLIKELY(is_host_accessible) && vram_is_legacy_stream(call.stream.handle) &&
        vram_default_stream(false).handle)
        call.stream = VRAM_SYNCHRONOUS;
    bool is_identified =
        VRAM_UNLIKELY(is_host_accessible) ? !call.stream.handle : vram_is_legacy_stream(call.stream.handle);
    vram_status status = is_identified ? VRAM_OK : identify_stream(pool, &call.stream);
    uint32_t debug = vram_runtime.debug & (VRAM_DEBUG_NAN | VRAM_DEBUG_GUARD);
    return VRAM_LIKELY(status == VRAM_OK && !debug) ? vram_pool_free(pool, &call)
                                                    : free_with_debug_checks(pool, call, status, debug);
}

/* A wrong guess must not start a context. */
VRAM_INLINE bool can_try_pool(const struct vram_pool *pool)
{
    return (vram_pool_get_provider(pool)->has_context && !vram_pool_get_provider(pool)->host_accessible) ||
           !vram_pool_get_gpu(pool)->is_cuda;
}

VRAM_INLINE vram_status free_in_any_pool(struct vram_pool_free call, struct vram_origin origin)
{
    vram_status status = vram_has_started() ? vram_start() : vram_check_caller();
    if (status != VRAM_OK || !call.pointer)
        return status;
    if (!vram_has_started())
        return reject_pointer(call.pointer, origin);

    call.site = vram_log_level >= 2 ? vram_site_from(origin, false) : NULL;
    struct vram_pool *pool = vram_guess_pool_unless_reset();
    status = pool && can_try_pool(pool) ? free_in_pool(pool, call) : VRAM_ERR_INVALID_POINTER;
    if (VRAM_UNLIKELY(status == VRAM_ERR_INVALID_POINTER)) {
        struct vram_region *region = NULL;
        if (!(pool = vram_index_find(call.pointer, &region)) ||
            (status = free_in_pool(pool, call)) == VRAM_ERR_INVALID_POINTER)
            return reject_pointer(call.pointer, origin);
        vram_thread.last_free_device = vram_layout_handle(&vram_runtime.layout, pool);
    }
    if (VRAM_UNLIKELY(vram_runtime.running_oom_callback_count) && pool == vram_thread.oom_pool && status == VRAM_OK)
        vram_thread.has_freed_in_oom_pool = true;
    if (vram_log_level)
        vram_provider_sample_if_stale(vram_pool_get_provider(pool));
    vram_log_flush();
    return status;
}

vram_status vram_free_from(struct vram_pool_free call, struct vram_origin origin)
{
    return free_in_any_pool(call, origin);
}

/* Synchronizes second, so that the freed block is clean after it. */
vram_status vram_free_and_synchronize(struct vram_pool *pool, void *ptr, struct vram_origin origin)
{
    struct vram_pool_free call = {.pointer = ptr, .stream = vram_default_stream(false), .synchronizes = true};
    vram_status status = vram_free_from(call, origin);
    if (status == VRAM_OK && pool)
        status = vram_pool_synchronize_after_free(pool);
    vram_log_flush();
    return status;
}

/* Takes scalars, so that the fast path need not lay a call out in memory. */
static __attribute__((noinline)) vram_status free_slow(void *ptr, bool async, vram_stream handle, const char *file,
                                                       int line, const void *caller)
{
    struct vram_pool_free call = {.pointer = ptr, .stream = vram_default_stream(async)};
    if (!vram_is_legacy_stream(handle))
        call.stream.handle = handle;
    return free_in_any_pool(call, (struct vram_origin){file, line, caller});
}

VRAM_INLINE bool free_fast(void *ptr, bool async, vram_stream handle)
{
    if (VRAM_UNLIKELY(!atomic_load_explicit(&vram_runtime.fast_path, memory_order_acquire)))
        return false;
    struct vram_pool *pool = vram_guess_pool();
    struct vram_stream_ref stream = vram_default_stream(async);
    if (VRAM_UNLIKELY(!pool || !ptr))
        return false;
    if (!vram_is_legacy_stream(handle) &&
        (!can_try_pool(pool) || vram_pool_get_gpu(pool)->sticky_error ||
         vram_pool_get_provider(pool)->host_accessible || vram_pool_identify_stream(pool, handle, &stream) != VRAM_OK))
        return false;
    return vram_pool_free_fast(pool, ptr, stream);
}

VRAM_INLINE vram_status free_block(void *ptr, bool async, vram_stream stream, struct vram_origin origin)
{
    if (VRAM_LIKELY(free_fast(ptr, async, stream)))
        return VRAM_OK;
    return free_slow(ptr, async, stream, origin.file, origin.line, origin.caller);
}

vram_status vram_free_at(void *ptr, const char *file, int line)
{
    return free_block(ptr, false, NULL, VRAM_ORIGIN(file, line));
}

vram_status vram_free_async_at(void *ptr, vram_stream stream, const char *file, int line)
{
    return free_block(ptr, true, stream, VRAM_ORIGIN(file, line));
}

vram_status(vram_free)(void *ptr)
{
    return free_block(ptr, false, NULL, VRAM_ORIGIN(NULL, 0));
}

vram_status(vram_free_async)(void *ptr, vram_stream stream)
{
    return free_block(ptr, true, stream, VRAM_ORIGIN(NULL, 0));
}
