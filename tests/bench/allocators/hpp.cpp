/* libvram through vram::resource, on the stream of each call. */
#include "allocator.h"
#include "vram.hpp"

static bool start(size_t limit_bytes, bool fixed)
{
    return !limit_bytes && !fixed;
}

static bool allocate(void **out, size_t bytes, void *stream)
{
    *out = vram::resource(static_cast<vram_stream>(stream)).allocate(bytes);
    return true;
}

static bool release(void *ptr, size_t bytes, void *stream)
{
    vram::resource(static_cast<vram_stream>(stream)).deallocate(ptr, bytes);
    return true;
}

REPLAY(replay, allocate, release)

const allocator allocators[] = {{"async", start, replay}, {}};
