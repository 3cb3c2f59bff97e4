/* Events: each is a copy of its stream's clock at the latest record. Handles are reused. */
#include "model.h"

#include <stdlib.h>
#include <utlist.h>

struct CUevent_st {
    struct clock clock;
    struct capture *capture; /* if it was last recorded in one */
    struct nodes latest;
    int ordinal;
    const struct CUctx_st *context; /* NULL for the primary one */
    bool live;
    struct CUevent_st *next, *next_free;
};

static cudaEvent_t all_events, free_events;
static size_t live_events;

static cudaError_t create(cudaEvent_t *out)
{
    cudaEvent_t event = free_events;
    if (event) {
        free_events = event->next_free;
    } else {
        if (!(event = malloc(sizeof *event)))
            return cudaErrorMemoryAllocation;
        LL_PREPEND(all_events, event);
    }
    *event = (struct CUevent_st){
        .ordinal = get_current_ordinal(), .context = get_secondary_context(), .live = true, .next = event->next};
    live_events++;
    *out = event;
    return cudaSuccess;
}

static cudaError_t check_event(cudaEvent_t event)
{
    if (event && event->live)
        return cudaSuccess;
    violation(cudaErrorInvalidResourceHandle, "uses a destroyed event, %p", (void *)event);
    return cudaErrorInvalidResourceHandle;
}

static cudaError_t destroy(cudaEvent_t event)
{
    cudaError_t error = check_event(event);
    if (error)
        return error;
    event->live = false;
    live_events--;
    LL_PREPEND2(free_events, event, next_free);
    return cudaSuccess;
}

void destroy_events_of(int ordinal)
{
    for (cudaEvent_t event = all_events; event; event = event->next)
        if (event->live && event->ordinal == ordinal)
            destroy(event);
}

static cudaError_t record(cudaEvent_t event, cudaStream_t handle)
{
    struct stream *stream;
    cudaError_t error = check_event(event);
    if (error || (error = use_stream(handle, &stream)))
        return error;
    if (event->ordinal != stream->ordinal)
        return violation(cudaErrorInvalidResourceHandle, "is on the wrong device: an event of GPU %d, a stream of %d",
                         event->ordinal, stream->ordinal);
    if (is_in_created_context(stream) && stream->context != event->context)
        return cudaErrorInvalidResourceHandle;
    apply_implicit_order(stream);
    event->clock = stream->capture ? stream->captured : stream->clock;
    if (stream->capture)
        event->latest = stream->latest;
    event->capture = stream->capture;
    return cudaSuccess;
}

static cudaError_t order_after(cudaStream_t handle, cudaEvent_t event)
{
    struct stream *stream;
    cudaError_t error = check_event(event);
    if (error || (error = use_stream(handle, &stream)))
        return error;
    if (stream->capture && stream->capture != event->capture)
        return invalidate_capture(stream->capture, cudaErrorStreamCaptureIsolation, "waits for an event from outside");
    if (event->capture) {
        if (!stream->capture) {
            stream->captured = (struct clock){0};
            stream->latest.count = 0;
        }
        join_nodes(&stream->latest, &event->latest);
        join_clock(&stream->captured, &event->clock);
        stream->capture = event->capture;
        return cudaSuccess;
    }
    apply_implicit_order(stream);
    join_clock(&stream->clock, &event->clock);
    return cudaSuccess;
}

static cudaError_t await(cudaEvent_t event, bool blocks)
{
    cudaError_t error = check_event(event);
    if (error)
        return error;
    if (event->capture)
        return invalidate_capture(event->capture, cudaErrorCapturedEvent, "queries an event recorded");
    if (blocks)
        synchronize_clock(&event->clock);
    return query(&event->clock);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    AT_ZERO_COST(cudaEventCreateWithFlags, *event = (cudaEvent_t)(uintptr_t)(next_serial() << 4));
    RUN(cudaEventCreateWithFlags, create(event));
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    AT_ZERO_COST(cudaEventDestroy, );
    RUN(cudaEventDestroy, destroy(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    AT_ZERO_COST(cudaEventRecord, );
    RUN(cudaEventRecord, record(event, stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    (void)flags;
    AT_ZERO_COST(cudaStreamWaitEvent, );
    RUN(cudaStreamWaitEvent, order_after(stream, event));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    AT_ZERO_COST(cudaEventQuery, );
    RUN(cudaEventQuery, await(event, false));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    AT_ZERO_COST(cudaEventSynchronize, );
    RUN(cudaEventSynchronize, await(event, true));
}

PER_THREAD_FORM(cudaEventRecord_ptsz, (cudaEvent_t event, cudaStream_t stream),
                cudaEventRecord(event, per_thread(stream)))
PER_THREAD_FORM(cudaStreamWaitEvent_ptsz, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
                cudaStreamWaitEvent(per_thread(stream), event, flags))

size_t mock_count_events(void)
{
    lock();
    size_t count = live_events;
    unlock();
    return count;
}
