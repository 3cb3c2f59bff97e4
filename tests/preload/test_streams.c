/* Under the hooks the pool knows the program's streams, and asks CUDA nothing that it knows. */
#include "fixture.h"

#include "mock.h"
#include "support/streams.h"

#include <pthread.h>

static void use_one_block_pool(void)
{
    given_settings("LD_PRELOAD=libvram_preload.so", "VRAM_POOL=on", "VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    assert_cuda(cudaSetDevice(0));
}

/* Allocates and frees the pool's one block on `stream`, with a kernel on `kernel_stream` between. */
static void use_block(cudaStream_t stream, cudaStream_t kernel_stream)
{
    void *block = NULL;
    assert_cuda(cudaMallocAsync(&block, 64 * MIB, stream));
    mock_launch_write(kernel_stream, block, 64 * MIB);
    assert_cuda(cudaFreeAsync(block, stream));
}

static uint64_t count_warm_calls(cudaStream_t stream)
{
    void *block = NULL;
    use_block(stream, stream);
    mock_reset_calls();
    use_block(stream, stream);
    assert_ok(vram_malloc_async(&block, MIB, stream));
    assert_ok(vram_free_async(block, stream));
    return mock_count_calls(NULL);
}

START_TEST(warm_async_calls_make_no_cuda_call)
{
    use_one_block_pool();
    ck_assert_uint_eq(count_warm_calls(NULL), 0);
    cudaStream_t stream = new_stream();
    ck_assert_uint_eq(count_warm_calls(stream), 0);
    end_capture(capturing(stream));
    ck_assert_uint_eq(count_warm_calls(stream), 0);
}
END_TEST

START_TEST(blocking_stream_needs_only_an_event_at_each_free)
{
    use_one_block_pool();
    ck_assert_uint_eq(count_warm_calls(new_blocking_stream()), 2);
    ck_assert_uint_eq(mock_count_calls("cudaEventRecord"), 2);
}
END_TEST

START_TEST(warm_async_calls_on_a_created_stream_make_no_cuda_call_with_several_gpus)
{
    given_settings("MOCK_GPUS=2x1G");
    use_one_block_pool();
    assert_cuda(cudaSetDevice(1));
    cudaStream_t stream = new_stream();
    assert_cuda(cudaSetDevice(0));
    use_block(stream, stream);
    mock_reset_calls();
    use_block(stream, stream);
    ck_assert_uint_eq(mock_count_calls(NULL), 0);
    ck_assert_uint_eq(mock_get_allocated_bytes(1), 64 * MIB);
}
END_TEST

START_TEST(deferred_event_orders_another_streams_reuse)
{
    use_one_block_pool();
    cudaStream_t streams[] = {new_stream(), NULL, new_stream()};
    for (int round = 0; round < 6; round++)
        use_block(streams[round % 3], streams[round % 3]);
    ck_assert_uint_eq(mock_count_calls("cudaDeviceSynchronize") + mock_count_calls("cudaFreeOneByte"), 0);
}
END_TEST

START_TEST(deferred_event_is_recorded_before_the_stream_is_destroyed)
{
    use_one_block_pool();
    for (int round = 0; round < 3; round++) { /* the mock reuses the handle */
        cudaStream_t stream = new_stream();
        use_block(stream, stream);
        assert_cuda(cudaStreamDestroy(stream));
    }
}
END_TEST

START_TEST(deferred_event_is_recorded_before_a_capture)
{
    use_one_block_pool();
    void *block = NULL;
    cudaStream_t stream = new_stream(), other = new_stream();
    use_block(stream, stream);
    capturing(stream);
    assert_ok(vram_malloc_async(&block, 64 * MIB, other));
    mock_launch_write(other, block, 64 * MIB);
    end_capture(stream);
}
END_TEST

START_TEST(first_blocking_stream_restores_the_legacy_streams_barrier)
{
    use_one_block_pool();
    use_block(NULL, cudaStreamPerThread);
    cudaStream_t streams[] = {new_blocking_stream(), new_blocking_stream()};
    for (int round = 0; round < 4; round++)
        use_block(NULL, streams[round % 2]);
}
END_TEST

static void *use_per_thread_stream(void *unused)
{
    use_block(NULL, cudaStreamPerThread);
    return unused;
}

START_TEST(second_thread_restores_the_legacy_streams_barrier)
{
    pthread_t thread;
    use_one_block_pool();
    use_per_thread_stream(NULL);
    ck_assert(pthread_create(&thread, NULL, use_per_thread_stream, NULL) == 0 && pthread_join(thread, NULL) == 0);
    use_per_thread_stream(NULL);
}
END_TEST

START_TEST(synchronization_is_direct_only_while_no_capture_is_active)
{
    void *blocks[2];
    use_one_block_pool();
    assert_cuda(cudaMalloc(&blocks[0], MIB));
    assert_cuda(cudaMalloc(&blocks[1], MIB));
    cudaStream_t stream = new_stream();
    mock_reset_calls();
    assert_cuda(cudaFree(blocks[0]));
    ck_assert_uint_eq(mock_count_calls("cudaDeviceSynchronize"), 1);
    ck_assert_uint_eq(mock_count_calls("cudaMallocOneByte"), 0);

    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    assert_cuda(cudaFree(blocks[1]));
    ck_assert_uint_eq(mock_count_calls("cudaFreeOneByte"), 1);
    end_capture(stream);
}
END_TEST

START_TEST(pool_and_limit_continue_after_a_reset)
{
    void *block = NULL;
    use_one_block_pool();
    for (int round = 0; round < 3; round++) {
        cudaStream_t stream = new_stream();
        use_block(stream, stream);
        assert_cuda(cudaMalloc(&block, 64 * MIB));
        ck_assert(vram_in_pool(block));
        mock_launch_write(NULL, block, 64 * MIB);
        assert_cuda(cudaDeviceReset());
        ck_assert(!vram_in_pool(block) && !mock_has_context(0));
    }
}
END_TEST

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device); /* exported, but no longer declared */

START_TEST(default_stream_of_a_created_context_is_not_the_primary_ones)
{
    void *block = NULL;
    use_one_block_pool();
    use_block(NULL, NULL);
    assert_driver(cuCtxCreate_v2(&(CUcontext){0}, 0, 0));
    assert_driver(cuCtxSetCurrent(mock_get_created_context(0)));
    assert_ok(vram_malloc_async(&block, 64 * MIB, NULL));
    mock_launch_write(NULL, block, 64 * MIB);
    assert_ok(vram_free_async(block, NULL));
    assert_cuda(cudaSetDevice(0));
    use_block(NULL, NULL);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "streams under the hooks", warm_async_calls_make_no_cuda_call, blocking_stream_needs_only_an_event_at_each_free,
        warm_async_calls_on_a_created_stream_make_no_cuda_call_with_several_gpus,
        deferred_event_orders_another_streams_reuse, deferred_event_is_recorded_before_the_stream_is_destroyed,
        deferred_event_is_recorded_before_a_capture, first_blocking_stream_restores_the_legacy_streams_barrier,
        second_thread_restores_the_legacy_streams_barrier, synchronization_is_direct_only_while_no_capture_is_active,
        pool_and_limit_continue_after_a_reset, default_stream_of_a_created_context_is_not_the_primary_ones);
}
