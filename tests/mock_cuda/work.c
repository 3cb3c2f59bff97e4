/* Copies, fills and kernels. Bytes change at once, which nobody can tell without a violation; the work stays pending.
 */
#include "model.h"

#include <string.h>

/* ---- Copies */

static cudaError_t queue_copy(struct stream *stream, struct work copy)
{
    char *to, *from;
    queue_work(stream);
    if (!copy.bytes)
        return cudaSuccess;
    cudaError_t error = access_memory(stream, copy.from, copy.bytes, READS, &from);
    if (!error && !(error = access_memory(stream, copy.to, copy.bytes, WRITES, &to)))
        memmove(to, from, copy.bytes);
    return error;
}

static cudaError_t copy_on(cudaStream_t handle, struct work copy, enum cudaMemcpyKind kind, bool synchronous)
{
    bool from_host = get_owner(copy.from) < 0, to_host = get_owner(copy.to) < 0;
    struct stream *stream;
    cudaError_t error = use_stream(handle, &stream);
    if (error || (error = check_mapped(copy.from, copy.bytes, from_host || to_host ? OWNING_GPU : stream->ordinal)) ||
        (error = check_mapped(copy.to, copy.bytes, from_host || to_host ? OWNING_GPU : stream->ordinal)))
        return error;
    if (stream->capture)
        return capture_work(stream, copy);
    if ((!from_host && (kind == cudaMemcpyHostToDevice || kind == cudaMemcpyHostToHost)) ||
        (!to_host && (kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyHostToHost)))
        return violation(cudaErrorInvalidValue, "takes device memory for host memory");

    /* Only a copy to the host has finished on return. One from the host has merely started. */
    apply_implicit_order(stream);
    if (synchronous && from_host)
        synchronize_clock(&stream->clock);
    error = queue_copy(stream, copy);
    if (synchronous && to_host)
        synchronize_clock(&stream->clock);
    return error;
}

static cudaError_t check_owners(struct work copy, int to_ordinal, int from_ordinal)
{
    if (get_owner(copy.to) != to_ordinal || get_owner(copy.from) != from_ordinal)
        return violation(cudaErrorInvalidValue, "names the wrong device for its memory");
    return cudaSuccess;
}

static cudaError_t copy_between(struct work copy, int to_ordinal, int from_ordinal)
{
    const int ordinals[] = {get_current_ordinal(), to_ordinal, from_ordinal};
    struct stream *stream;
    cudaError_t error = use_stream(cudaStreamLegacy, &stream);
    if (error || (error = check_owners(copy, to_ordinal, from_ordinal)))
        return error;
    for (int i = 0; i < 3; i++)
        order_after_gpu(stream, ordinals[i]);
    error = queue_copy(stream, copy);
    for (int i = 0; i < 3; i++)
        order_before_gpu(stream, ordinals[i]);
    return error;
}

static cudaError_t copy_default(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    AT_ZERO_COST(cudaMemcpy, );
    RUN(cudaMemcpy, copy_on(stream, (struct work){.to = to, .from = from, .bytes = bytes}, kind, true));
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    return copy_default(dst, src, count, kind, cudaStreamLegacy);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    AT_ZERO_COST(cudaMemcpyAsync, );
    RUN(cudaMemcpyAsync, copy_on(stream, (struct work){.to = dst, .from = src, .bytes = count}, kind, false));
}

cudaError_t cudaMemcpyPeer(void *dst, int dstDevice, const void *src, int srcDevice, size_t count)
{
    AT_ZERO_COST(cudaMemcpyPeer, );
    RUN(cudaMemcpyPeer, copy_between((struct work){.to = dst, .from = src, .bytes = count}, dstDevice, srcDevice));
}

static cudaError_t copy_between_on(cudaStream_t handle, struct work copy, int to_ordinal, int from_ordinal)
{
    struct stream *stream;
    cudaError_t error = use_stream(handle, &stream);
    if (error || (error = check_owners(copy, to_ordinal, from_ordinal)))
        return error;
    return stream->capture ? capture_work(stream, copy) : queue_copy(stream, copy);
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice, size_t count,
                                cudaStream_t stream)
{
    AT_ZERO_COST(cudaMemcpyPeerAsync, );
    RUN(cudaMemcpyPeerAsync,
        copy_between_on(stream, (struct work){.to = dst, .from = src, .bytes = count}, dstDevice, srcDevice));
}

PER_THREAD_FORM(cudaMemcpy_ptds, (void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind),
                copy_default(to, from, bytes, kind, cudaStreamPerThread))
PER_THREAD_FORM(cudaMemcpyAsync_ptsz,
                (void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream),
                cudaMemcpyAsync(to, from, bytes, kind, per_thread(stream)))

/* ---- Fills */

static cudaError_t queue_write(struct stream *stream, const void *ptr, size_t bytes, char **contents)
{
    int owner = get_owner(ptr);
    if (owner >= 0 && owner != stream->ordinal)
        return violation(cudaErrorInvalidValue, "is on the wrong device: memory of GPU %d, a stream of %d", owner,
                         stream->ordinal);
    queue_work(stream);
    return access_memory(stream, ptr, bytes, WRITES, contents);
}

static cudaError_t fill(void *ptr, int value, size_t bytes, cudaStream_t handle)
{
    struct stream *stream;
    char *contents = NULL;
    cudaError_t error = use_stream(handle, &stream);
    if (error || !bytes)
        return error;
    if (stream->capture)
        return capture_work(stream, (struct work){.to = ptr, .bytes = bytes, .value = value, .fills = true});
    if (!(error = queue_write(stream, ptr, bytes, &contents)) && contents)
        memset(contents, value, bytes);
    return error;
}

static cudaError_t fill_default(void *ptr, int value, size_t bytes, cudaStream_t stream)
{
    AT_ZERO_COST(cudaMemset, );
    RUN(cudaMemset, fill(ptr, value, bytes, stream));
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    return fill_default(devPtr, value, count, cudaStreamLegacy);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    AT_ZERO_COST(cudaMemsetAsync, );
    RUN(cudaMemsetAsync, fill(devPtr, value, count, stream));
}

PER_THREAD_FORM(cudaMemset_ptds, (void *ptr, int value, size_t bytes),
                fill_default(ptr, value, bytes, cudaStreamPerThread))
PER_THREAD_FORM(cudaMemsetAsync_ptsz, (void *ptr, int value, size_t bytes, cudaStream_t stream),
                cudaMemsetAsync(ptr, value, bytes, per_thread(stream)))

/* ---- Kernels */

void mock_launch_write(cudaStream_t stream, const void *ptr, size_t bytes)
{
    struct stream *found;
    lock();
    int owner = get_owner(ptr);
    if (!is_allocated(ptr))
        violation(cudaErrorIllegalAddress, "touches %p, which is not device memory", ptr);
    else if (find_stream(stream, owner < 0 ? get_current_ordinal() : owner, &found) == cudaSuccess)
        (void)(found->capture ? capture_work(found, (struct work){.to = (void *)(uintptr_t)ptr, .bytes = bytes})
                              : queue_write(found, ptr, bytes, NULL));
    unlock();
}

static cudaError_t launch(cudaStream_t handle)
{
    struct stream *stream;
    cudaError_t error = use_stream(handle, &stream);
    if (error || stream->capture)
        return error ? error : capture_work(stream, (struct work){0});
    if (stream->ordinal != get_current_ordinal())
        return violation(cudaErrorInvalidResourceHandle, "is on the wrong device: a stream of GPU %d, with %d current",
                         stream->ordinal, get_current_ordinal());
    queue_work(stream);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                             cudaStream_t stream)
{
    (void)func, (void)gridDim, (void)blockDim, (void)args, (void)sharedMem;
    RUN(cudaLaunchKernel, launch(stream));
}

PER_THREAD_FORM(cudaLaunchKernel_ptsz,
                (const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream),
                cudaLaunchKernel(kernel, grid, block, arguments, shared, per_thread(stream)))
