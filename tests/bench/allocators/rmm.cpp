/* RMM's pool_memory_resource over cudaMalloc. */
#include "allocator.h"

#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/logging_resource_adaptor.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

/* librmm.so has a private CUDA runtime that the mock cannot replace, so its few helpers that call CUDA are
 * replaced here. None of them runs in a warm pool. */
rmm::cuda_device_id rmm::get_current_cuda_device()
{
    return cuda_device_id{0};
}

rmm::cuda_set_device_raii::cuda_set_device_raii(cuda_device_id device) : old_device_{device}, needs_reset_{false}
{
}

rmm::cuda_set_device_raii::~cuda_set_device_raii() noexcept = default;

using pool_type = rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>;
static pool_type *pool;

static bool start(size_t limit_bytes, bool fixed)
{
    pool = new pool_type(new rmm::mr::cuda_memory_resource, fixed ? limit_bytes : 0);
    return true;
}

static bool allocate(void **out, size_t bytes, void *stream)
{
    *out = pool->allocate(static_cast<cudaStream_t>(stream), bytes);
    return true;
}

static bool release(void *ptr, size_t bytes, void *stream)
{
    pool->deallocate(static_cast<cudaStream_t>(stream), ptr, bytes);
    return true;
}

REPLAY(replay_or_throw, allocate, release)

static bool replay(const step *steps, size_t count, void **slots, streams streams)
{
    try {
        return replay_or_throw(steps, count, slots, streams);
    } catch (const rmm::out_of_memory &) {
        return false;
    }
}

/* The same pool behind RMM's logger, which writes to RMM_LOG_FILE and flushes only when its buffer is full. */
static rmm::mr::logging_resource_adaptor<pool_type> *logged_pool;

static bool start_logged(size_t limit_bytes, bool fixed)
{
    start(limit_bytes, fixed);
    logged_pool = new rmm::mr::logging_resource_adaptor<pool_type>(pool);
    return true;
}

static bool allocate_logged(void **out, size_t bytes, void *stream)
{
    *out = logged_pool->allocate(static_cast<cudaStream_t>(stream), bytes);
    return true;
}

static bool release_logged(void *ptr, size_t bytes, void *stream)
{
    logged_pool->deallocate(static_cast<cudaStream_t>(stream), ptr, bytes);
    return true;
}

REPLAY(replay_logged, allocate_logged, release_logged)

const allocator allocators[] = {{"rmm", start, replay}, {"rmm-logged", start_logged, replay_logged}, {}};
