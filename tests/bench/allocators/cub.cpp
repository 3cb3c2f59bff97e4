/* CUB's CachingDeviceAllocator: as it comes, and with bins of powers of two and no limit on its cache. */
#include "allocator.h"

#include <cub/util_allocator.cuh>

static cub::CachingDeviceAllocator *pool;

static bool start_defaults(size_t, bool fixed)
{
    pool = new cub::CachingDeviceAllocator();
    return !fixed;
}

static bool start_unlimited(size_t, bool fixed)
{
    pool = new cub::CachingDeviceAllocator(2U, 9U);
    return !fixed;
}

static bool allocate(void **out, size_t bytes, void *stream)
{
    return pool->DeviceAllocate(out, bytes, static_cast<cudaStream_t>(stream)) == cudaSuccess;
}

static bool release(void *ptr, size_t, void *)
{
    return pool->DeviceFree(ptr) == cudaSuccess;
}

REPLAY(replay, allocate, release)

const allocator allocators[] = {{"cub", start_defaults, replay}, {"cub-unlimited", start_unlimited, replay}, {}};
