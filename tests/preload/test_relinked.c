/* A relinked program links the hooks too, which see its prebuilt libraries' calls. It may also be preloaded. */
#include "fixture.h"

#include "support/streams.h"

/* A prebuilt library's calls, which the linker does not wrap. */
extern __typeof__(cudaMalloc) __real_cudaMalloc;
extern __typeof__(cudaFree) __real_cudaFree;
extern __typeof__(cudaFreeAsync) __real_cudaFreeAsync;
extern __typeof__(cudaFreeHost) __real_cudaFreeHost;
extern __typeof__(cudaIpcGetMemHandle) __real_cudaIpcGetMemHandle;

START_TEST(library_frees_only_the_block_that_it_was_given)
{
    void *blocks[3], *pinned[2];
    given_a_relinked_gpu("VRAM_TRACE=0");
    for (int i = 0; i < 3; i++)
        assert_cuda(cudaMalloc(&blocks[i], 4 * KIB));
    assert_cuda(__real_cudaFree(blocks[0]));
    assert_cuda(__real_cudaFreeAsync(blocks[1], new_stream()));
    ck_assert(!vram_owns(blocks[0]) && !vram_owns(blocks[1]));
    assert_cuda(cudaMemset(blocks[2], 0, 4 * KIB));

    for (int i = 0; i < 2; i++)
        assert_ok(vram_malloc_pinned(&pinned[i], KIB));
    assert_cuda(__real_cudaFreeHost(pinned[0]));
    ck_assert(!vram_owns(pinned[0]) && vram_owns(pinned[1]));
    memset(pinned[1], 0, KIB);
}
END_TEST

START_TEST(library_gets_a_different_handle_for_each_block)
{
    cudaIpcMemHandle_t handles[2];
    given_a_relinked_gpu("VRAM_TRACE=0");
    for (int i = 0; i < 2; i++) {
        void *block;
        assert_cuda(cudaMalloc(&block, KIB));
        assert_cuda(__real_cudaIpcGetMemHandle(&handles[i], block));
    }
    ck_assert(memcmp(&handles[0], &handles[1], sizeof *handles) != 0);
}
END_TEST

START_TEST(library_can_allocate_what_is_reported_free)
{
    void *block;
    size_t free_bytes;
    given_a_relinked_gpu("VRAM_TRACE=0");
    assert_cuda(cudaMallocAsync(&block, 12 * GIB, NULL));
    assert_cuda(cudaFreeAsync(block, NULL));
    assert_cuda(cudaMemGetInfo(&free_bytes, &(size_t){0}));
    ck_assert_uint_gt(free_bytes, 15 * GIB);
    assert_driver(cuMemGetInfo(&free_bytes, &(size_t){0}));
    ck_assert_uint_gt(free_bytes, 15 * GIB);
    assert_cuda(__real_cudaMalloc(&block, free_bytes - 4 * MIB));
    ck_assert(!vram_in_pool(block));
}
END_TEST

START_TEST(limit_covers_the_programs_calls_and_not_its_libraries)
{
    struct cudaDeviceProp properties;
    struct cudaPitchedPtr volume;
    cudaArray_t array;
    given_a_relinked_gpu("VRAM_LIMIT=100M", "VRAM_POOL=on");
    assert_cuda(cudaGetDeviceProperties(&properties, 0));
    ck_assert_uint_eq(properties.totalGlobalMem, 100 * MIB);
    assert_cuda(__real_cudaMalloc(&(void *){NULL}, GIB));
    assert_logged("Allocated DeviceData", "Kind = driver");

    assert_cuda(cudaMalloc3D(&volume, (struct cudaExtent){1000, 1024, 40}));
    ck_assert(vram_owns(volume.ptr) && volume.pitch == 1024 && volume.xsize == 1000 && volume.ysize == 1024);
    captured_stderr();
    assert_cuda(cudaMallocArray(&array, NULL, 1024, 10 * KIB, 0));
    assert_logged("Allocated DeviceData", "Kind = array");
    ck_assert_int_eq(cudaMallocArray(&array, NULL, 1024, 10 * KIB, 0), cudaErrorMemoryAllocation);
    ck_assert_int_eq(cudaMalloc3D(&volume, (struct cudaExtent){1000, 1024, 40}), cudaErrorMemoryAllocation);
}
END_TEST

START_TEST(a_relinked_programs_blocks_are_each_logged_once)
{
    void *device, *pinned, *managed;
    given_a_gpu("VRAM_LIMIT=");
    captured_stderr();
    ck_assert(!cudaMallocHost(&pinned, 100) && !cudaMalloc(&device, 20));
    ck_assert(!cudaMallocManaged(&managed, 3, cudaMemAttachGlobal));
    ck_assert(vram_owns(device) && !cudaFree(device) && !cudaFreeHost(pinned) && !cudaFree(managed));
    const char *log = captured_stderr();
    ck_assert_uint_eq(count_of(log, "Allocated DeviceData"), 3);
    ck_assert_uint_eq(count_of(log, "Freed buffer"), 3);
}
END_TEST

START_TEST(setting_the_last_error_logs_no_second_failure)
{
    void *block;
    given_a_gpu("VRAM_LIMIT=8M");
    captured_stderr();
    ck_assert_int_eq(cudaMalloc(&block, 9 * MIB), cudaErrorMemoryAllocation);
    ck_assert_uint_eq(count_of(captured_stderr(), "Failed DeviceId"), 1);
}
END_TEST

START_TEST(limit_is_applied_once_to_size_queries)
{
    size_t free_bytes, total_bytes;
    void *block;
    given_a_gpu("VRAM_FRACTION=0.25");
    ck_assert(!cudaMalloc(&block, GIB));
    allocate(GIB);
    ck_assert(!cudaMemGetInfo(&free_bytes, &total_bytes));
    ck_assert_uint_eq(total_bytes, 4 * GIB);
    ck_assert_uint_eq(free_bytes, 2 * GIB);
}
END_TEST

int main(void)
{
    return RUN_TESTS("relinked", library_frees_only_the_block_that_it_was_given,
                     library_gets_a_different_handle_for_each_block, library_can_allocate_what_is_reported_free,
                     limit_covers_the_programs_calls_and_not_its_libraries,
                     a_relinked_programs_blocks_are_each_logged_once, setting_the_last_error_logs_no_second_failure,
                     limit_is_applied_once_to_size_queries);
}
