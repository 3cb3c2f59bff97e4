/* The runtime's calls that allocate, free and describe memory. */
#include "allocations.h"

static struct allocation *allocation_to_free(const void *ptr, bool pinned)
{
    struct allocation *allocation = find_allocation(ptr);
    if (allocation && allocation->start == (uintptr_t)ptr && pinned == (allocation->kind == PINNED) &&
        allocation->kind != REGISTERED && allocation->kind != VIRTUAL && allocation->kind != IMPORTED)
        return allocation;
    violation(cudaErrorInvalidValue, "is given %p, which is not an allocation", ptr);
    return NULL;
}

static cudaError_t free_now(void *ptr, bool pinned)
{
    if (find_graph_block(ptr))
        return free_graph_block(find_graph_block(ptr), NULL);
    struct allocation *allocation = ptr ? allocation_to_free(ptr, pinned) : NULL;
    if (!allocation)
        return ptr ? cudaErrorInvalidValue : cudaSuccess;
    if (allocation->kind == DEVICE && allocation->ordinal != get_current_ordinal())
        return violation(cudaErrorInvalidValue, "is on the wrong device: memory of GPU %d, with %d current",
                         allocation->ordinal, get_current_ordinal());
    if (is_open_in_another_process(allocation))
        return violation(cudaErrorIllegalAddress, "frees %p, which another process has open", ptr);
    /* Unlike cudaDeviceSynchronize, this wait does not invalidate a capture. */
    bool is_one_byte = allocation->end - allocation->start == 1;
    if (allocation->kind != STREAM_ORDERED)
        (is_one_byte || allocation->created_context ? synchronize_context : synchronize_gpu)(allocation->ordinal);
    /* Peers have the memory mapped too. A one-byte allocation's page stays mapped, so its free is not trusted to. */
    bool waits_for_peers = allocation->kind == DEVICE && !is_one_byte;
    for (int peer = 0; waits_for_peers && peer < machine.gpu_count; peer++)
        if (has_peer_access(peer, allocation->ordinal))
            synchronize_gpu(peer);
    if (has_pending_work(ptr, allocation->end - allocation->start))
        return violation(cudaErrorIllegalAddress, "frees %p, which %s may still use", ptr,
                         allocation->kind == STREAM_ORDERED ? "a stream" : "another GPU");
    return destroy_allocation(allocation);
}

/* Only a default stream needs a context. A stream that is not capturing is prohibited as cudaMalloc is. */
static cudaError_t use_stream_for_memory(cudaStream_t handle, struct stream **out)
{
    cudaError_t error = (uintptr_t)handle <= (uintptr_t)cudaStreamPerThread ? bind_context() : cudaSuccess;
    if (error || (error = use_stream(handle, out)))
        return error;
    return !(*out)->capture               ? check_unsafe_call()
           : (*out)->capture->invalidated ? cudaErrorStreamCaptureInvalidated
                                          : cudaSuccess;
}

/* `pool` may be NULL. */
static cudaError_t allocate_in_order(void **out, size_t bytes, cudaMemPool_t pool, cudaStream_t handle)
{
    struct stream *stream;
    if (!out)
        return cudaErrorInvalidValue;
    *out = NULL;
    cudaError_t error = use_stream_for_memory(handle, &stream);
    if (error)
        return error;
    if (stream->capture && machine.retains_memory)
        return add_allocation_node(stream->capture->graph, bytes, stream->ordinal, out);
    pool = pool ? pool : get_current_pool(stream->ordinal);
    if (machine.retains_memory && !reserve_in_pool(pool, bytes, stream))
        return cudaErrorMemoryAllocation;
    if ((error = allocate(out, bytes, STREAM_ORDERED, stream->ordinal)) || stream->capture || !*out)
        return error;
    find_allocation(*out)->pool = pool;
    pool->used_bytes += machine.retains_memory ? 0 : bytes;
    queue_work(stream);
    return access_memory(stream, *out, bytes, WRITES, NULL);
}

static cudaError_t free_in_order(void *ptr, cudaStream_t handle)
{
    struct stream *stream;
    cudaError_t error = use_stream_for_memory(handle, &stream);
    if (error || !ptr)
        return error;
    if (find_graph_block(ptr) && !stream->capture)
        queue_work(stream);
    if (find_graph_block(ptr))
        return stream->capture ? add_free_node(stream->capture->graph, ptr)
                               : free_graph_block(find_graph_block(ptr), stream);
    struct allocation *allocation = allocation_to_free(ptr, false);
    if (!allocation)
        return cudaErrorInvalidValue;
    if (allocation->kind == MANAGED)
        return cudaErrorNotSupported;
    if (stream->capture) /* a graph can free only a graph's memory */
        return allocation->kind == STREAM_ORDERED && !allocation->pool ? destroy_allocation(allocation)
                                                                       : cudaErrorInvalidValue;
    queue_work(stream);
    allocation->freeing_stream = stream;
    error = access_memory(stream, ptr, allocation->end - allocation->start, WRITES, NULL);
    return error ? error : destroy_allocation(allocation);
}

static cudaError_t allocate_rows(void **out, size_t *pitch, size_t width, size_t height)
{
    size_t bytes;
    if (!out || !pitch)
        return cudaErrorInvalidValue;
    *out = NULL;
    *pitch = height ? round_up(width, ALIGNMENT) : 0;
    if ((height && *pitch < width) || __builtin_mul_overflow(*pitch, height, &bytes))
        return cudaErrorInvalidValue;
    return allocate(out, bytes, DEVICE, get_current_ordinal());
}

static cudaError_t unregister_range(void *ptr)
{
    struct allocation *allocation = find_allocation(ptr);
    if (!allocation || allocation->kind != REGISTERED || allocation->start != (uintptr_t)ptr)
        return cudaErrorHostMemoryNotRegistered;
    synchronize_gpu(allocation->ordinal);
    return destroy_allocation(allocation);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
    (void)flags;
    RUN(cudaHostRegister, register_range(ptr, size));
}

cudaError_t cudaHostUnregister(void *ptr)
{
    RUN(cudaHostUnregister, unregister_range(ptr));
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    if (devPtr && size == 1) {
        AT_ZERO_COST(cudaMallocOneByte, return allocate_unbacked(devPtr, size));
        *devPtr = NULL;
        RUN(cudaMallocOneByte, allocate(devPtr, size, DEVICE, get_current_ordinal()));
    }
    AT_ZERO_COST(cudaMalloc, return allocate_unbacked(devPtr, size));
    if (!devPtr || !size)
        RUN(cudaMallocNothing, devPtr && !bind_context() ? allocate(devPtr, 0, DEVICE, 0) : cudaErrorInvalidValue);
    *devPtr = NULL;
    RUN(cudaMalloc, allocate(devPtr, size, DEVICE, get_current_ordinal()));
}

cudaError_t cudaMallocPitch(void **devPtr, size_t *pitch, size_t width, size_t height)
{
    RUN(cudaMallocPitch, allocate_rows(devPtr, pitch, width, height));
}

cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned flags)
{
    bool attached = flags == cudaMemAttachGlobal || flags == cudaMemAttachHost;
    RUN(cudaMallocManaged, attached ? allocate(devPtr, size, MANAGED, get_current_ordinal()) : cudaErrorInvalidValue);
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    RUN(cudaMallocHost, allocate(ptr, size, PINNED, get_current_ordinal()));
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    (void)flags;
    return cudaMallocHost(pHost, size);
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
    AT_ZERO_COST(cudaMallocAsync, return allocate_unbacked(devPtr, size));
    RUN(cudaMallocAsync, allocate_in_order(devPtr, size, NULL, hStream));
}

static bool has_one_byte(const void *ptr)
{
    (void)get_thread();
    if (machine.zero_cost)
        return get_unbacked_size(ptr) == 1;
    lock();
    const struct allocation *allocation = find_allocation(ptr);
    bool result = allocation && allocation->kind == DEVICE && allocation->end - allocation->start == 1;
    unlock();
    return result;
}

cudaError_t cudaFree(void *devPtr)
{
    if (!devPtr) {
        AT_ZERO_COST(cudaFreeNothing, );
        RUN(cudaFreeNothing, cudaSuccess);
    }
    if (has_one_byte(devPtr)) {
        AT_ZERO_COST(cudaFreeOneByte, free_unbacked(devPtr));
        RUN(cudaFreeOneByte, free_now(devPtr, false));
    }
    AT_ZERO_COST(cudaFree, free_unbacked(devPtr));
    RUN(cudaFree, free_now(devPtr, false));
}

cudaError_t cudaFreeHost(void *ptr)
{
    RUN(cudaFreeHost, free_now(ptr, true));
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
    AT_ZERO_COST(cudaFreeAsync, free_unbacked(devPtr));
    RUN(cudaFreeAsync, free_in_order(devPtr, hStream));
}

PER_THREAD_FORM(cudaMallocAsync_ptsz, (void **out, size_t bytes, cudaStream_t stream),
                cudaMallocAsync(out, bytes, per_thread(stream)))
PER_THREAD_FORM(cudaFreeAsync_ptsz, (void *ptr, cudaStream_t stream), cudaFreeAsync(ptr, per_thread(stream)))

/* ---- Queries */

static cudaError_t get_info(size_t *free, size_t *total)
{
    if (free)
        *free = free_bytes(get_current_ordinal());
    if (total)
        *total = machine.gpus[get_current_ordinal()].physical->total_bytes;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    AT_ZERO_COST(cudaMemGetInfo, get_info(free, total));
    RUN(cudaMemGetInfo, get_info(free, total));
}

static cudaError_t get_attributes(struct cudaPointerAttributes *out, const void *ptr)
{
    static const enum cudaMemoryType types[] = {
        [DEVICE] = cudaMemoryTypeDevice,  [STREAM_ORDERED] = cudaMemoryTypeDevice, [MANAGED] = cudaMemoryTypeManaged,
        [PINNED] = cudaMemoryTypeHost,    [REGISTERED] = cudaMemoryTypeHost,       [VIRTUAL] = cudaMemoryTypeDevice,
        [IMPORTED] = cudaMemoryTypeDevice};
    const struct allocation *allocation = find_allocation(ptr);
    int ordinal = !allocation ? -1 : is_on_device(allocation) ? get_owner(ptr) : allocation->ordinal;
    if (ordinal < 0)
        allocation = NULL;
    *out = (struct cudaPointerAttributes){.type = allocation ? types[allocation->kind] : cudaMemoryTypeUnregistered,
                                          .device = allocation ? ordinal : cudaInvalidDeviceId,
                                          .devicePointer = allocation ? (void *)ptr : NULL,
                                          .hostPointer = get_owner(ptr) < 0 ? (void *)ptr : NULL};
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr)
{
    RUN(cudaPointerGetAttributes, get_attributes(attributes, ptr));
}

cudaError_t allocate_from_pool(void **out, size_t bytes, cudaMemPool_t pool, cudaStream_t stream)
{
    RUN(cudaMallocAsync, allocate_in_order(out, bytes, pool, stream));
}
