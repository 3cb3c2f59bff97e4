/* One pool for each logical device: a heap, a memory provider, a stream backend and a growth policy, under one lock.
 *   allocate.c       allocation, fast and slow     free.c     freeing, and when a free synchronizes
 *   reuse.c          safe reuse of a free block    streams.c  each stream's free list and events
 *   growth.c         the loop of reclaim steps     regions.c  reserving and releasing
 *   growth_policy.c  region sizes, idle memory     pages.c    committing and decommitting, for VRAM_VIRTUAL
 *   table.h          pointer to block              index.c    address to pool and region
 *   graphs.c         blocks that graphs retain     deferred.c frees that wait for other streams
 *   fill.c           zeros, NaNs and guard bytes   inspect.c  statistics and pointer lookup
 *   reset.c          recovery from a device reset */
#pragma once

#include "config/settings.h"
#include "cuda/stream_tracker.h"
#include "heap/block.h"
#include "memory/provider.h"
#include "trace/event.h"

struct vram_pool;

/* The first member of a pool, which never changes after vram_pool_create. The accessors below read it inline. */
struct vram_pool_header {
    struct vram_gpu *gpu;
    struct vram_provider *provider;
    struct vram_device_label label;
    size_t limit_bytes; /* the label's limit, or the provider's size if that is less */
    int index;          /* in the device table */
};

/* The stream that a call is ordered on. */
struct vram_stream_ref {
    uint64_t id;
    vram_stream handle; /* NULL for a synchronous call */
};

#define VRAM_SYNCHRONOUS ((struct vram_stream_ref){VRAM_ALL_STREAMS, NULL})
#define VRAM_ON_LEGACY_STREAM ((struct vram_stream_ref){VRAM_LEGACY_STREAM, VRAM_LEGACY_HANDLE})
#define VRAM_COMPLETED ((struct vram_stream_ref){VRAM_NO_STREAM, NULL}) /* a free after all its owner's work */

enum vram_graph_use { VRAM_NOT_FOR_GRAPHS, VRAM_FOR_GRAPHS, VRAM_ALLOCATED_IN_CAPTURE };

/* Models for vram_pool_allocate_fast, by their vram_graph_use. */
static const struct vram_allocation vram_untyped_models[] = {{.rows = 1}, {.rows = 1, .graph_use = VRAM_FOR_GRAPHS}};

struct vram_pool_request {
    struct vram_allocation allocation; /* its pointer is the result */
    struct vram_stream_ref stream;
    size_t padded_bytes; /* with guard bytes and alignment; at most VRAM_BLOCK_MAX_BYTES */
    size_t guard_bytes;
    size_t alignment_mask;
    const struct vram_capture *capture; /* the stream's, or NULL. The request is otherwise synchronous */
    struct vram_oom_info *oom_info;     /* filled in, and `is_out_of_memory` set, if the device has no memory */
    bool is_out_of_memory;
    bool needed_growth;   /* set if no free block was ready */
    bool no_wait;         /* only for the log */
    bool is_page_aligned; /* at a multiple of VRAM_DRIVER_PAGE_BYTES in its region, unless that would fail */
};

struct vram_pool_free {
    void *pointer;
    struct vram_stream_ref stream;
    const struct vram_site *site;       /* may be NULL */
    const struct vram_capture *capture; /* as in a request */
    bool synchronizes;                  /* for the log: vram_pool_synchronize_after_free follows */
    bool no_wait;                       /* a synchronous free that must not synchronize */
    bool by_reset;                      /* for the log */
};

/* Pools that have the same provider are siblings: the partitions of one GPU. */
vram_status vram_pool_create(struct vram_pool **out, int index, struct vram_provider *provider,
                             const struct vram_device_label *label, const struct vram_settings *settings);
/* Releases every region; no block may be live. Regions that the driver fails to release are forgotten. */
void vram_pool_close(struct vram_pool *pool);
void vram_pool_destroy(struct vram_pool *pool); /* after vram_pool_close of it and its siblings */

/* For the calls of inspect.h that need the lock, and for fork. */
void vram_pool_lock(struct vram_pool *pool);
void vram_pool_unlock(struct vram_pool *pool);
void vram_pool_unlock_after_fork(struct vram_pool *pool, bool in_child);

/* The fast paths. They return false, with nothing changed, if the call needs vram_pool_allocate or vram_pool_free.
 * `model` has the block's other properties. If its size is 0, the block is one row of `bytes` columns. */
bool vram_pool_allocate_fast(struct vram_pool *pool, void **out, size_t bytes, uint64_t stream, struct vram_site *site,
                             const struct vram_allocation *model);
bool vram_pool_free_fast(struct vram_pool *pool, void *pointer, struct vram_stream_ref stream);

vram_status vram_pool_allocate(struct vram_pool *pool, struct vram_pool_request *request);
/* VRAM_ERR_INVALID_POINTER, with no last error, if the pointer is not one of this pool's blocks. */
vram_status vram_pool_free(struct vram_pool *pool, const struct vram_pool_free *call);
vram_status vram_pool_trim(struct vram_pool *pool);
/* Synchronizes the device, after which every block that was free before is clean. */
vram_status vram_pool_synchronize(struct vram_pool *pool);
/* Likewise, as cudaFree does, and then releases the idle regions that the growth policy does not allow. */
vram_status vram_pool_synchronize_after_free(struct vram_pool *pool);

/* If any code has reset the device, frees every block and drops the regions of the pool and its siblings, and returns
 * true. No pool may be locked. */
bool vram_pool_handle_reset(struct vram_pool *pool);
/* Likewise, and then fails if the device has a sticky error. */
vram_status vram_pool_check_device(struct vram_pool *pool);
/* For the hooks, before they change what the stream tracker knows. `stream` may be VRAM_ALL_STREAMS. */
void vram_pool_record_deferred_events(struct vram_pool *pool, uint64_t stream);

/* Before a shutdown: waits for the graphs that have been destroyed. */
void vram_pool_wait_for_graphs(struct vram_pool *pool);
/* After vram_pool_identify_stream has found the stream to be capturing. */
vram_status vram_pool_find_capture(struct vram_pool *pool, struct vram_stream_ref *stream,
                                   struct vram_capture *capture);

VRAM_INLINE struct vram_gpu *vram_pool_get_gpu(const struct vram_pool *pool)
{
    return ((const struct vram_pool_header *)pool)->gpu;
}

VRAM_INLINE struct vram_provider *vram_pool_get_provider(const struct vram_pool *pool)
{
    return ((const struct vram_pool_header *)pool)->provider;
}

VRAM_INLINE const struct vram_device_label *vram_pool_get_label(const struct vram_pool *pool)
{
    return &((const struct vram_pool_header *)pool)->label;
}

VRAM_INLINE size_t vram_pool_get_limit_bytes(const struct vram_pool *pool)
{
    return ((const struct vram_pool_header *)pool)->limit_bytes;
}

VRAM_INLINE int vram_pool_get_index(const struct vram_pool *pool)
{
    return ((const struct vram_pool_header *)pool)->index;
}

VRAM_INLINE bool vram_is_legacy_stream(vram_stream handle)
{
    return (uintptr_t)handle <= (uintptr_t)VRAM_LEGACY_HANDLE;
}

/* For an allocation that has no created stream. Detects a reset, which shows in the GPU's sticky_error. Another
 * context's default stream is not ordered with the primary context's, so there the request becomes a synchronous one.
 */
VRAM_INLINE void vram_pool_check_context(struct vram_pool *pool, struct vram_stream_ref *stream)
{
    struct vram_gpu *gpu = vram_pool_get_gpu(pool);
    if (!vram_stream_tracker.is_active && gpu->is_cuda && VRAM_UNLIKELY(!gpu->ops->check_context(gpu)))
        *stream = VRAM_SYNCHRONOUS;
}

/* Likewise for an async call on another stream of this pool's GPU. */
VRAM_INLINE vram_status vram_pool_identify_stream(struct vram_pool *pool, vram_stream handle,
                                                  struct vram_stream_ref *stream)
{
    uint64_t id = 0;
    struct vram_gpu *gpu = vram_pool_get_gpu(pool);
    vram_status status = gpu->ops->get_stream_id(gpu, handle, &id);
    *stream =
        (struct vram_stream_ref){status == VRAM_ERR_BUSY ? VRAM_ALL_STREAMS : VRAM_FIRST_OTHER_STREAM + id, handle};
    return status == VRAM_ERR_BUSY ? VRAM_OK : status;
}
