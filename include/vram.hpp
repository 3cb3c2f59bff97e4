/* libvram for C++17, header-only. vram::resource is a memory resource for cuda::mr and RMM, and vram::allocator<T> an
 * allocator for Thrust's containers and execution policies. The allocator exists if Thrust is on the include path.
 *
 * Both are small values that own nothing, so a block may outlive the object that allocated it. */
#ifndef VRAM_HPP
#define VRAM_HPP

#include "vram.h"

#include <cstddef>
#include <new>
#include <stdexcept>
#include <type_traits>

/* Before CCCL 3.1, cuda::mr is opt-in. */
#if __has_include(<cuda/memory_resource>)
#include <cuda/version>
#if CCCL_VERSION >= 3001000 || defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#include <cuda/memory_resource>
#define VRAM_HAS_CUDA_MR 1
#endif
#endif

#if __has_include(<thrust/device_ptr.h>)
#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>
#include <thrust/system/cuda/execution_policy.h>
#define VRAM_HAS_THRUST 1
#endif

namespace vram
{

/** A failed allocation. what() is the text of vram_last_error(). */
class bad_alloc : public std::bad_alloc
{
  public:
    // NOLINTNEXTLINE(bugprone-throw-keyword-missing): it initializes a member
    explicit bad_alloc(vram_status status) : status_(status), message_(vram_last_error())
    {
    }

    const char *what() const noexcept override
    {
        return message_.what();
    }

    /** VRAM_ERR_OUT_OF_MEMORY, or another cause such as VRAM_ERR_NO_DEVICE. */
    vram_status status() const noexcept
    {
        return status_;
    }

  private:
    vram_status status_;
    std::runtime_error message_; /* a string whose copy cannot throw */
};

/* Stream 0 depends on a compiler flag, so the linker must not merge code that was compiled each way. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
inline namespace per_thread_default_stream
{
#else
inline namespace legacy_default_stream
{
#endif

/** A call that names a stream is ordered on it, as vram_malloc_async and vram_free_async are, and may be captured.
 *  A call that names none is ordered on the constructor's stream. With neither, it is vram_malloc or vram_free.
 *  A null device is the calling thread's current one. */
class resource
{
  public:
    static constexpr std::size_t default_alignment = 256;

    resource() noexcept = default;

    explicit resource(vram_stream stream, vram_device *device = nullptr) noexcept
        : device_(device), stream_(stream), has_stream_(true)
    {
    }

    /* A template, so that 0 and nullptr select the constructor above. */
    template <typename Device, typename = std::enable_if_t<std::is_same_v<Device, vram_device>>>
    explicit resource(Device *device) noexcept : device_(device)
    {
    }

    /** @throws vram::bad_alloc */
    void *allocate_sync(std::size_t bytes, std::size_t alignment = default_alignment) const
    {
        vram_request request = {};
        request.bytes = bytes;
        request.alignment = alignment > default_alignment ? alignment : 0;
        request.device = device_;
        request.stream = stream_;
        request.flags = has_stream_ ? VRAM_STACK | VRAM_ASYNC | VRAM_GRAPH : VRAM_STACK;
        void *block;
        vram_status status = vram_allocate_(&block, &request, sizeof request, nullptr, 0);
        if (status != VRAM_OK)
            throw bad_alloc(status);
        return block;
    }

    void deallocate_sync(void *block, std::size_t /* bytes */, std::size_t /* alignment */ = 0) const noexcept
    {
        if (has_stream_)
            vram_free_async_(block, stream_, nullptr, 0);
        else
            vram_free_at(block, nullptr, 0);
    }

    /* The names before CCCL 3.1. */
    void *allocate(std::size_t bytes, std::size_t alignment = default_alignment) const
    {
        return allocate_sync(bytes, alignment);
    }

    void deallocate(void *block, std::size_t bytes, std::size_t alignment = 0) const noexcept
    {
        deallocate_sync(block, bytes, alignment);
    }

#ifdef VRAM_HAS_CUDA_MR
    void *allocate(cuda::stream_ref stream, std::size_t bytes, std::size_t alignment = default_alignment) const
    {
        return resource(stream.get(), device_).allocate_sync(bytes, alignment);
    }

    void deallocate(cuda::stream_ref stream, void *block, std::size_t bytes, std::size_t alignment = 0) const noexcept
    {
        resource(stream.get(), device_).deallocate_sync(block, bytes, alignment);
    }

    /* The names before CCCL 3.1. */
    void *allocate_async(std::size_t bytes, std::size_t alignment, cuda::stream_ref stream) const
    {
        return allocate(stream, bytes, alignment);
    }

    void deallocate_async(void *block, std::size_t bytes, std::size_t alignment, cuda::stream_ref stream) const noexcept
    {
        deallocate(stream, block, bytes, alignment);
    }

    friend constexpr void get_property(const resource &, cuda::mr::device_accessible) noexcept
    {
    }
#endif

    vram_stream stream() const noexcept
    {
        return stream_;
    }

    vram_device *device() const noexcept
    {
        return device_;
    }

    friend bool operator==(const resource &left, const resource &right) noexcept
    {
        return left.device_ == right.device_ && left.stream_ == right.stream_ && left.has_stream_ == right.has_stream_;
    }

    friend bool operator!=(const resource &left, const resource &right) noexcept
    {
        return !(left == right);
    }

  private:
    vram_device *device_ = nullptr;
    vram_stream stream_ = nullptr;
    bool has_stream_ = false;
};

#ifdef VRAM_HAS_THRUST
/** Takes the arguments of vram::resource. A container also initializes and moves its elements on that stream. */
template <typename T> class allocator
{
  public:
    using value_type = T;
    using pointer = thrust::device_ptr<T>;
    using const_pointer = thrust::device_ptr<const T>;
    using reference = thrust::device_reference<T>;
    using const_reference = thrust::device_reference<const T>;
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;
    using system_type = decltype(thrust::cuda::par.on(nullptr));

    template <typename Other> struct rebind {
        using other = allocator<Other>;
    };

    allocator() noexcept : allocator(vram::resource())
    {
    }

    explicit allocator(vram_stream stream, vram_device *device = nullptr) noexcept
        : allocator(vram::resource(stream, device))
    {
    }

    template <typename Device, typename = std::enable_if_t<std::is_same_v<Device, vram_device>>>
    explicit allocator(Device *device) noexcept : allocator(vram::resource(device))
    {
    }

    explicit allocator(const vram::resource &resource) noexcept
        : resource_(resource), system_(thrust::cuda::par.on(resource.stream()))
    {
    }

    template <typename Other> allocator(const allocator<Other> &other) noexcept : allocator(other.resource())
    {
    }

    /** @throws std::bad_alloc */
    pointer allocate(size_type count) const
    {
        if (count > max_size())
            throw std::bad_array_new_length();
        return pointer(static_cast<T *>(resource_.allocate_sync(count * sizeof(T), alignof(T))));
    }

    void deallocate(pointer block, size_type count) const noexcept
    {
        resource_.deallocate_sync(block.get(), count * sizeof(T));
    }

    __host__ __device__ size_type max_size() const noexcept
    {
        return ~size_type() / sizeof(T);
    }

    /* Without it, a container would fill a new block on the default stream, beside the previous owner's work. */
    __host__ __device__ system_type &system() noexcept
    {
        return system_;
    }

    const vram::resource &resource() const noexcept
    {
        return resource_;
    }

    template <typename Other> bool operator==(const allocator<Other> &other) const noexcept
    {
        return resource_ == other.resource();
    }

    template <typename Other> bool operator!=(const allocator<Other> &other) const noexcept
    {
        return resource_ != other.resource();
    }

  private:
    vram::resource resource_;
    system_type system_;
};
#endif

} // namespace per_thread_default_stream or legacy_default_stream
} // namespace vram

#endif
