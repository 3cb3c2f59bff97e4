/* Graph capture: what it prohibits, and for whom. */
#include "model.h"

cudaError_t invalidate_capture(struct capture *capture, cudaError_t error, const char *what)
{
    capture->invalidated = true;
    return violation(error, "%s during a capture, and invalidates it", what);
}

struct capture *find_capture(int ordinal, bool blocking_only)
{
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->capture && stream->ordinal == ordinal && (stream->blocking || !blocking_only))
            return stream->capture;
    return NULL;
}

static bool prohibits_this_thread(const struct capture *capture)
{
    const struct thread *thread = get_thread();
    if (thread->capture_mode == cudaStreamCaptureModeRelaxed)
        return false;
    if (capture->thread == thread)
        return capture->mode != cudaStreamCaptureModeRelaxed;
    return capture->mode == cudaStreamCaptureModeGlobal && thread->capture_mode == cudaStreamCaptureModeGlobal;
}

cudaError_t check_unsafe_call(void)
{
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->capture && prohibits_this_thread(stream->capture))
            return invalidate_capture(stream->capture, cudaErrorStreamCaptureUnsupported,
                                      "is called outside relaxed mode");
    return cudaSuccess;
}

static cudaError_t begin(cudaStream_t handle, enum cudaStreamCaptureMode mode)
{
    struct stream *stream;
    cudaError_t error = find_stream(handle, get_current_ordinal(), &stream);
    if (error)
        return error;
    if (stream->legacy || stream->capture)
        return stream->legacy ? cudaErrorStreamCaptureUnsupported : cudaErrorIllegalState;
    stream->own_capture =
        (struct capture){.thread = get_thread(), .mode = mode, .id = next_serial(), .graph = new_graph()};
    stream->captured = (struct clock){0};
    stream->latest.count = 0;
    stream->capture = &stream->own_capture;
    return cudaSuccess;
}

static cudaError_t end(cudaStream_t handle, cudaGraph_t *graph)
{
    struct stream *origin;
    cudaError_t error = find_stream(handle, get_current_ordinal(), &origin);
    if (error)
        return error;
    if (origin->capture != &origin->own_capture)
        return cudaErrorIllegalState;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->capture == &origin->own_capture)
            stream->capture = NULL;
    if (origin->own_capture.invalidated)
        destroy_graph(origin->own_capture.graph);
    *graph = origin->own_capture.invalidated ? NULL : origin->own_capture.graph;
    return *graph ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

static cudaError_t get_status(cudaStream_t handle, enum cudaStreamCaptureStatus *out)
{
    struct stream *stream;
    cudaError_t error = find_stream(handle, get_current_ordinal(), &stream);
    if (error)
        return error;
    if (stream->legacy && find_capture(stream->ordinal, true))
        return cudaErrorStreamCaptureImplicit;
    if (!stream->capture)
        *out = cudaStreamCaptureStatusNone;
    else
        *out = stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

static cudaError_t get_info(cudaStream_t handle, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                            cudaGraph_t *graph, const cudaGraphNode_t **latest, size_t *count)
{
    struct stream *stream;
    cudaError_t error = get_status(handle, status);
    if (error || *status != cudaStreamCaptureStatusActive ||
        (error = find_stream(handle, get_current_ordinal(), &stream)))
        return error;
    if (id)
        *id = stream->capture->id;
    if (graph)
        *graph = stream->capture->graph;
    if (latest)
        *latest = stream->latest.each;
    if (count)
        *count = stream->latest.count;
    return cudaSuccess;
}

static cudaError_t exchange_mode(enum cudaStreamCaptureMode *mode)
{
    if (!machine.zero_cost)
        bind_context();
    enum cudaStreamCaptureMode previous = get_thread()->capture_mode;
    get_thread()->capture_mode = *mode;
    *mode = previous;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    RUN(cudaStreamBeginCapture, begin(stream, mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    RUN(cudaStreamEndCapture, end(stream, pGraph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
    AT_ZERO_COST(cudaStreamIsCapturing, *pCaptureStatus = cudaStreamCaptureStatusNone);
    RUN(cudaStreamIsCapturing, get_status(stream, pCaptureStatus));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    announce_first_context();
    AT_ZERO_COST(cudaThreadExchangeStreamCaptureMode, exchange_mode(mode));
    RUN(cudaThreadExchangeStreamCaptureMode, exchange_mode(mode));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t *graph_out,
                                     const cudaGraphNode_t **dependencies_out,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edgeData_out __attribute__((unused)),
#endif
                                     size_t *numDependencies_out)
{
    AT_ZERO_COST(cudaStreamGetCaptureInfo, *captureStatus_out = cudaStreamCaptureStatusNone);
    RUN(cudaStreamGetCaptureInfo,
        get_info(stream, captureStatus_out, id_out, graph_out, dependencies_out, numDependencies_out));
}

PER_THREAD_FORM(cudaStreamBeginCapture_ptsz, (cudaStream_t stream, enum cudaStreamCaptureMode mode),
                cudaStreamBeginCapture(per_thread(stream), mode))
PER_THREAD_FORM(cudaStreamEndCapture_ptsz, (cudaStream_t stream, cudaGraph_t *graph),
                cudaStreamEndCapture(per_thread(stream), graph))
PER_THREAD_FORM(cudaStreamIsCapturing_ptsz, (cudaStream_t stream, enum cudaStreamCaptureStatus *status),
                cudaStreamIsCapturing(per_thread(stream), status))

/* ---- Controls */

void mock_begin_capture(cudaStream_t stream)
{
    lock();
    begin(stream, cudaStreamCaptureModeGlobal);
    unlock();
}

void mock_invalidate_capture(cudaStream_t stream)
{
    struct stream *found;
    lock();
    if (find_stream(stream, get_current_ordinal(), &found) == cudaSuccess)
        found->capture->invalidated = true;
    unlock();
}

cudaGraph_t mock_end_capture(cudaStream_t stream)
{
    cudaGraph_t graph = NULL;
    lock();
    end(stream, &graph);
    unlock();
    return graph;
}

void mock_destroy_graph(cudaGraph_t graph)
{
    lock();
    destroy_graph(graph);
    unlock();
}
