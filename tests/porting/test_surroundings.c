/* What the link wrapper and vram_cuda.h leave as CUDA would: other threads' work and captures, contexts, exit, IPC and
 * CUDA's own pools. */
#include "ported.h"

static void run_in_new_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, NULL) == 0);
}

START_TEST(rising_async_pairs_never_wait_for_a_kernel)
{
    void *block;
    cudaStream_t stream = new_stream();
    mock_launch_blocked_kernel(new_stream());
    for (size_t bytes = 4 * MIB; bytes <= 80 * MIB; bytes += 4 * MIB) {
        assert_cuda(PORTED(cudaMallocAsync)(&block, bytes, stream));
        assert_cuda(PORTED(cudaFreeAsync)(block, stream));
    }
    ck_assert_uint_eq(stats().device_waits, 0);
}
END_TEST

START_TEST(cuda_free_of_an_async_block_does_not_wait)
{
    void *block;
    mock_launch_blocked_kernel(new_stream());
    assert_cuda(PORTED(cudaMallocAsync)(&block, MIB, NULL));
    assert_cuda(cudaStreamSynchronize(NULL));
    assert_cuda(PORTED(cudaFree)(block));
    assert_cuda(PORTED(cudaMalloc)(&block, MIB));
    ck_assert_uint_eq(stats().driver_allocations, 1);
}
END_TEST

static void *allocate_async(size_t bytes, cudaStream_t stream)
{
    void *block;
    assert_cuda(PORTED(cudaMallocAsync)(&block, bytes, stream));
    return block;
}

static void *leave_pending(size_t bytes, cudaStream_t stream)
{
    void *block = allocate_async(bytes, stream);
    mock_launch_write(stream, block, bytes);
    assert_cuda(PORTED(cudaFreeAsync)(block, stream));
    return block;
}

/* The program has no work on the block, so it has nothing to wait for first. */
START_TEST(cuda_free_of_an_unused_async_block_leaves_its_last_owners_work_pending)
{
    const cudaStream_t streams[] = {new_stream(), cudaStreamLegacy, cudaStreamPerThread};
    for (int i = 0; i < 3; i++) {
        void *block = leave_pending(64 * MIB, streams[i]);
        ck_assert_ptr_eq(allocate_async(64 * MIB, streams[i]), block);
        assert_cuda(PORTED(cudaFree)(block));
        ck_assert(!mock_is_pending(allocate_async(64 * MIB, new_stream()), 64 * MIB));
        mock_finish_work();
        ck_assert_ptr_eq(allocate_async(64 * MIB, new_stream()), block);
    }
    ck_assert_uint_eq(stats().device_waits + stats().stream_waits, 0);
}
END_TEST

START_TEST(earlier_work_stays_pending_when_the_block_came_from_another_stream)
{
    given_settings("VRAM_LIMIT=4M");
    leave_pending(4 * MIB, new_stream());
    assert_cuda(PORTED(cudaFree)(allocate_async(4 * MIB, new_stream())));
    leave_pending(4 * MIB, new_stream());
    ck_assert_uint_eq(stats().device_waits, 0);
}
END_TEST

START_TEST(earlier_work_stays_pending_after_a_busy_query_and_many_streams)
{
    cudaStream_t stream = new_stream();
    void *block = leave_pending(64 * MIB, stream);
    allocate_async(64 * MIB, new_stream());
    ck_assert_ptr_eq(allocate_async(64 * MIB, stream), block);
    for (int i = 0; i < 100; i++) {
        cudaStream_t brief = new_stream();
        leave_pending(KIB, brief);
        assert_cuda(cudaStreamSynchronize(brief));
        assert_cuda(cudaStreamDestroy(brief));
    }
    assert_cuda(PORTED(cudaFree)(block));
    ck_assert(!mock_is_pending(allocate_async(64 * MIB, new_stream()), 64 * MIB));
}
END_TEST

/* A freed block may at once be another thread's. */
static bool threads_share_gpus;

static void *use_every_call(void *stream)
{
    void *block;
    assert_cuda(PORTED(cudaMallocAsync)(&block, 256 * MIB, stream));
    assert_cuda(PORTED(cudaFreeAsync)(block, stream));
    assert_cuda(PORTED(cudaMalloc)(&block, MIB));
    mock_launch_write(stream, block, MIB);
    assert_cuda(PORTED(cudaFree)(block));
    ck_assert(threads_share_gpus || !mock_is_pending(block, MIB));
    return NULL;
}

START_TEST(another_threads_calls_do_not_invalidate_a_thread_local_capture)
{
    cudaStream_t capturing_stream = new_stream(), other = new_stream();
    use_every_call(other);
    assert_cuda(cudaStreamBeginCapture(capturing_stream, cudaStreamCaptureModeThreadLocal));
    run_in_new_thread(use_every_call, other);
    assert_cuda(cudaStreamEndCapture(capturing_stream, &(cudaGraph_t){NULL}));
}
END_TEST

static void *allocate_the_whole_limit(void *stream)
{
    void *block;
    assert_cuda(PORTED(cudaMallocAsync)(&block, 256 * MIB, stream));
    ck_assert(vram_owns(block));
    return NULL;
}

START_TEST(memory_is_reclaimed_during_a_capture_on_a_blocking_stream)
{
    void *block;
    cudaStream_t capturing_stream, other = new_stream();
    given_settings("VRAM_LIMIT=256M");
    assert_cuda(cudaStreamCreate(&capturing_stream));
    assert_cuda(PORTED(cudaMallocAsync)(&block, 200 * MIB, other));
    assert_cuda(PORTED(cudaFreeAsync)(block, other));
    assert_cuda(cudaStreamBeginCapture(capturing_stream, cudaStreamCaptureModeThreadLocal));
    run_in_new_thread(allocate_the_whole_limit, other);
    assert_cuda(cudaStreamEndCapture(capturing_stream, &(cudaGraph_t){NULL}));
}
END_TEST

static void ignore(const char *violation)
{
    (void)violation;
}

/* A program may try a capture, and do without it if the work allocates. */
START_TEST(calls_that_a_capture_prohibits_fail_and_invalidate_it)
{
    void *kept, *block = &block;
    cudaStream_t capturing_stream = new_stream(), other = new_stream();
    mock_on_violation(ignore);
    assert_cuda(PORTED(cudaMalloc)(&kept, KIB));
    assert_cuda(cudaStreamBeginCapture(capturing_stream, cudaStreamCaptureModeGlobal));
    ck_assert_int_eq(PORTED(cudaMalloc)(&block, KIB), cudaErrorStreamCaptureUnsupported);
    ck_assert_int_eq(PORTED(cudaFree)(kept), cudaErrorStreamCaptureUnsupported);
    ck_assert_int_eq(PORTED(cudaFreeAsync)(kept, other), cudaErrorStreamCaptureUnsupported);
    ck_assert_int_eq(cudaGetLastError(), cudaErrorStreamCaptureUnsupported);
    ck_assert_int_eq(cudaStreamEndCapture(capturing_stream, &(cudaGraph_t){NULL}), cudaErrorStreamCaptureInvalidated);
    ck_assert(!block && vram_owns(kept));
}
END_TEST

static void *allocate_and_find_a_context(void *unused)
{
    void *block;
    assert_cuda(PORTED(cudaMalloc)(&block, KIB));
    ck_assert(vram_owns(block));
    ck_assert_int_eq(mock_get_context_depth(), 1);
    return unused;
}

START_TEST(an_allocation_leaves_a_context_current)
{
    given_settings("MOCK_GPUS=2x8G");
    allocate_and_find_a_context(NULL);
    run_in_new_thread(allocate_and_find_a_context, NULL);
}
END_TEST

static void *allocate_on_the_second_gpus_stream(void *stream)
{
    void *block;
    assert_cuda(PORTED(cudaMallocAsync)(&block, MIB, stream));
    ck_assert(vram_owns(block) && mock_get_device(block) == 1);
    assert_cuda(PORTED(cudaFreeAsync)(block, stream));
    ck_assert(mock_get_context_depth() == 0 && !mock_has_context(0));
    return NULL;
}

START_TEST(the_stream_chooses_the_gpu)
{
    given_settings("MOCK_GPUS=2x8G");
    assert_cuda(cudaSetDevice(1));
    run_in_new_thread(allocate_on_the_second_gpus_stream, new_stream());
}
END_TEST

START_TEST(a_block_may_be_freed_on_another_gpus_stream)
{
    void *block, *copy, *again;
    given_settings("MOCK_GPUS=2x8G", "VRAM_LIMIT=4M");
    assert_cuda(PORTED(cudaMalloc)(&block, 4 * MIB));
    assert_cuda(cudaSetDevice(1));
    assert_cuda(PORTED(cudaMalloc)(&copy, KIB));
    assert_cuda(cudaMemcpyAsync(copy, block, KIB, cudaMemcpyDefault, NULL));
    assert_cuda(PORTED(cudaFreeAsync)(block, NULL));
    assert_cuda(cudaSetDevice(0));
    assert_cuda(PORTED(cudaMallocAsync)(&again, 4 * MIB, NULL));
    ck_assert_ptr_eq(again, block);
    assert_cuda(cudaMemsetAsync(again, 0, KIB, NULL));
}
END_TEST

static void *churn_on_own_gpu(void *gpu)
{
    assert_cuda(cudaSetDevice(*(const int *)gpu));
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 50; i++) {
        use_every_call(stream);
        assert_cuda(PORTED(cudaMemGetInfo)(&(size_t){0}, &(size_t){0}));
    }
    return NULL;
}

START_TEST(threads_may_make_their_first_calls_at_once)
{
    static int gpus[] = {0, 1, 0, 1, 0, 1};
    pthread_t threads[6];
    threads_share_gpus = true;
    given_settings("MOCK_GPUS=2x8G");
    for (int i = 0; i < 6; i++)
        ck_assert(pthread_create(&threads[i], NULL, churn_on_own_gpu, &gpus[i]) == 0);
    for (int i = 0; i < 6; i++)
        ck_assert(pthread_join(threads[i], NULL) == 0);
    ck_assert(stats().allocations == 300 && stats().live_bytes == 0);
}
END_TEST

static void grow_at_exit(void)
{
    void *block;
    if (PORTED(cudaMalloc)(&block, 64 * MIB) || cudaMemset(block, 0, KIB) || PORTED(cudaFree)(block))
        abort();
}

START_TEST(an_exit_handler_may_allocate)
{
    void *block;
    assert_cuda(PORTED(cudaMalloc)(&block, KIB));
    ck_assert_int_eq(atexit(grow_at_exit), 0);
}
END_TEST

START_TEST(with_the_pool_off_every_ipc_handle_is_right)
{
    given_settings("VRAM_POOL=off");
    for (int i = 0; i < 3; i++) {
        void *block, *opened;
        cudaIpcMemHandle_t handle;
        assert_cuda(PORTED(cudaMalloc)(&block, KIB));
        assert_cuda(PORTED(cudaIpcGetMemHandle)(&handle, block));
        memcpy(&opened, &handle, sizeof opened);
        ck_assert(opened == block && vram_owns(block));
    }
}
END_TEST

START_TEST(a_pool_of_the_programs_own_serves_its_async_calls)
{
    void *block;
    uint64_t used_bytes;
    cudaMemPool_t pool;
    assert_cuda(cudaMemPoolCreate(&pool, &(struct cudaMemPoolProps){.allocType = cudaMemAllocationTypePinned}));
    assert_cuda(cudaDeviceSetMemPool(0, pool));
    assert_cuda(PORTED(cudaMallocAsync)(&block, MIB, NULL));
    assert_cuda(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used_bytes));
    ck_assert_uint_eq(used_bytes, MIB);
    assert_cuda(PORTED(cudaFreeAsync)(block, NULL));
    assert_cuda(PORTED(cudaMalloc)(&block, MIB));
    ck_assert(vram_owns(block));
}
END_TEST

START_TEST(idle_memory_does_not_starve_a_custom_cuda_pool)
{
    void *block;
    cudaMemPool_t pool;
    assert_cuda(PORTED(cudaMallocAsync)(&block, 10 * GIB, NULL));
    assert_cuda(PORTED(cudaFreeAsync)(block, NULL));
    assert_cuda(cudaMemPoolCreate(&pool, &(struct cudaMemPoolProps){.allocType = cudaMemAllocationTypePinned}));
    assert_cuda(cudaDeviceSetMemPool(0, pool));
    assert_cuda(PORTED(cudaMallocAsync)(&block, 4 * GIB, NULL));
    ck_assert_uint_eq(stats().driver_frees, 0);
    assert_cuda(PORTED(cudaMallocAsync)(&block, 4 * GIB, NULL));
}
END_TEST

START_TEST(a_peer_of_cudas_pool_reaches_earlier_and_later_blocks)
{
    void *earlier, *later;
    cudaMemPool_t pool;
    struct cudaMemAccessDesc peer = {{cudaMemLocationTypeDevice, 1}, cudaMemAccessFlagsProtReadWrite};
    given_settings("MOCK_GPUS=3x8G");
    assert_cuda(PORTED(cudaMallocAsync)(&earlier, MIB, NULL));
    assert_cuda(cudaDeviceGetDefaultMemPool(&pool, 0));
    assert_cuda(PORTED(cudaMemPoolSetAccess)(pool, &peer, 1));
    assert_cuda(PORTED(cudaMallocAsync)(&later, MIB, NULL));
    ck_assert(mock_can_access(1, earlier) && mock_can_access(1, later));
    ck_assert(!vram_owns(later) && !mock_has_context(2));
}
END_TEST

static void assert_memory(size_t expected_free_mib, size_t expected_total_mib)
{
    size_t free_bytes, total_bytes;
    assert_cuda(PORTED(cudaMemGetInfo)(&free_bytes, &total_bytes));
    ck_assert_uint_eq((free_bytes + MIB / 2) / MIB, expected_free_mib);
    ck_assert_uint_eq(total_bytes / MIB, expected_total_mib);
}

START_TEST(memory_query_shows_the_limit)
{
    void *kept, *idle;
    given_settings("VRAM_LIMIT=1G");
    assert_memory(1024, 1024);
    assert_cuda(PORTED(cudaMalloc)(&kept, 100 * MIB));
    assert_cuda(PORTED(cudaMalloc)(&idle, 200 * MIB));
    assert_cuda(PORTED(cudaFree)(idle));
    assert_memory(924, 1024);
    mock_set_other_process(0, 7, 15 * GIB + 256 * MIB, "other");
    assert_memory(412, 1024);
    assert_cuda(PORTED(cudaMemGetInfo)(NULL, NULL));
}
END_TEST

START_TEST(with_no_limit_idle_memory_is_free_and_querying_fixes_no_setting)
{
    void *idle;
    assert_memory(16384 - 256, 16384);
    assert_ok(vram_set_trace_file("log"));
    assert_cuda(PORTED(cudaMalloc)(&idle, 200 * MIB));
    assert_cuda(PORTED(cudaFree)(idle));
    assert_memory(16384 - 256, 16384);
}
END_TEST

int main(void)
{
    return RUN_TESTS("surroundings", memory_is_reclaimed_during_a_capture_on_a_blocking_stream,
                     threads_may_make_their_first_calls_at_once, idle_memory_does_not_starve_a_custom_cuda_pool,
                     rising_async_pairs_never_wait_for_a_kernel, cuda_free_of_an_async_block_does_not_wait,
                     another_threads_calls_do_not_invalidate_a_thread_local_capture,
                     calls_that_a_capture_prohibits_fail_and_invalidate_it, an_allocation_leaves_a_context_current,
                     the_stream_chooses_the_gpu, a_block_may_be_freed_on_another_gpus_stream,
                     an_exit_handler_may_allocate, with_the_pool_off_every_ipc_handle_is_right,
                     a_pool_of_the_programs_own_serves_its_async_calls,
                     a_peer_of_cudas_pool_reaches_earlier_and_later_blocks, memory_query_shows_the_limit,
                     with_no_limit_idle_memory_is_free_and_querying_fixes_no_setting,
                     cuda_free_of_an_unused_async_block_leaves_its_last_owners_work_pending,
                     earlier_work_stays_pending_when_the_block_came_from_another_stream,
                     earlier_work_stays_pending_after_a_busy_query_and_many_streams);
}
