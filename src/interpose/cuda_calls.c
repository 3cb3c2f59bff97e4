/* The policy of vram_cuda.h, the link wrapper and the pooling hooks: CUDA's allocation calls, with CUDA's semantics. A
 * call that the pool cannot serve in the same way is forwarded to the program's own runtime. */
#include "interpose/cuda_calls.h"

#include "api/allocate.h"
#include "api/free.h"
#include "api/pointers.h"
#include "cuda/caller.h"
#include "cuda/cuda.h"
#include "interpose/fast_path.h"
#include "interpose/legacy_order.h"
#include "runtime/thread.h"
#include "trace/log.h"

_Atomic uint64_t vram_async_gpu_mask;

/* Until the end of the scope, which an exception from the program's callback may leave. */
#define CALLER(name) struct vram_caller name __attribute__((cleanup(vram_caller_leave)))

/* ---- Allocating */

static vram_port_answer convert_allocation_status(vram_status status)
{
    switch (status) {
    case VRAM_OK:
        return VRAM_PORT_DONE;
    case VRAM_ERR_OUT_OF_MEMORY:
        return VRAM_PORT_OUT_OF_MEMORY;
    case VRAM_ERR_CONFIG: /* already printed */
        return VRAM_PORT_INVALID;
    case VRAM_ERR_NO_DEVICE:
        if (!vram_has_started() || vram_runtime.layout.gpus.count == 0)
            return VRAM_PORT_PASS_ON;
        vram_warn("%s", vram_get_error_message()); /* CUDA has a GPU, and our settings hide it */
        return VRAM_PORT_INVALID;
    default:
        return VRAM_PORT_PASS_ON;
    }
}

static bool can_use_legacy_order(const struct vram_pool *pool)
{
    return vram_pool_get_label(pool)->id >= 0 && vram_begin_legacy_ordered_call();
}

static vram_status allocate(void **out, vram_request request, struct vram_origin origin, struct vram_site *site)
{
    struct vram_pool *pool = NULL;
    vram_status status = vram_select(&vram_thread, request.device, &pool);
    if (status != VRAM_OK)
        return status;
    request.device = vram_layout_handle(&vram_runtime.layout, pool);
    if (!(request.flags & VRAM_ASYNC) && can_use_legacy_order(pool))
        request.flags |= VRAM_ASYNC;
    return site ? vram_allocate_for_adapter(out, &request, (struct vram_adapter_options){.site = site})
                : vram_allocate_at(out, &request, sizeof request, origin.file, origin.line);
}

/* A forwarded request must not fail for memory that the pool holds idle, even with no hooks to retry it. A sample of
 * the free memory is slow, so one is taken only when the requests since the last could have used it all. */
static void release_idle_memory_if_needed(size_t bytes)
{
    static atomic_size_t unsampled_bytes;
    const size_t cuda_growth_bytes = 32 * VRAM_MIB;
    struct vram_pool *pool = NULL;
    if (vram_select(&vram_thread, NULL, &pool) != VRAM_OK)
        return;
    struct vram_provider *provider = vram_pool_get_provider(pool);
    if (!provider->reserved_bytes || bytes > provider->total_bytes ||
        (unsampled_bytes += bytes) + cuda_growth_bytes <= vram_provider_get_free_bytes(provider))
        return;
    unsampled_bytes = bytes;
    vram_provider_sample(provider);
    if (bytes + cuda_growth_bytes > vram_provider_get_free_bytes(provider))
        vram_trim(NULL);
}

static vram_port_answer allocate_on_gpu(void **out, const vram_request *request, struct vram_origin origin,
                                        struct vram_site *site)
{
    CALLER(caller);
    bool async = request->flags & VRAM_ASYNC;
    enum vram_call_validity validity = vram_caller_enter(&caller, async, request->stream);
    if (validity != VRAM_CALL_ALLOWED && validity != VRAM_CALL_CAPTURED)
        return VRAM_PORT_PASS_ON;
    if (validity == VRAM_CALL_CAPTURED || caller.ordinal < 0 ||
        (async && vram_has_custom_cuda_pool(caller.ordinal, vram_runtime.layout.gpus.count))) {
        release_idle_memory_if_needed(request->bytes);
        return VRAM_PORT_PASS_ON;
    }
    if (async && !(vram_async_gpu_mask >> caller.ordinal & 1))
        vram_async_gpu_mask |= UINT64_C(1) << caller.ordinal;
    /* A tracked stream's GPU has not been made current. */
    vram_request resolved = *request;
    struct vram_pool *first = vram_layout_first_pool(&vram_runtime.layout, caller.ordinal);
    if (!first)
        vram_caller_make_current(&caller);
    else if (!resolved.device && !vram_thread.device)
        resolved.device = vram_layout_handle(&vram_runtime.layout, first);
    return convert_allocation_status(allocate(out, resolved, origin, site));
}

vram_port_answer vram_serve_allocation(void **out, vram_request request, struct vram_origin origin,
                                       struct vram_site *site)
{
    request.flags |= VRAM_NO_WAIT; /* the log shows it */
    if (!origin.file)              /* the caller may be one of the toolkit's templates */
        request.flags |= VRAM_STACK;
    if (!(request.flags & VRAM_ASYNC))
        request.flags |= VRAM_PAGE_ALIGNED;
    if (!origin.file && !request.caller)
        request.caller = origin.caller;
    if (!out || !request.bytes)
        return VRAM_PORT_PASS_ON;

    vram_status status = vram_start();
    if (status == VRAM_OK && vram_runtime.has_real_gpus)
        return allocate_on_gpu(out, &request, origin, site);
    return convert_allocation_status(status == VRAM_OK ? allocate(out, request, origin, site) : status);
}

vram_port_answer vram_port_allocate(void **out, const vram_request *request, size_t request_size, const char *file,
                                    int line)
{
    vram_request known_fields = {0};
    memcpy(&known_fields, request, vram_min(request_size, sizeof known_fields));
    return vram_serve_allocation(out, known_fields, VRAM_ORIGIN(file, line), NULL);
}

/* The slow paths take scalars, so that the fast paths need not lay a request out in memory. */
static __attribute__((noinline)) vram_port_answer allocate_async_slow(void **out, size_t bytes, vram_stream stream,
                                                                      const char *file, int line, const void *caller)
{
    vram_request request = {.bytes = bytes, .stream = stream, .flags = VRAM_ASYNC};
    return vram_serve_allocation(out, request, (struct vram_origin){file, line, caller}, NULL);
}

vram_port_answer vram_port_allocate_async(void **out, size_t bytes, vram_stream stream, const char *file, int line,
                                          const void *caller)
{
    struct vram_origin origin = caller ? (struct vram_origin){.caller = caller} : VRAM_ORIGIN(file, line);
    if (vram_can_serve_fast() &&
        VRAM_LIKELY(vram_serve_allocation_fast(out, bytes, stream, vram_site_from(origin, false))))
        return VRAM_PORT_DONE;
    return allocate_async_slow(out, bytes, stream, origin.file, origin.line, origin.caller);
}

/* ---- Freeing */

static vram_port_answer convert_free_status(vram_status status)
{
    if (status == VRAM_ERR_CUDA || status == VRAM_ERR_FORKED)
        return VRAM_PORT_ASK_CUDA;
    return status == VRAM_OK ? VRAM_PORT_DONE : VRAM_PORT_INVALID;
}

/* CUDA's cudaFree does not wait for a block of cudaMallocAsync, whose work the program has seen finish. Under the
 * default-stream promise every block looks like one, and the debug modes queue work of their own. */
static vram_status free_synchronously(const struct vram_location *found, void *ptr, struct vram_origin origin)
{
    if (!vram_runtime.settings.free_sync) {
        struct vram_stream_ref stream = vram_default_stream(can_use_legacy_order(found->pool));
        return vram_free_from((struct vram_pool_free){.pointer = ptr, .stream = stream}, origin);
    }
    if (found->is_async && vram_default_stream(false).id == VRAM_ALL_STREAMS && !vram_runtime.debug)
        return vram_free_from((struct vram_pool_free){.pointer = ptr, .stream = VRAM_COMPLETED}, origin);
    return vram_free_and_synchronize(found->pool, ptr, origin);
}

static vram_status free_async(void *ptr, vram_stream stream, struct vram_origin origin)
{
    struct vram_pool_free call = {.pointer = ptr, .stream = VRAM_ON_LEGACY_STREAM};
    if (!vram_is_legacy_stream(stream))
        call.stream.handle = stream;
    return vram_free_from(call, origin);
}

/* CUDA takes a stream of any GPU, and the pool only one of the block's. */
static vram_status free_across_gpus(struct vram_caller *caller, int ordinal, void *ptr, vram_stream stream,
                                    struct vram_origin origin)
{
    vram_stream dependent_stream = vram_caller_create_dependent_stream(caller, ordinal, stream);
    if (!dependent_stream)
        return VRAM_ERR_INVALID_ARGUMENT;
    vram_status status = free_async(ptr, dependent_stream, origin);
    vram_caller_destroy_stream(dependent_stream);
    return status;
}

static vram_port_answer free_on_gpu(const struct vram_location *found, void *ptr, bool async, vram_stream stream,
                                    struct vram_origin origin)
{
    CALLER(caller);
    int ordinal = vram_pool_get_gpu(found->pool)->info.cuda_ordinal;
    enum vram_call_validity validity = vram_caller_enter(&caller, async, stream);
    if (validity == VRAM_CALL_CAPTURED)
        return VRAM_PORT_INVALID;               /* a graph frees only its own memory */
    if (validity == VRAM_CALL_CUDA_UNAVAILABLE) /* the block must not be reported as leaked */
        vram_free_from((struct vram_pool_free){.pointer = ptr, .stream = VRAM_SYNCHRONOUS}, origin);
    if (validity != VRAM_CALL_ALLOWED)
        return VRAM_PORT_ASK_CUDA;
    if (async && caller.ordinal != ordinal)
        return convert_free_status(free_across_gpus(&caller, ordinal, ptr, stream, origin));
    vram_caller_switch_device(&caller, ordinal);
    return convert_free_status(async ? free_async(ptr, stream, origin) : free_synchronously(found, ptr, origin));
}

/* A double free must not be forwarded: at the start of a region, CUDA would release the region. */
static __attribute__((noinline)) vram_port_answer free_slow(void *ptr, uint32_t flags, vram_stream stream,
                                                            const char *file, int line, const void *caller)
{
    struct vram_origin origin = {file, line, caller};
    struct vram_location found = {0};
    bool async = flags & VRAM_ASYNC;
    if (vram_classify_pointer(ptr, &found) == VRAM_NOT_OWNED) {
        if (ptr && !async && vram_log_level)
            vram_port_note(VRAM_PORT_FREEING, ptr, 0, origin.caller); /* it may be managed */
        return VRAM_PORT_PASS_ON;
    }
    if (!vram_pool_get_gpu(found.pool)->is_cuda)
        return convert_free_status(async ? free_async(ptr, stream, origin) : free_synchronously(&found, ptr, origin));
    return free_on_gpu(&found, ptr, async, stream, origin);
}

vram_port_answer vram_port_free(void *ptr, uint32_t flags, vram_stream stream, const char *file, int line,
                                const void *caller)
{
    if (flags & VRAM_ASYNC && vram_can_serve_fast() && VRAM_LIKELY(vram_serve_free_fast(ptr, stream)))
        return VRAM_PORT_DONE;
    return free_slow(ptr, flags, stream, file, line, caller ? caller : __builtin_return_address(0));
}

/* ---- Calls that affect the pool's blocks */

int vram_port_reset(int (*reset)(void), int cuda_ordinal)
{
    (void)cuda_ordinal; /* each pool checks its own context */
    int result = reset();
    vram_runtime_lock_unchecked();
    vram_runtime_handle_reset();
    vram_runtime_unlock();
    return result;
}

void vram_port_admit_peers(void)
{
    for (int ordinal = 0; vram_has_started() && ordinal < vram_runtime.layout.gpus.count; ordinal++) {
        if (vram_async_gpu_mask >> ordinal & 1)
            vram_enable_pool_peer_access(ordinal, vram_runtime.layout.gpus.count);
    }
}
