/* The fast path of cudaMallocAsync and cudaFreeAsync, for the link wrapper and the hooks. Where the stream tracker
 * knows the stream's GPU and that no capture is active, CUDA's call has the effect of the native one. Each call returns
 * false, with nothing changed, if it needs the full policy of cuda_calls.c. */
#pragma once

#include "cuda/caller.h"
#include "runtime/thread.h"

/* One bit for each GPU whose pool has served a cudaMallocAsync. */
extern VRAM_HIDDEN _Atomic uint64_t vram_async_gpu_mask;

VRAM_INLINE bool vram_can_serve_fast(void)
{
    return VRAM_LIKELY(atomic_load_explicit(&vram_runtime.fast_path, memory_order_acquire) &&
                       vram_tracker_has_no_captures() && vram_cuda_is_running());
}

/* The first pool of the stream's GPU, or NULL. */
VRAM_INLINE struct vram_pool *vram_find_tracked_pool(vram_stream handle, struct vram_stream_ref *stream)
{
    struct vram_pool *only_gpu = vram_runtime.only_gpu;
    if (only_gpu && vram_is_legacy_stream(handle)) {
        *stream = VRAM_ON_LEGACY_STREAM;
        return vram_async_gpu_mask && vram_tracker_has_counted_thread ? only_gpu : NULL;
    }
    const struct vram_tracked_stream *tracked = vram_is_default_stream(handle) ? NULL : vram_tracker_find_slot(handle);
    int ordinal = tracked ? tracked->ordinal : vram_get_tracked_ordinal(handle);
    struct vram_pool *pool = vram_layout_first_pool(&vram_runtime.layout, ordinal);
    if (VRAM_UNLIKELY(!pool || !(vram_async_gpu_mask >> ordinal & 1)))
        return NULL;
    *stream = tracked ? (struct vram_stream_ref){VRAM_FIRST_OTHER_STREAM + tracked->id, handle} : VRAM_ON_LEGACY_STREAM;
    return tracked || vram_is_legacy_stream(handle) || vram_pool_identify_stream(pool, handle, stream) == VRAM_OK
               ? pool
               : NULL;
}

/* These two need vram_can_serve_fast. */
VRAM_INLINE bool vram_serve_allocation_fast(void **out, size_t bytes, vram_stream handle, struct vram_site *site)
{
    if (VRAM_UNLIKELY(!out || !site || bytes - 1 >= VRAM_BLOCK_MAX_BYTES ||
                      (vram_runtime.any_push && (vram_thread.device || vram_thread.tag))))
        return false;
    struct vram_stream_ref stream;
    struct vram_pool *pool = vram_find_tracked_pool(handle, &stream);
    return VRAM_LIKELY(pool) &&
           vram_pool_allocate_fast(pool, out, bytes, stream.id, site, &vram_untyped_models[VRAM_NOT_FOR_GRAPHS]);
}

VRAM_INLINE bool vram_serve_free_fast(void *pointer, vram_stream handle)
{
    struct vram_stream_ref stream;
    struct vram_pool *pool = vram_find_tracked_pool(handle, &stream);
    return VRAM_LIKELY(pool) && vram_pool_free_fast(pool, pointer, stream);
}
