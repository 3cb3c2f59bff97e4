/* Graph capture. The mock fails a test at any call that would invalidate one. */
#include "fixture.h"

static void end_valid_capture(cudaStream_t stream)
{
    cudaGraph_t graph;
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGetLastError());
}

static void assert_async_calls_fail(cudaStream_t stream)
{
    char *live = malloc_and_write(MIB, stream), *has_failed = live;
    vram_stats before = get_current_stats();
    capturing(stream);
    assert_fails(vram_malloc_async(&has_failed, MIB, stream), VRAM_ERR_CAPTURING, "capturing");
    ck_assert_ptr_null(has_failed);
    assert_fails(vram_free_async(live, stream), VRAM_ERR_CAPTURING, "capturing");
    end_valid_capture(stream);

    vram_stats after = get_current_stats();
    ck_assert_uint_eq(after.live_bytes, before.live_bytes);
    ck_assert_uint_eq(after.reserved_bytes, before.reserved_bytes);
    assert_ok(vram_free_async(live, stream));
}

START_TEST(async_calls_change_nothing_on_a_capturing_stream)
{
    assert_async_calls_fail(new_stream());
    assert_async_calls_fail(new_blocking_stream());
    assert_async_calls_fail(cudaStreamPerThread);
}
END_TEST

START_TEST(async_calls_fail_in_a_capture_with_debug_modes_and_tracing)
{
    given_settings("VRAM_DEBUG=nan,guard", "VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    assert_async_calls_fail(new_blocking_stream());
}
END_TEST

START_TEST(async_calls_fail_in_a_capture_without_a_pool)
{
    given_settings("VRAM_POOL=off");
    assert_async_calls_fail(new_blocking_stream());
}
END_TEST

START_TEST(first_call_may_be_on_a_capturing_stream)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    char *block;
    cudaStream_t stream = capturing(new_blocking_stream());
    ck_assert_int_eq(vram_malloc_async(&block, MIB, stream), VRAM_ERR_CAPTURING);
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
    end_valid_capture(stream);
}
END_TEST

START_TEST(async_calls_fail_on_a_stream_that_joined_a_capture)
{
    cudaStream_t branch = new_stream(), origin = capturing(new_stream());
    cudaEvent_t fork;
    assert_cuda(cudaEventCreateWithFlags(&fork, cudaEventDisableTiming));
    assert_cuda(cudaEventRecord(fork, origin));
    assert_cuda(cudaStreamWaitEvent(branch, fork, 0));
    char *block;
    ck_assert_int_eq(vram_malloc_async(&block, MIB, branch), VRAM_ERR_CAPTURING);
    end_valid_capture(origin);
}
END_TEST

START_TEST(other_streams_go_on_reusing_during_a_capture)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off", "VRAM_TRACE=1", "VRAM_TRACE_FILE=log");
    cudaStream_t capturing_stream = new_blocking_stream();
    make_pending_block(64 * MIB, capturing_stream);
    capturing(capturing_stream);
    for (int i = 0; i < 200; i++) /* enough streams that old records are polled */
        make_pending_block(64 * MIB, new_stream());
    end_valid_capture(capturing_stream);

    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    assert_cuda(cudaThreadExchangeStreamCaptureMode(&mode));
    ck_assert_int_eq(mode, cudaStreamCaptureModeGlobal);
}
END_TEST

START_TEST(legacy_streams_block_is_reused_while_a_blocking_stream_captures)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    char *block = make_pending_block(64 * MIB, cudaStreamLegacy);
    cudaStream_t capturing_stream = capturing(new_blocking_stream());
    ck_assert_ptr_eq(malloc_and_write(64 * MIB, new_stream()), block);
    ck_assert_uint_eq(count_host_waits(), 0);
    end_valid_capture(capturing_stream);
}
END_TEST

START_TEST(async_reuse_never_waits_for_the_gpu_while_another_block_will_do)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    cudaStream_t other = new_stream(), consumer_stream = new_stream();
    char *marked = malloc_and_write(16 * MIB, other);
    malloc_and_write(16 * MIB, other);
    char *of_other = make_pending_block(32 * MIB, other);
    free_without_synchronizing(marked);

    cudaStream_t capturing_stream = capturing(new_stream());
    ck_assert_ptr_eq(malloc_and_write(16 * MIB, consumer_stream), of_other);
    end_valid_capture(capturing_stream);
}
END_TEST

START_TEST(legacy_stream_is_not_used_while_a_blocking_stream_captures)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    char *block;
    make_pending_block(64 * MIB, new_stream());
    cudaStream_t capturing_stream = capturing(new_blocking_stream());
    assert_ok(vram_malloc_async(&block, 64 * MIB, cudaStreamLegacy));
    ck_assert(!mock_is_pending(block, 64 * MIB));
    assert_ok(vram_free_async(block, cudaStreamLegacy));
    end_valid_capture(capturing_stream);
}
END_TEST

START_TEST(a_pool_that_can_grow_does_so_rather_than_invalidate_a_capture)
{
    char *pending = make_pending_block(64 * MIB, new_stream()), *block;
    cudaStream_t capturing_stream = capturing(new_blocking_stream());
    assert_ok(vram_malloc_async(&block, 64 * MIB, cudaStreamLegacy));
    ck_assert_ptr_ne(block, pending);
    end_valid_capture(capturing_stream);
}
END_TEST

START_TEST(synchronous_free_may_overlap_a_capture)
{
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    char *block = malloc_block(MIB);
    cudaStream_t capturing_stream = capturing(new_blocking_stream());
    free_without_synchronizing(block);
    ck_assert_uint_eq(get_current_stats().live_blocks, 0);
    end_valid_capture(capturing_stream);
}
END_TEST

START_TEST(a_capture_on_one_gpu_leaves_another_usable)
{
    given_settings("MOCK_GPUS=2x1G", "VRAM_LIMIT=64M");
    cudaStream_t capturing_stream = capturing(new_blocking_stream());
    assert_ok(vram_device_push(device_named("gpu:1")));
    char *block;
    free_without_synchronizing(malloc_block(64 * MIB));
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = KIB, .flags = VRAM_ZERO}));
    free_without_synchronizing(block);
    assert_ok(vram_trim(NULL));
    end_valid_capture(capturing_stream);
}
END_TEST

int main(void)
{
    return RUN_TESTS("capture", async_calls_change_nothing_on_a_capturing_stream,
                     async_calls_fail_in_a_capture_with_debug_modes_and_tracing,
                     async_calls_fail_in_a_capture_without_a_pool, first_call_may_be_on_a_capturing_stream,
                     async_calls_fail_on_a_stream_that_joined_a_capture, other_streams_go_on_reusing_during_a_capture,
                     legacy_streams_block_is_reused_while_a_blocking_stream_captures,
                     async_reuse_never_waits_for_the_gpu_while_another_block_will_do,
                     legacy_stream_is_not_used_while_a_blocking_stream_captures,
                     a_pool_that_can_grow_does_so_rather_than_invalidate_a_capture,
                     synchronous_free_may_overlap_a_capture, a_capture_on_one_gpu_leaves_another_usable);
}
