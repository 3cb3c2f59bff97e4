/* What happens before what, as vector clocks. */
#include "model.h"

#include <stdlib.h>

struct stream streams[MAX_STREAMS];
int stream_count;

static struct clock seen;                   /* work that the host knows to have finished */
static struct clock finished;               /* that, and work which has finished without its knowing */
static struct clock barriers[MAX_GPUS];     /* what all later work on a GPU follows */
static mock_stream_position blocked_kernel; /* a kernel that ends when the host says so; a tick of 0 if there is none */

void join_clock(struct clock *into, const struct clock *from)
{
    for (int slot = 0; slot < stream_count; slot++)
        if (from->ticks[slot] > into->ticks[slot])
            into->ticks[slot] = from->ticks[slot];
}

static bool covers(const struct clock *later, const struct clock *earlier)
{
    for (int slot = 0; slot < stream_count; slot++)
        if (earlier->ticks[slot] > later->ticks[slot])
            return false;
    return true;
}

bool is_known_complete(int slot, uint32_t tick)
{
    return tick <= seen.ticks[slot];
}

/* A destroyed stream keeps its slot while it has work pending, unless there is no other slot left. */
static struct stream *find_free_slot(void)
{
    struct stream *oldest = NULL;
    for (struct stream *stream = streams; stream < streams + stream_count; stream++) {
        if (stream->open)
            continue;
        if (covers(&seen, &stream->clock))
            return stream;
        if (!oldest || stream->id < oldest->id)
            oldest = stream;
    }
    if (stream_count < MAX_STREAMS)
        return &streams[stream_count++];
    if (!oldest) {
        violation(cudaErrorMemoryAllocation, "needs more than %d streams at once", MAX_STREAMS);
        abort();
    }
    synchronize_clock(&oldest->clock);
    return oldest;
}

struct stream *open_stream(int ordinal, bool blocking)
{
    struct stream *stream = find_free_slot();
    *stream = (struct stream){.clock = seen,
                              .id = next_serial(),
                              .slot = (int)(stream - streams),
                              .ordinal = ordinal,
                              .open = true,
                              .blocking = blocking};
    return stream;
}

void apply_implicit_order(struct stream *stream)
{
    join_clock(&stream->clock, &barriers[stream->ordinal]);
    if (!stream->blocking)
        return;
    for (const struct stream *other = streams; other < streams + stream_count; other++)
        if (other->ordinal == stream->ordinal && (stream->legacy ? other->blocking : other->legacy))
            join_clock(&stream->clock, &other->clock);
}

void queue_work(struct stream *stream)
{
    apply_implicit_order(stream);
    stream->clock.ticks[stream->slot]++;
}

void order_after_gpu(struct stream *stream, int ordinal)
{
    for (const struct stream *other = streams; other < streams + stream_count; other++)
        if (other->ordinal == ordinal)
            join_clock(&stream->clock, &other->clock);
}

void order_before_gpu(const struct stream *stream, int ordinal)
{
    join_clock(&barriers[ordinal], &stream->clock);
}

static bool is_blocked(const struct clock *clock)
{
    return blocked_kernel.tick && clock->ticks[blocked_kernel.slot] >= blocked_kernel.tick;
}

void synchronize_clock(const struct clock *clock)
{
    if (is_blocked(clock))
        violation(cudaErrorLaunchTimeout, "waits for a kernel that is waiting for the host");
    join_clock(&seen, clock);
    join_clock(&finished, clock);
}

bool is_in_created_context(const struct stream *stream)
{
    return stream->context && stream->context->kind == CREATED_CONTEXT;
}

void synchronize_gpu(int ordinal)
{
    synchronize_clock(&barriers[ordinal]);
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->ordinal == ordinal && !is_in_created_context(stream))
            synchronize_clock(&stream->clock);
}

void synchronize_context(int ordinal)
{
    if (!get_secondary_context() || ordinal != get_current_ordinal()) {
        synchronize_gpu(ordinal);
        return;
    }
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (stream->context == get_secondary_context())
            synchronize_clock(&stream->clock);
}

cudaError_t query(const struct clock *clock)
{
    if (!covers(&finished, clock))
        return cudaErrorNotReady;
    synchronize_clock(clock);
    return cudaSuccess;
}

void mock_finish_work(void)
{
    lock();
    for (const struct stream *stream = streams; stream < streams + stream_count; stream++)
        if (!is_blocked(&stream->clock))
            join_clock(&finished, &stream->clock);
    unlock();
}

static struct stream *get_stream(cudaStream_t handle)
{
    struct stream *stream;
    if (find_stream(handle, get_current_ordinal(), &stream) != cudaSuccess)
        abort();
    return stream;
}

mock_stream_position mock_get_stream_position(cudaStream_t stream)
{
    lock();
    const struct stream *found = get_stream(stream);
    mock_stream_position point = {found->slot, found->clock.ticks[found->slot]};
    unlock();
    return point;
}

bool mock_has_finished(mock_stream_position work)
{
    lock();
    bool has = work.tick <= finished.ticks[work.slot];
    unlock();
    return has;
}

bool mock_is_ordered_after(cudaStream_t stream, mock_stream_position work)
{
    lock();
    bool follows = work.tick <= get_stream(stream)->clock.ticks[work.slot];
    unlock();
    return follows;
}

void mock_launch_blocked_kernel(cudaStream_t stream)
{
    lock();
    struct stream *found = get_stream(stream);
    queue_work(found);
    blocked_kernel = (mock_stream_position){found->slot, found->clock.ticks[found->slot]};
    unlock();
}

void mock_unblock_kernel(void)
{
    lock();
    blocked_kernel.tick = 0;
    unlock();
}
