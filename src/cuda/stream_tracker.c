#include "cuda/stream_tracker.h"

#include <unistd.h>

struct vram_stream_tracker vram_stream_tracker;
_Thread_local bool vram_tracker_has_counted_thread;

static atomic_int synchronization_count;

/* A slot changes only while its stream is created or destroyed, when no other thread may use the handle. */
static bool claim_slot(struct vram_tracked_stream *slot, vram_stream handle, uint64_t id, int ordinal, bool is_blocking)
{
    vram_stream expected = NULL;
    if (!atomic_compare_exchange_strong(&slot->handle, &expected, handle))
        return false;
    slot->id = id;
    slot->ordinal = ordinal;
    slot->is_blocking = is_blocking;
    return true;
}

void vram_tracker_add_stream(vram_stream handle, uint64_t id, int ordinal, bool is_blocking)
{
    unsigned slot = vram_hash_stream((uintptr_t)handle, VRAM_TRACKED_STREAM_BITS);
    if (!claim_slot(&vram_stream_tracker.streams[slot], handle, id, ordinal, is_blocking))
        claim_slot(&vram_stream_tracker.streams[slot ^ 1], handle, id, ordinal, is_blocking);
}

/* The driver checks for captures as a synchronization starts, and the timeout is far longer than that takes. Without
 * one, a synchronization that waits for this thread's next launch would never end. */
void vram_tracker_add_capture(void)
{
    enum { POLL_INTERVAL_US = 100, MAX_POLL_COUNT = 10000 };
    vram_stream_tracker.capture_count++;
    for (int count = 0; synchronization_count && count < MAX_POLL_COUNT; count++)
        usleep(POLL_INTERVAL_US);
}

bool vram_tracker_begin_synchronization(void)
{
    synchronization_count++;
    if (vram_tracker_has_no_captures())
        return true;
    synchronization_count--;
    return false;
}

void vram_tracker_end_synchronization(void)
{
    synchronization_count--;
}
