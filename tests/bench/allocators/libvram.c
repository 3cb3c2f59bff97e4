/* libvram through its public API: the async pair, and the synchronous calls with and without the default-stream
 * promise. */
#include "allocator.h"
#include "vram.h"

static bool start(size_t limit_bytes, bool fixed)
{
    return !limit_bytes ||
           (vram_set_limit(VRAM_ALL_GPUS, limit_bytes) == VRAM_OK && vram_set_growth(VRAM_ALL_GPUS, !fixed) == VRAM_OK);
}

static bool start_promised(size_t limit_bytes, bool fixed)
{
    return vram_set_default_stream_only(true) == VRAM_OK && start(limit_bytes, fixed);
}

static bool allocate_async(void **out, size_t bytes, void *stream)
{
    return vram_malloc_async(out, bytes, stream) == VRAM_OK;
}

static bool release_async(void *ptr, size_t bytes, void *stream)
{
    (void)bytes;
    return vram_free_async(ptr, stream) == VRAM_OK;
}

static bool allocate_synchronous(void **out, size_t bytes, void *stream)
{
    (void)stream;
    return vram_malloc(out, bytes) == VRAM_OK;
}

static bool release_synchronous(void *ptr, size_t bytes, void *stream)
{
    (void)bytes, (void)stream;
    return vram_free(ptr) == VRAM_OK;
}

REPLAY(replay_async, allocate_async, release_async)
REPLAY(replay_synchronous, allocate_synchronous, release_synchronous)

const struct allocator allocators[] = {
    {"async", start, replay_async},
    {"promised", start_promised, replay_synchronous},
    {"synchronous", start, replay_synchronous},
    {NULL, NULL, NULL},
};
