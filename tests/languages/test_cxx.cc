/* vram.hpp on the mock. Thrust's algorithms need nvcc and a GPU: tests/gpu/thrust_checks.cu has those. */
#include "mock.h"
#include "vram.hpp"

#include <check.h>
#include <cstdlib>
#include <string>

static constexpr size_t MIB = 1 << 20;

static cudaStream_t create_stream()
{
    cudaStream_t stream;
    ck_assert_int_eq(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    return stream;
}

static vram_stats get_stats(vram_device *device = nullptr)
{
    vram_stats stats;
    ck_assert_int_eq(vram_device_stats(device, &stats), VRAM_OK);
    return stats;
}

/* The mock aborts the test if a kernel writes a block that unordered work may still write. */
START_TEST(allocator_with_a_stream_reuses_blocks_in_stream_order)
{
    cudaStream_t streams[] = {create_stream(), create_stream()};
    mock_launch_blocked_kernel(streams[0]); /* any synchronization now aborts too */
    for (int step = 0; step < 100; step++) {
        vram::allocator<double> allocator(streams[step % 2]);
        auto block = allocator.allocate(MIB);
        mock_launch_write(streams[step % 2], block.get(), MIB * sizeof(double));
        allocator.deallocate(block, MIB);
    }
    ck_assert_uint_le(get_stats().driver_allocations, 2);
    ck_assert_uint_eq(get_stats().peak_live_bytes, MIB * sizeof(double));
    mock_unblock_kernel();
}

START_TEST(allocator_without_a_stream_is_safe_on_every_stream)
{
    vram::allocator<char> allocator;
    for (int step = 0; step < 100; step++) {
        auto block = allocator.allocate(MIB);
        mock_launch_write(create_stream(), block.get(), MIB);
        allocator.deallocate(block, MIB);
    }
    ck_assert_uint_eq(get_stats().frees, 100);
}

START_TEST(rebinding_keeps_the_stream_and_the_device)
{
    struct alignas(4096) page {
        char bytes[4096];
    };
    vram_device *device;
    setenv("MOCK_GPUS", "2x16G", true);
    ck_assert_int_eq(vram_device_find("gpu:1", &device), VRAM_OK);
    vram::allocator<char> bytes(device);
    vram::allocator<page> pages(bytes);
    ck_assert(bytes == pages && pages != vram::allocator<page>() && pages != vram::allocator<page>(nullptr, device));
    ck_assert_int_eq(mock_get_device(bytes.allocate(1).get()), 1);
    page *block = pages.allocate(1).get();
    ck_assert_int_eq(mock_get_device(block), 1);
    ck_assert_uint_eq(reinterpret_cast<uintptr_t>(block) % alignof(page), 0);
}

template <typename Call> static std::string get_exception_text(Call call)
{
    try {
        call();
    } catch (const std::bad_alloc &error) {
        return error.what();
    }
    return "";
}

START_TEST(failure_throws_bad_alloc_with_the_cause)
{
    setenv("VRAM_LIMIT", "64M", true);
    vram::allocator<float> allocator;
    std::string text = get_exception_text([&] { allocator.allocate(25 * MIB); });
    ck_assert_msg(text.find("100 MiB") != std::string::npos, "%s", text.c_str());
    ck_assert(!get_exception_text([&] { allocator.allocate(SIZE_MAX / 4 + 2); }).empty());
    ck_assert(allocator.allocate(0).get() == nullptr && allocator.allocate(MIB).get() != nullptr);
}

START_TEST(resource_serves_a_cuda_mr_reference_in_a_capture)
{
    vram::resource resource;
    cudaStream_t stream = create_stream();
    mock_begin_capture(stream);
#if CCCL_VERSION >= 3001000
    cuda::mr::resource_ref<cuda::mr::device_accessible> reference(resource);
    void *block = reference.allocate(stream, MIB, 256);
    reference.deallocate(stream, block, MIB, 256);
#else
    cuda::mr::async_resource_ref<cuda::mr::device_accessible> reference(resource);
    void *block = reference.allocate_async(MIB, 256, stream);
    reference.deallocate_async(block, MIB, 256, stream);
#endif
    ck_assert_ptr_nonnull(mock_end_capture(stream));
    ck_assert_ptr_nonnull(block);
    ck_assert_ptr_ne(resource.allocate(stream, MIB), block); /* the graph still has it */
}

extern "C" int run_tests(const char *suite, const TTest *const *tests);

int main()
{
    const TTest *const tests[] = {allocator_with_a_stream_reuses_blocks_in_stream_order,
                                  allocator_without_a_stream_is_safe_on_every_stream,
                                  rebinding_keeps_the_stream_and_the_device,
                                  failure_throws_bad_alloc_with_the_cause,
                                  resource_serves_a_cuda_mr_reference_in_a_capture,
                                  nullptr};
    return run_tests("cxx", tests);
}
