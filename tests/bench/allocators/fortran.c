/* libvram through its Fortran module. */
#include "allocator.h"

bool replay_in_fortran(const struct step *steps, size_t count, void **slots, void *const *streams, size_t stream_mask);

static bool start(size_t limit_bytes, bool fixed)
{
    return !limit_bytes && !fixed;
}

static bool replay(const struct step *steps, size_t count, void **slots, struct streams streams)
{
    return replay_in_fortran(steps, count, slots, streams.handles, streams.mask);
}

const struct allocator allocators[] = {{"async", start, replay}, {NULL, NULL, NULL}};
