/* No pool: the driver's own calls, which libvram_preload.so hooks. */
#include "allocator.h"

#include <cuda.h>

static bool start(size_t limit_bytes, bool fixed)
{
    (void)limit_bytes, (void)fixed;
    CUcontext context;
    return !cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context);
}

static bool allocate(void **out, size_t bytes, void *stream)
{
    (void)stream;
    return cuMemAlloc((CUdeviceptr *)out, bytes) == CUDA_SUCCESS;
}

static bool release(void *ptr, size_t bytes, void *stream)
{
    (void)bytes, (void)stream;
    return cuMemFree((CUdeviceptr)ptr) == CUDA_SUCCESS;
}

REPLAY(replay, allocate, release)

const struct allocator allocators[] = {{"driver", start, replay}, {NULL, NULL, NULL}};
