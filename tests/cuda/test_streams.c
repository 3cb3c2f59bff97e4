/* The stream-ordered pair. With one fixed region every reuse is forced, and the mock reports an unordered one.
 */
#include "fixture.h"

static void use_one_region(void)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
}

START_TEST(the_same_stream_reuses_at_once)
{
    use_one_region();
    cudaStream_t stream = new_stream();
    char *block = make_pending_block(64 * MIB, stream);
    ck_assert_ptr_eq(malloc_and_write(64 * MIB, stream), block);
    ck_assert_uint_eq(count_host_waits() + mock_count_calls("cudaStreamWaitEvent"), 0);
}
END_TEST

START_TEST(another_stream_is_ordered_by_an_event)
{
    use_one_region();
    char *block = make_pending_block(64 * MIB, new_stream());
    ck_assert_ptr_eq(malloc_and_write(64 * MIB, new_stream()), block);
    ck_assert_uint_eq(count_host_waits(), 0);
    ck_assert_uint_eq(get_current_stats().stream_waits, 1);
}
END_TEST

START_TEST(every_free_moves_the_streams_event)
{
    use_one_region();
    cudaStream_t stream = new_stream();
    char *first = malloc_and_write(32 * MIB, stream), *second = malloc_and_write(32 * MIB, stream);
    assert_ok(vram_free_async(first, stream));
    mock_launch_write(stream, second, 32 * MIB);
    assert_ok(vram_free_async(second, stream));
    malloc_and_write(64 * MIB, new_stream());
}
END_TEST

START_TEST(the_stream_of_the_free_counts_not_that_of_the_allocation)
{
    use_one_region();
    cudaStream_t producer = new_stream(), consumer = new_stream();
    char *block = malloc_and_write(64 * MIB, producer);
    assert_cuda(cudaStreamSynchronize(producer));
    mock_launch_write(consumer, block, 64 * MIB);
    assert_ok(vram_free_async(block, consumer));
    malloc_and_write(64 * MIB, producer);
}
END_TEST

START_TEST(merged_blocks_are_ordered_after_all_their_streams)
{
    use_one_region();
    cudaStream_t streams[] = {new_stream(), cudaStreamLegacy, new_stream(), new_stream()};
    char *blocks[8];
    for (int i = 0; i < 8; i++)
        blocks[i] = malloc_and_write(8 * MIB, streams[i % 4]);
    for (int i = 0; i < 8; i++)
        assert_ok(vram_free_async(blocks[i], streams[i % 4]));
    malloc_and_write(64 * MIB, new_stream());
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(what_a_merge_leaves_over_is_still_pending)
{
    use_one_region();
    cudaStream_t first = new_stream(), second = new_stream();
    char *left = malloc_and_write(32 * MIB, first), *right = malloc_and_write(32 * MIB, second);
    assert_ok(vram_free_async(left, first));
    assert_ok(vram_free_async(right, second));
    malloc_and_write(48 * MIB, new_stream());
    malloc_and_write(16 * MIB, first);
}
END_TEST

START_TEST(a_block_carries_its_order_from_stream_to_stream)
{
    use_one_region();
    make_pending_block(64 * MIB, new_stream());
    cudaStream_t idle = new_stream();
    char *untouched;
    assert_ok(vram_malloc_async(&untouched, 64 * MIB, idle));
    assert_ok(vram_free_async(untouched, idle));
    malloc_and_write(64 * MIB, new_stream());
}
END_TEST

START_TEST(synchronously_freed_block_is_safe_on_a_stream)
{
    use_one_region();
    cudaStream_t stream = new_stream();
    char *block = malloc_and_write(64 * MIB, stream);
    assert_cuda(cudaStreamSynchronize(stream));
    mock_launch_write(new_stream(), block, 64 * MIB);
    free_without_synchronizing(block);
    malloc_and_write(64 * MIB, stream);
}
END_TEST

START_TEST(synchronous_and_async_frees_merge_safely)
{
    use_one_region();
    cudaStream_t stream = new_stream();
    char *left = malloc_and_write(32 * MIB, new_stream()), *right = malloc_and_write(32 * MIB, stream);
    free_without_synchronizing(left);
    assert_ok(vram_free_async(right, stream));
    malloc_and_write(64 * MIB, stream);
}
END_TEST

START_TEST(the_legacy_stream_and_others_take_each_others_blocks)
{
    use_one_region();
    cudaStream_t other = new_stream();
    for (int round = 0; round < 3; round++) {
        make_pending_block(64 * MIB, round % 2 ? cudaStreamLegacy : NULL);
        make_pending_block(64 * MIB, other);
    }
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(a_stream_may_be_destroyed_after_the_free)
{
    use_one_region();
    cudaStream_t consumer_stream = new_stream(), gone = new_stream();
    make_pending_block(64 * MIB, gone);
    assert_cuda(cudaStreamDestroy(gone));
    assert_ok(vram_free_async(malloc_and_write(64 * MIB, consumer_stream), consumer_stream));
    assert_cuda(cudaStreamDestroy(consumer_stream));
    assert_ok(vram_trim(NULL));
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_count_events(), 0);
}
END_TEST

START_TEST(a_reused_handle_is_another_stream)
{
    use_one_region();
    cudaStream_t gone = new_stream();
    make_pending_block(64 * MIB, gone);
    assert_cuda(cudaStreamDestroy(gone));
    cudaStream_t inheritor = new_stream();
    ck_assert_ptr_eq(inheritor, gone);
    malloc_and_write(64 * MIB, inheritor);
}
END_TEST

static void use_per_thread_stream(void *unused)
{
    (void)unused;
    make_pending_block(64 * MIB, cudaStreamPerThread);
}

START_TEST(each_thread_has_its_own_per_thread_stream)
{
    use_one_region();
    for (int round = 0; round < 3; round++) {
        use_per_thread_stream(NULL);
        run_in_thread(use_per_thread_stream, NULL);
        run_in_thread(use_per_thread_stream, NULL);
    }
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(records_of_finished_streams_are_recycled)
{
    for (int i = 0; i < 2000; i++) {
        cudaStream_t stream = new_stream();
        make_pending_block(MIB, stream);
        assert_cuda(cudaStreamDestroy(stream));
        mock_finish_work();
    }
    ck_assert_uint_le(mock_count_events(), 128);
    ck_assert_uint_le(get_current_stats().reserved_bytes, 128 * MIB);
}
END_TEST

START_TEST(records_of_unfinished_streams_are_kept)
{
    enum { COUNT = 128 };
    given_settings("VRAM_LIMIT=256M", "VRAM_GROWTH=off");
    cudaStream_t streams[COUNT];
    char *blocks[COUNT];
    for (int i = 0; i < COUNT; i++)
        blocks[i] = malloc_and_write(2 * MIB, streams[i] = new_stream());
    for (int i = 0; i < COUNT; i++) {
        assert_ok(vram_free_async(blocks[i], streams[i]));
        assert_cuda(cudaStreamDestroy(streams[i]));
    }
    malloc_and_write(256 * MIB, new_stream());
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(polling_old_streams_preserves_the_programs_last_error)
{
    ck_assert_int_eq(cudaSetDevice(7), cudaErrorInvalidDevice);
    for (int i = 0; i < 200; i++)
        make_pending_block(MIB, new_stream());
    ck_assert_int_eq(cudaGetLastError(), cudaErrorInvalidDevice);
    ck_assert_str_eq(vram_last_error(), "");
}
END_TEST

START_TEST(each_gpu_has_its_own_events_and_default_streams)
{
    use_one_region();
    given_settings("MOCK_GPUS=3x1G");
    cudaStream_t streams[2];
    for (int i = 0; i < 2; i++) {
        assert_cuda(cudaSetDevice(1 + i));
        streams[i] = new_stream();
    }
    for (int round = 0; round < 4; round++) {
        assert_ok(vram_device_push(device_named(round % 2 ? "gpu:2" : "gpu:1")));
        make_pending_block(64 * MIB, streams[round % 2]);
        make_pending_block(64 * MIB, cudaStreamLegacy);
        make_pending_block(64 * MIB, streams[round % 2]);
        make_pending_block(64 * MIB, cudaStreamPerThread);
        assert_ok(vram_device_pop());
    }
    ck_assert_uint_eq(count_host_waits(), 0);
    ck_assert(!mock_has_context(0));
}
END_TEST

static void inject_call_failure(const char *violation)
{
    (void)violation;
}

START_TEST(a_free_on_another_gpus_stream_is_rejected)
{
    given_settings("MOCK_GPUS=2x1G");
    char *block = malloc_block(MIB);
    assert_cuda(cudaSetDevice(1));
    mock_on_violation(inject_call_failure);
    assert_fails(vram_free_async(block, new_stream()), VRAM_ERR_INVALID_ARGUMENT, "the block's GPU");
    ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
    free_without_synchronizing(block);
}
END_TEST

START_TEST(cached_block_is_as_pending_as_any_other)
{
    malloc_block(GIB); /* only a small share of what is in use is cached */
    cudaStream_t streams[] = {cudaStreamLegacy, new_stream(), new_stream()};
    for (int i = 0; i < 30; i++) {
        make_pending_block(4 * KIB, streams[i % 3]);
        make_pending_block(4 * KIB, streams[(i + 1) % 3]);
        char *block = malloc_block(4 * KIB);
        mock_launch_write(streams[i % 3], block, 4 * KIB);
        free_without_synchronizing(block);
    }
}
END_TEST

START_TEST(partitions_of_one_gpu_track_streams_apart)
{
    given_settings("VRAM_PARTITIONS=64M,64M");
    cudaStream_t streams[] = {new_stream(), new_stream(), cudaStreamLegacy};
    for (int round = 0; round < 12; round++) {
        assert_ok(vram_device_push(device_named(round % 2 ? "gpu:1" : "gpu:0")));
        make_pending_block(64 * MIB, streams[round % 3]);
        assert_ok(vram_device_pop());
    }
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(an_async_zero_fill_is_queued_on_the_stream)
{
    use_one_region();
    cudaStream_t first = new_stream(), second = new_stream();
    char *block = malloc_and_write(64 * MIB, first);
    assert_cuda(cudaMemsetAsync(block, 7, 2 * MIB, first));
    assert_ok(vram_free_async(block, first));
    assert_ok(
        vram_allocate(&block, &(vram_request){.bytes = 2 * MIB, .stream = second, .flags = VRAM_ASYNC | VRAM_ZERO}));
    ck_assert(is_filled(block, 0, 2 * MIB));
    mock_launch_write(second, block, 2 * MIB);
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(a_failed_event_call_never_leads_to_unsafe_reuse)
{
    use_one_region();
    static const char *const calls[] = {"cudaEventCreateWithFlags", "cudaEventRecord", "cudaStreamWaitEvent"};
    for (int i = 0; i < 3; i++) {
        cudaStream_t first = new_stream(), second = new_stream();
        char *block = malloc_and_write(64 * MIB, first);
        mock_fail_once(calls[i], 1, cudaErrorUnknown);
        if (vram_free_async(block, first) != VRAM_OK && vram_owns(block))
            assert_ok(vram_free_async(block, first));
        if (vram_malloc_async(&block, 64 * MIB, second) != VRAM_OK)
            assert_ok(vram_malloc_async(&block, 64 * MIB, second));
        ck_assert_uint_eq(mock_stop_failing(), 1);
        mock_launch_write(second, block, 64 * MIB);
        free_without_synchronizing(block);
        assert_ok(vram_shutdown());
    }
}
END_TEST

START_TEST(default_stream_promise_makes_synchronous_calls_async)
{
    use_one_region();
    assert_ok(vram_set_default_stream_only(true));
    for (int round = 0; round < 3; round++) {
        char *block = malloc_block(64 * MIB);
        mock_launch_write(cudaStreamLegacy, block, 64 * MIB);
        assert_ok(vram_free(block));
        make_pending_block(64 * MIB, new_stream());
    }
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(the_environment_cannot_make_the_promise)
{
    use_one_region();
    given_settings("VRAM_DEFAULT_STREAM_ONLY=1");
    capture_stderr();
    free_without_synchronizing(malloc_and_write(64 * MIB, new_stream()));
    ck_assert(!mock_is_pending(malloc_block(64 * MIB), 64 * MIB));
}
END_TEST

/* The small request's poll gives the older free an event of its own. */
START_TEST(completed_free_is_reused_beside_a_pending_neighbour)
{
    make_pending_block(32 * MIB, NULL); /* the region that both blocks come from */
    mock_finish_work();
    cudaStream_t stream = new_stream();
    char *older = malloc_and_write(16 * MIB, stream), *later = malloc_and_write(16 * MIB, stream);
    ck_assert_ptr_eq(later, older + 16 * MIB);
    assert_ok(vram_free_async(older, stream));
    malloc_block(KIB);
    mock_finish_work();
    mock_launch_blocked_kernel(stream);
    assert_ok(vram_free_async(later, stream));
    ck_assert_ptr_eq(malloc_block(16 * MIB), older);
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("streams", the_same_stream_reuses_at_once, another_stream_is_ordered_by_an_event,
                     every_free_moves_the_streams_event, the_stream_of_the_free_counts_not_that_of_the_allocation,
                     merged_blocks_are_ordered_after_all_their_streams, what_a_merge_leaves_over_is_still_pending,
                     a_block_carries_its_order_from_stream_to_stream, synchronously_freed_block_is_safe_on_a_stream,
                     synchronous_and_async_frees_merge_safely, the_legacy_stream_and_others_take_each_others_blocks,
                     a_stream_may_be_destroyed_after_the_free, a_reused_handle_is_another_stream,
                     each_thread_has_its_own_per_thread_stream, records_of_finished_streams_are_recycled,
                     records_of_unfinished_streams_are_kept, polling_old_streams_preserves_the_programs_last_error,
                     each_gpu_has_its_own_events_and_default_streams, a_free_on_another_gpus_stream_is_rejected,
                     cached_block_is_as_pending_as_any_other, partitions_of_one_gpu_track_streams_apart,
                     an_async_zero_fill_is_queued_on_the_stream, a_failed_event_call_never_leads_to_unsafe_reuse,
                     default_stream_promise_makes_synchronous_calls_async, the_environment_cannot_make_the_promise,
                     completed_free_is_reused_beside_a_pending_neighbour);
}
