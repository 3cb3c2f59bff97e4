/* Stream handles. A destroyed stream's handle is the first to be given out again, with a new id. */
#include "model.h"

struct CUstream_st {
    struct stream *stream;
};

static struct CUstream_st handles[MAX_STREAMS];

static struct stream *per_thread_stream(int ordinal)
{
    struct thread *thread = get_thread();
    struct per_thread_stream *own = &thread->per_thread_streams[ordinal];
    if (!own->stream || !own->stream->open || own->stream->id != own->id) {
        own->stream = open_stream(ordinal, true);
        own->id = own->stream->id;
    }
    return own->stream;
}

void close_per_thread_streams(struct thread *thread)
{
    for (struct per_thread_stream *own = thread->per_thread_streams; own < thread->per_thread_streams + MAX_GPUS; own++)
        if (own->stream && own->stream->id == own->id)
            own->stream->open = false;
}

void close_streams_of(int ordinal)
{
    for (cudaStream_t handle = handles; handle < handles + MAX_STREAMS; handle++)
        if (handle->stream && handle->stream->ordinal == ordinal)
            handle->stream = NULL;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->ordinal == ordinal) {
            stream->open = false;
            stream->capture = NULL;
        }
}

static bool is_created(cudaStream_t handle)
{
    return (uintptr_t)handle - (uintptr_t)handles < sizeof handles && handle->stream;
}

cudaError_t find_stream(cudaStream_t handle, int ordinal, struct stream **out)
{
    if (!handle || handle == cudaStreamLegacy)
        *out = get_secondary_context() && ordinal == get_current_ordinal() ? get_secondary_context()->default_stream
                                                                           : machine.gpus[ordinal].legacy;
    else if (handle == cudaStreamPerThread)
        *out = per_thread_stream(ordinal);
    else
        *out = is_created(handle) ? handle->stream : NULL;
    if (*out)
        return cudaSuccess;
    violation(cudaErrorInvalidResourceHandle, "uses a destroyed stream, %p", (void *)handle);
    return cudaErrorInvalidResourceHandle;
}

cudaError_t use_stream(cudaStream_t handle, struct stream **out)
{
    cudaError_t error = find_stream(handle, get_current_ordinal(), out);
    struct capture *capture = !error && (*out)->legacy ? find_capture((*out)->ordinal, true) : NULL;
    return capture ? invalidate_capture(capture, cudaErrorStreamCaptureImplicit, "uses the legacy stream") : error;
}

cudaError_t inspect_stream(cudaStream_t handle, struct stream **out)
{
    cudaError_t error = use_stream(handle, out);
    if (!error && (*out)->capture)
        return invalidate_capture((*out)->capture, cudaErrorStreamCaptureUnsupported, "queries the stream");
    return error;
}

static cudaError_t create(cudaStream_t *out, unsigned flags)
{
    struct stream *stream =
        open_stream(get_current_ordinal(), !(flags & cudaStreamNonBlocking) && !get_secondary_context());
    stream->context = get_secondary_context();
    cudaStream_t handle = handles;
    while (handle->stream)
        handle++;
    handle->stream = stream;
    *out = handle;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    AT_ZERO_COST(cudaStreamCreate, *pStream = (cudaStream_t)(uintptr_t)(next_serial() << 4));
    RUN(cudaStreamCreate, create(pStream, flags));
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

static cudaError_t destroy(cudaStream_t handle)
{
    if (!is_created(handle))
        return violation(cudaErrorInvalidResourceHandle, "uses a destroyed stream, %p", (void *)handle);
    handle->stream->open = false;
    handle->stream->capture = NULL;
    handle->stream = NULL;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    AT_ZERO_COST(cudaStreamDestroy, );
    RUN(cudaStreamDestroy, destroy(stream));
}

static cudaError_t get_id(cudaStream_t handle, unsigned long long *id)
{
    struct stream *stream;
    cudaError_t error = inspect_stream(handle, &stream);
    if (!error)
        *id = stream->id;
    return error;
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId)
{
    AT_ZERO_COST(cudaStreamGetId, *streamId = get_zero_cost_stream_id(hStream));
    RUN(cudaStreamGetId, get_id(hStream, streamId));
}

static cudaError_t await(cudaStream_t handle, bool blocks)
{
    struct stream *stream;
    cudaError_t error = inspect_stream(handle, &stream);
    if (error)
        return error;
    struct stream queried = *stream; /* a query puts nothing in the stream, so it orders no later work */
    if (queried.legacy)
        apply_implicit_order(&queried);
    if (blocks)
        synchronize_clock(&queried.clock);
    return query(&queried.clock);
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    AT_ZERO_COST(cudaStreamQuery, );
    RUN(cudaStreamQuery, await(stream, false));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    AT_ZERO_COST(cudaStreamSynchronize, );
    RUN(cudaStreamSynchronize, await(stream, true));
}

PER_THREAD_FORM(cudaStreamGetId_ptsz, (cudaStream_t stream, unsigned long long *id),
                cudaStreamGetId(per_thread(stream), id))
PER_THREAD_FORM(cudaStreamQuery_ptsz, (cudaStream_t stream), cudaStreamQuery(per_thread(stream)))
PER_THREAD_FORM(cudaStreamSynchronize_ptsz, (cudaStream_t stream), cudaStreamSynchronize(per_thread(stream)))
