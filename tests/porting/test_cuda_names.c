/* The link wrapper and vram_cuda.h keep CUDA's rules for arguments, results, frees and resets. */
#include "ported.h"

START_TEST(a_loop_reserves_one_region)
{
    for (int i = 0; i < 10; i++) {
        void *block;
        assert_cuda(PORTED(cudaMalloc)(&block, 4 * MIB));
        ck_assert(vram_owns(block));
        assert_cuda(PORTED(cudaFree)(block));
    }
    ck_assert_uint_eq(stats().allocations, 10);
    ck_assert_uint_eq(stats().driver_allocations, 1);
    ck_assert_uint_eq(stats().driver_frees, 0);
    assert_cuda(cudaGetLastError());
}
END_TEST

START_TEST(large_blocks_have_the_drivers_alignment)
{
    for (size_t i = 0; i < 32; i++) {
        void *block;
        vram_pointer_info info;
        size_t bytes = (i % 3 + 1) * 1500 * KIB + i % 2 * 1000;
        assert_cuda(PORTED(cudaMalloc)(&block, bytes));
        assert_ok(vram_pointer_describe(block, &info));
        ck_assert(bytes < 2 * MIB || info.region_offset % (2 * MIB) == 0);
    }
}
END_TEST

START_TEST(a_pitched_block_has_whole_rows)
{
    void *block;
    size_t pitch;
    vram_pointer_info info;
    assert_cuda(PORTED(cudaMallocPitch)(&block, &pitch, 600, 7));
    assert_ok(vram_pointer_describe(block, &info));
    ck_assert_uint_eq(pitch, 1024);
    ck_assert_uint_eq(info.bytes, 7 * KIB);
    ck_assert(info.rows == 7 && info.cols == 600);

    assert_cuda(PORTED(cudaMallocPitch)(&block, &pitch, 0, 7));
    ck_assert_ptr_null(block);
    ck_assert_int_eq(PORTED(cudaMallocPitch)(&block, &pitch, SIZE_MAX / 4, 7), cudaErrorInvalidValue);
    ck_assert_int_ne(PORTED(cudaMallocPitch)(&block, &pitch, SIZE_MAX, 1), cudaSuccess);
    ck_assert_int_eq(PORTED(cudaMallocPitch)(&block, NULL, 600, 7), cudaErrorInvalidValue);
}
END_TEST

START_TEST(a_failure_is_returned_and_is_the_last_error)
{
    void *block;
    given_settings("VRAM_LIMIT=8M");
    capture_stderr();
    ck_assert_int_eq(PORTED(cudaMalloc)(&block, 9 * MIB), cudaErrorMemoryAllocation);
    ck_assert_int_eq(cudaGetLastError(), cudaErrorMemoryAllocation);
    assert_cuda(cudaGetLastError());
    ck_assert_int_eq(PORTED(cudaMalloc)((void **)NULL, 1), cudaErrorInvalidValue);
    ck_assert_int_eq(cudaGetLastError(), cudaErrorInvalidValue);
    ck_assert_uint_eq(stats().failures, 1);
    assert_cuda(PORTED(cudaMalloc)(&block, 8 * MIB));
}
END_TEST

START_TEST(with_no_driver_the_error_is_the_runtimes)
{
    void *block;
    given_settings("MOCK_DRIVER=none");
    ck_assert_int_eq(PORTED(cudaMalloc)(&block, 1), cudaErrorInsufficientDriver);
}
END_TEST

START_TEST(a_hidden_gpu_is_explained)
{
    void *block;
    given_settings("MOCK_GPUS=2x8G", "VRAM_VISIBLE_GPUS=1");
    capture_stderr();
    ck_assert_int_eq(PORTED(cudaMalloc)(&block, 1), cudaErrorInvalidValue);
    assert_contains(captured_stderr(), "VRAM_VISIBLE_GPUS");
}
END_TEST

START_TEST(free_is_the_only_synchronization_and_is_on_the_blocks_gpu)
{
    void *freed, *other;
    given_settings("MOCK_GPUS=2x8G");
    assert_cuda(cudaSetDevice(1));
    assert_cuda(PORTED(cudaMalloc)(&freed, MIB));
    assert_cuda(PORTED(cudaMalloc)(&other, MIB));
    mock_launch_write(new_stream(), other, MIB);
    assert_cuda(cudaSetDevice(0));
    assert_cuda(PORTED(cudaFree)(freed));
    ck_assert(!mock_is_pending(other, MIB));

    assert_cuda(cudaSetDevice(1));
    assert_cuda(PORTED(cudaMalloc)(&freed, MIB));
    ck_assert_uint_eq(stats().device_waits, 1);
}
END_TEST

START_TEST(free_reports_a_sticky_error)
{
    void *block;
    assert_cuda(PORTED(cudaMalloc)(&block, MIB));
    mock_set_sticky_error(cudaErrorIllegalAddress);
    ck_assert_int_eq(PORTED(cudaFree)(block), cudaErrorIllegalAddress);
    ck_assert(!vram_owns(block));
    ck_assert_int_eq(PORTED(cudaMalloc)(&block, MIB), cudaErrorIllegalAddress);
}
END_TEST

static void *left_for_exit;

static void free_at_exit(void)
{
    if (PORTED(cudaFree)(left_for_exit) != cudaSuccess || vram_owns(left_for_exit))
        abort();
}

START_TEST(a_free_in_an_exit_handler_succeeds)
{
    assert_cuda(PORTED(cudaMalloc)(&left_for_exit, MIB));
    ck_assert_int_eq(atexit(free_at_exit), 0);
}
END_TEST

START_TEST(null_and_managed_memory_are_forwarded_to_cuda)
{
    void *managed;
    assert_cuda(PORTED(cudaFree)(NULL));
    ck_assert(mock_has_context(0));
    assert_cuda(cudaMallocManaged(&managed, MIB, cudaMemAttachGlobal));
    assert_cuda(PORTED(cudaFree)(managed));
    ck_assert_uint_eq(mock_count_calls("cudaFree"), 1);
}
END_TEST

START_TEST(a_double_free_never_releases_the_region)
{
    void *block;
    capture_stderr();
    assert_cuda(PORTED(cudaMalloc)(&block, 4 * MIB));
    assert_cuda(PORTED(cudaFree)(block));
    ck_assert_int_eq(PORTED(cudaFree)(block), cudaErrorInvalidValue);
    ck_assert_int_eq(PORTED(cudaFreeAsync)(block, NULL), cudaErrorInvalidValue);
    ck_assert_int_eq(mock_get_device(block), 0);
}
END_TEST

START_TEST(stream_zero_means_what_the_program_was_compiled_for)
{
    void *block;
    given_settings("VRAM_TRACE=2");
    capture_stderr();
    assert_cuda(PORTED(cudaMallocAsync)(&block, MIB, NULL));
    assert_cuda(PORTED(cudaFreeAsync)(block, NULL));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    ck_assert_uint_eq(count_of(captured_stderr(), "Stream = per-thread"), 2);
#else
    ck_assert_uint_eq(count_of(captured_stderr(), "Stream = legacy"), 2);
#endif
    ck_assert_uint_eq(stats().device_waits, 0);
}
END_TEST

START_TEST(under_capture_the_async_pair_is_cudas_own)
{
    void *before, *block;
    cudaGraph_t graph;
    cudaStream_t stream = new_stream();
    assert_cuda(PORTED(cudaMallocAsync)(&before, MIB, stream));
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_cuda(PORTED(cudaMallocAsync)(&block, MIB, stream));
    ck_assert(block && !vram_in_pool(block));
    assert_cuda(PORTED(cudaFreeAsync)(block, stream));
    ck_assert_int_eq(PORTED(cudaFreeAsync)(before, stream), cudaErrorInvalidValue);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(PORTED(cudaFreeAsync)(before, stream));
}
END_TEST

#ifdef RELINKED
START_TEST(a_reset_takes_the_pool_with_it)
{
    void *block;
    assert_cuda(cudaMalloc(&block, MIB));
    assert_cuda(cudaFree(block));
    assert_cuda(cudaDeviceReset());
    assert_cuda(cudaMalloc(&block, MIB));
    ck_assert(vram_owns(block));
    assert_cuda(cudaMemset(block, 0, MIB));
}
END_TEST

START_TEST(pool_limit_and_log_continue_after_a_reset_with_live_blocks)
{
    void *block;
    given_settings("VRAM_TRACE=2", "VRAM_LIMIT=1G");
    capture_stderr();
    assert_cuda(cudaMalloc(&block, 900 * MIB));
    assert_cuda(cudaDeviceReset());
    assert_contains(captured_stderr(), "Reset = 1");
    assert_cuda(cudaMalloc(&block, 900 * MIB));
    ck_assert(vram_owns(block));
    assert_cuda(cudaMemset(block, 0, KIB));
    assert_contains(captured_stderr(), "Allocated DeviceData");
    ck_assert_int_eq(cudaMalloc(&block, 900 * MIB), cudaErrorMemoryAllocation);
}
END_TEST

START_TEST(a_reset_of_one_gpu_leaves_the_blocks_of_another_to_be_freed)
{
    void *blocks[2][2];
    given_settings("MOCK_GPUS=2x8G");
    capture_stderr();
    for (int i = 0; i < 4; i++) {
        assert_cuda(cudaSetDevice(i / 2));
        assert_cuda(cudaMalloc(&blocks[i / 2][i % 2], KIB));
    }
    for (int gpu = 0; gpu < 2; gpu++) {
        assert_cuda(cudaSetDevice(gpu));
        assert_cuda(cudaFree(blocks[gpu][0]));
        assert_cuda(cudaMemset(blocks[gpu][1], 0, KIB));
        assert_cuda(cudaFreeAsync(blocks[gpu][1], NULL));
        assert_cuda(cudaDeviceReset());
    }
}
END_TEST

static void *reset_the_second_gpu(void *unused)
{
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaDeviceReset());
    return unused;
}

static void reset_from_another_thread(const char *call, bool returning, void *resets)
{
    pthread_t thread;
    if (returning || strcmp(call, "cudaFreeOneByte") != 0 || (*(int *)resets)++)
        return;
    ck_assert(pthread_create(&thread, NULL, reset_the_second_gpu, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

START_TEST(a_reset_does_not_take_the_pool_from_under_another_threads_call)
{
    void *block;
    int resets = 0;
    given_settings("MOCK_GPUS=2x8G");
    capture_stderr();
    assert_cuda(cudaMalloc(&block, KIB));
    mock_on_blocking_call(reset_from_another_thread, &resets);
    assert_cuda(cudaFree(block));
    ck_assert_int_eq(resets, 1);
    ck_assert(vram_in_pool(block));
}
END_TEST

START_TEST(each_caller_is_its_own_site)
{
    void *first, *second;
    vram_pointer_info one, other;
    assert_cuda(cudaMalloc(&first, KIB));
    assert_cuda(cudaMalloc(&second, KIB));
    assert_ok(vram_pointer_describe(first, &one));
    assert_ok(vram_pointer_describe(second, &other));
    ck_assert_str_ne(one.site, other.site);
}
END_TEST

static __attribute__((noinline)) void make_the_fields(void)
{
    void *block;
    assert_cuda(cudaMalloc(&block, 6 * MIB));
}

START_TEST(failure_names_the_owners_functions_and_suggests_vram_run)
{
    void *block;
    given_settings("VRAM_LIMIT=8M", "LD_PRELOAD="); /* the advice names the preload if it is there */
    capture_stderr();
    make_the_fields();
    ck_assert_int_eq(cudaMalloc(&block, 6 * MIB), cudaErrorMemoryAllocation);
    const char *explanation = captured_stderr();
    assert_contains(explanation, "in 1 block from make_the_fields at /");
    assert_contains(explanation, "`vram run -- ");
}
END_TEST

START_TEST(pinned_and_managed_memory_are_cudas_and_are_logged)
{
    void *pinned, *flagged, *managed;
    given_settings("MOCK_GPUS=2x8G", "VRAM_TRACE=2");
    capture_stderr();
    assert_cuda(cudaMallocHost(&pinned, 1000));
    assert_cuda(cudaHostAlloc(&flagged, 2000, cudaHostAllocMapped));
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaMallocManaged(&managed, 4000, cudaMemAttachHost));
    ck_assert_int_eq(cudaMallocManaged(&(void *){NULL}, 1, 0), cudaErrorInvalidValue);
    ck_assert(!vram_owns(pinned) && !vram_owns(managed));
    assert_cuda(cudaFreeHost(pinned));
    assert_cuda(cudaFree(managed));
    const char *log = captured_stderr();
    ck_assert_uint_eq(count_of(log, "Allocated DeviceData"), 3);
    ck_assert_uint_eq(count_of(log, "on DeviceId = -2;"), 3);
    ck_assert_uint_eq(count_of(log, "on DeviceId = -4;"), 2);
    assert_contains(log, "Live = 3000");
}
END_TEST

START_TEST(pinned_allocation_does_not_fix_the_settings)
{
    assert_cuda(cudaMallocHost(&(void *){NULL}, 1000));
    assert_ok(vram_set_limit(VRAM_ALL_GPUS, GIB));
}
END_TEST

#define OWN_TESTS \
    pinned_and_managed_memory_are_cudas_and_are_logged, pinned_allocation_does_not_fix_the_settings, \
        failure_names_the_owners_functions_and_suggests_vram_run, a_reset_takes_the_pool_with_it, \
        pool_limit_and_log_continue_after_a_reset_with_live_blocks, \
        a_reset_of_one_gpu_leaves_the_blocks_of_another_to_be_freed, \
        a_reset_does_not_take_the_pool_from_under_another_threads_call, each_caller_is_its_own_site
#else
START_TEST(the_macros_take_any_pointer_and_record_the_line)
{
    float *block;
    vram_pointer_info info;
    assert_cuda(vram_cudaMalloc(&block, KIB));
    assert_ok(vram_pointer_describe(block, &info));
    assert_contains(info.site, "test_cuda_names.c:");
    assert_cuda(vram_cudaFree(block));
}
END_TEST

#define OWN_TESTS the_macros_take_any_pointer_and_record_the_line
#endif

int main(void)
{
    return RUN_TESTS("cuda names", a_loop_reserves_one_region, large_blocks_have_the_drivers_alignment,
                     a_pitched_block_has_whole_rows, a_failure_is_returned_and_is_the_last_error,
                     with_no_driver_the_error_is_the_runtimes, a_hidden_gpu_is_explained,
                     free_is_the_only_synchronization_and_is_on_the_blocks_gpu, free_reports_a_sticky_error,
                     a_free_in_an_exit_handler_succeeds, null_and_managed_memory_are_forwarded_to_cuda,
                     a_double_free_never_releases_the_region, stream_zero_means_what_the_program_was_compiled_for,
                     under_capture_the_async_pair_is_cudas_own, OWN_TESTS);
}
