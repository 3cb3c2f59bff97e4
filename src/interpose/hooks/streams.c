/* The calls that change what the stream tracker knows. Each updates the tracker, records the events that the pools have
 * deferred on the strength of the old state, and only then lets the call take effect. */
#include "interpose/hooks/streams.h"

#include "cuda/stream_tracker.h"
#include "interpose/hooks/handlers.h"
#include "interpose/legacy_order.h"
#include "runtime/runtime.h"

static struct vram_stream_tracker *const tracker = &vram_stream_tracker;

static void record_deferred_events(uint64_t stream)
{
    vram_runtime_lock_unchecked();
    for (int i = 0; vram_runtime.has_layout && i < vram_runtime.layout.pool_count; i++)
        vram_pool_record_deferred_events(vram_runtime.layout.pools[i], stream);
    vram_runtime_unlock();
}

/* ---- Activation */

static atomic_flag is_decided = ATOMIC_FLAG_INIT;

static bool has_any_context(void)
{
    int count = 0, is_active = 0;
    vram_driver.cuDeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count && !is_active; ordinal++)
        vram_driver.cuDevicePrimaryCtxGetState(ordinal, &(unsigned){0}, &is_active);
    return is_active;
}

void vram_start_tracking_streams(void)
{
    enum { MIN_VERSION = 12000, FIRST_UNKNOWN_VERSION = 13030 }; /* 13.3 has another call that begins a capture */
    int version = 0;
    vram_driver.cuDriverGetVersion(&version);
    if (!atomic_flag_test_and_set(&is_decided))
        tracker->is_active = version >= MIN_VERSION && version < FIRST_UNKNOWN_VERSION && !has_any_context();
}

void vram_stop_tracking_streams(void)
{
    atomic_flag_test_and_set(&is_decided);
    vram_end_legacy_order();
    if (atomic_exchange(&tracker->is_active, false))
        record_deferred_events(VRAM_ALL_STREAMS);
}

/* ---- Contexts */

/* A per-thread default stream is never created by a call, but a thread needs a context in order to use it. */
static void count_thread(void)
{
    if (vram_tracker_has_counted_thread)
        return;
    vram_tracker_has_counted_thread = true;
    if (++tracker->thread_count > 1 && tracker->is_active)
        record_deferred_events(VRAM_LEGACY_STREAM);
}

CUresult vram_on_make_context_current(const struct vram_hooked_call *call, CUcontext context)
{
    static _Atomic(CUcontext) first_context;
    CUcontext expected = NULL;
    if (context && !atomic_compare_exchange_strong(&first_context, &expected, context) && expected != context)
        vram_end_legacy_order();
    count_thread();
    return FORWARD(cuCtxSetCurrent)(context);
}

/* Older toolkits do not declare cuGreenCtxCreate. */
CUresult vram_on_create_green_context(const struct vram_hooked_call *call, void *out, void *resources, CUdevice device,
                                      unsigned flags)
{
    CUresult (*next)(void *, void *, CUdevice, unsigned) = call->next;
    vram_stop_tracking_streams();
    return next(out, resources, device, flags);
}

/* ---- CUDA's memory pools. With another than the default one, each async allocation must ask which is current. */

CUresult vram_on_set_device_pool(const struct vram_hooked_call *call, CUdevice device, CUmemoryPool pool)
{
    vram_stop_tracking_streams();
    return FORWARD(cuDeviceSetMemPool)(device, pool);
}

/* Older toolkits do not declare cuMemSetMemPool. */
CUresult vram_on_set_location_pool(const struct vram_hooked_call *call, CUmemLocation *location,
                                   CUmemAllocationType type, CUmemoryPool pool)
{
    CUresult (*next)(CUmemLocation *, CUmemAllocationType, CUmemoryPool) = call->next;
    vram_stop_tracking_streams();
    return next(location, type, pool);
}

/* ---- Streams */

static CUresult add_stream(CUresult result, const CUstream *stream, unsigned flags)
{
    unsigned long long id = 0;
    if (result != CUDA_SUCCESS || !tracker->is_active)
        return result;
    vram_end_legacy_order();
    bool is_blocking = !(flags & CU_STREAM_NON_BLOCKING);
    if (is_blocking) {
        tracker->has_blocking_streams = true;
        record_deferred_events(VRAM_LEGACY_STREAM);
    }
    if (vram_driver.cuStreamGetId(*stream, &id) == CUDA_SUCCESS)
        vram_tracker_add_stream(*stream, id, vram_get_context_ordinal(), is_blocking);
    return result;
}

CUresult vram_on_create_stream(const struct vram_hooked_call *call, CUstream *out, unsigned flags)
{
    return add_stream(FORWARD(cuStreamCreate)(out, flags), out, flags);
}

CUresult vram_on_create_stream_with_priority(const struct vram_hooked_call *call, CUstream *out, unsigned flags,
                                             int priority)
{
    return add_stream(FORWARD(cuStreamCreateWithPriority)(out, flags, priority), out, flags);
}

CUresult vram_on_destroy_stream(const struct vram_hooked_call *call, CUstream stream)
{
    struct vram_tracked_stream *tracked = vram_is_default_stream(stream) ? NULL : vram_tracker_find_slot(stream);
    if (tracked) {
        record_deferred_events(VRAM_FIRST_OTHER_STREAM + tracked->id);
        tracked->handle = NULL;
    }
    return FORWARD(cuStreamDestroy)(stream);
}

/* ---- Captures. Any stream may join one, so every stream's deferred event is recorded first. */

static void begin_capture(void)
{
    vram_tracker_add_capture();
    if (tracker->is_active)
        record_deferred_events(VRAM_ALL_STREAMS);
}

static CUresult cancel_capture_if_failed(CUresult result)
{
    if (result != CUDA_SUCCESS)
        tracker->capture_count--;
    return result;
}

CUresult vram_on_begin_capture(const struct vram_hooked_call *call, CUstream stream, CUstreamCaptureMode mode)
{
    begin_capture();
    return cancel_capture_if_failed(FORWARD(cuStreamBeginCapture)(stream, mode));
}

/* Older toolkits do not declare cuStreamBeginCaptureToGraph. */
CUresult vram_on_begin_capture_to_graph(const struct vram_hooked_call *call, CUstream stream, CUgraph graph,
                                        const void *nodes, const void *edges, size_t count, CUstreamCaptureMode mode)
{
    CUresult (*next)(CUstream, CUgraph, const void *, const void *, size_t, CUstreamCaptureMode) = call->next;
    begin_capture();
    return cancel_capture_if_failed(next(stream, graph, nodes, edges, count, mode));
}

/* After any other error the capture stays counted, as it may still be active. */
CUresult vram_on_end_capture(const struct vram_hooked_call *call, CUstream stream, CUgraph *graph)
{
    CUresult result = FORWARD(cuStreamEndCapture)(stream, graph);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        tracker->capture_count--;
    return result;
}
