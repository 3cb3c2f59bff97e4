/* The driver's async pair, looked up as cudart looks it up, which the preload serves from the pool. */
#include "allocator.h"
#include "vram.h"

#include <cudaTypedefs.h>

enum { ASYNC_PAIR_VERSION = 11020 };

static PFN_cuMemAllocAsync_v11020 allocate_async;
static PFN_cuMemFreeAsync_v11020 free_async;

static bool allocate(void **out, size_t bytes, void *stream)
{
    return allocate_async((CUdeviceptr *)out, bytes, stream) == CUDA_SUCCESS;
}

static bool release(void *ptr, size_t bytes, void *stream)
{
    (void)bytes;
    return free_async((CUdeviceptr)ptr, stream) == CUDA_SUCCESS;
}

static bool start(size_t limit_bytes, bool fixed)
{
    void *block = NULL;
    return !cuGetProcAddress("cuMemAllocAsync", (void **)&allocate_async, ASYNC_PAIR_VERSION, 0, NULL) &&
           !cuGetProcAddress("cuMemFreeAsync", (void **)&free_async, ASYNC_PAIR_VERSION, 0, NULL) &&
           allocate(&block, 1, NULL) && vram_owns(block) && release(block, 1, NULL) && !limit_bytes && !fixed;
}

REPLAY(replay, allocate, release)

const struct allocator allocators[] = {{"async", start, replay}, {NULL, NULL, NULL}};
