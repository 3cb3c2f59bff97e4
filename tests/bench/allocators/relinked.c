/* A program that calls CUDA, linked with libvram's wrapper. */
#include "allocator.h"
#include "vram.h"

#include <cuda_runtime_api.h>

static bool start(size_t limit_bytes, bool fixed)
{
    void *block = NULL;
    bool pooled = cudaMallocAsync(&block, 1, NULL) == cudaSuccess && vram_owns(block); /* not forwarded to CUDA */
    return pooled && cudaFreeAsync(block, NULL) == cudaSuccess && !limit_bytes && !fixed;
}

static bool allocate_async(void **out, size_t bytes, void *stream)
{
    return cudaMallocAsync(out, bytes, stream) == cudaSuccess;
}

static bool release_async(void *ptr, size_t bytes, void *stream)
{
    (void)bytes;
    return cudaFreeAsync(ptr, stream) == cudaSuccess;
}

static bool allocate_synchronous(void **out, size_t bytes, void *stream)
{
    (void)stream;
    return cudaMalloc(out, bytes) == cudaSuccess;
}

static bool release_synchronous(void *ptr, size_t bytes, void *stream)
{
    (void)bytes, (void)stream;
    return cudaFree(ptr) == cudaSuccess;
}

REPLAY(replay_async, allocate_async, release_async)
REPLAY(replay_synchronous, allocate_synchronous, release_synchronous)

const struct allocator allocators[] = {
    {"async", start, replay_async},
    {"synchronous", start, replay_synchronous},
    {NULL, NULL, NULL},
};
