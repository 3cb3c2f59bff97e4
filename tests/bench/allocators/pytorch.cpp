/* PyTorch's CUDACachingAllocator, through its cheapest entry points. */
#include "allocator.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <cstdlib>
#include <dlfcn.h>
#include <string_view>

namespace pool = c10::cuda::CUDACachingAllocator;

/* For expandable segments PyTorch insists on finding many driver calls that its allocator never makes. This takes
 * effect when the module is preloaded. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, cudaDriverEntryPointQueryResult *result)
{
    auto next = reinterpret_cast<decltype(&cudaGetDriverEntryPointByVersion)>(dlsym(RTLD_NEXT, __func__));
    cudaError_t error = next(name, function, version, flags, result);
    if ((error == cudaSuccess && *function) || std::string_view(name).starts_with("cuLogs")) /* used if found */
        return error;
    *function = reinterpret_cast<void *>(std::abort);
    if (result)
        *result = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

static bool start(size_t, bool fixed)
{
    int gpus = 0;
    cudaGetDeviceCount(&gpus);
    pool::init(gpus);
    return !fixed;
}

static bool allocate(void **out, size_t bytes, void *stream)
{
    *out = pool::raw_alloc_with_stream(bytes, static_cast<cudaStream_t>(stream));
    return true;
}

static bool release(void *ptr, size_t, void *)
{
    pool::raw_delete(ptr);
    return true;
}

REPLAY(replay_or_throw, allocate, release)

static bool replay(const step *steps, size_t count, void **slots, streams streams)
{
    try {
        return replay_or_throw(steps, count, slots, streams);
    } catch (const c10::OutOfMemoryError &) {
        return false;
    }
}

const allocator allocators[] = {{"pytorch", start, replay}, {}};
