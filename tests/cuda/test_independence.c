/* With no memory pressure, a request makes no stream wait for another and the host for none. The mock finishes work
 * only when a test says so. */
#include "fixture.h"

static void assert_nothing_waited(void)
{
    ck_assert_uint_eq(count_host_waits(), 0);
    ck_assert_uint_eq(mock_count_calls("cudaStreamWaitEvent"), 0);
    check_pools();
}

static void use_scratch_on_each_stream(int count, size_t bytes)
{
    cudaStream_t streams[200] = {cudaStreamLegacy};
    for (int i = 1; i < count; i++)
        streams[i] = new_stream();
    for (int i = 0; i < 5 * count; i++)
        make_pending_block(bytes, streams[i % count]);
    assert_nothing_waited();
}

START_TEST(busy_streams_each_get_memory_of_their_own)
{
    use_scratch_on_each_stream(8, GIB);
    ck_assert_uint_ge(get_current_stats().reserved_bytes, 8 * GIB);
    ck_assert_uint_le(get_current_stats().reserved_bytes, 10 * GIB);
}
END_TEST

START_TEST(busy_streams_get_separate_memory_in_a_full_partition)
{
    given_settings("VRAM_PARTITIONS=200M");
    use_scratch_on_each_stream(200, MIB);
}
END_TEST

START_TEST(busy_streams_get_separate_memory_with_changing_sizes)
{
    cudaStream_t streams[] = {new_stream(), new_stream(), NULL, new_stream()};
    for (size_t i = 0; i < 40; i++)
        make_pending_block((10 + i) * MIB, streams[i % 4]);
    assert_nothing_waited();
}
END_TEST

START_TEST(blocks_of_finished_streams_are_clean_and_merge)
{
    given_settings("VRAM_PARTITIONS=64M");
    cudaStream_t streams[] = {new_stream(), NULL, new_stream(), new_stream()};
    for (int i = 0; i < 4; i++)
        make_pending_block(16 * MIB, streams[i]);
    mock_finish_work();
    mock_launch_write(new_stream(), malloc_block(64 * MIB), 64 * MIB);
    assert_nothing_waited();
}
END_TEST

/* Between any two polls the consumer has queued another free, so it is never seen to be idle. */
static void assert_busy_consumer_memory_is_reused(cudaStream_t consumer)
{
    cudaStream_t producer = new_stream();
    cudaEvent_t made;
    assert_cuda(cudaEventCreateWithFlags(&made, cudaEventDisableTiming));
    for (int i = 0; i < 100; i++) {
        char *block = malloc_and_write(64 * MIB, producer);
        assert_cuda(cudaEventRecord(made, producer));
        mock_finish_work();
        assert_cuda(cudaStreamWaitEvent(consumer, made, 0));
        mock_launch_write(consumer, block, 64 * MIB);
        assert_ok(vram_free_async(block, consumer));
    }
    ck_assert_uint_le(get_current_stats().peak_reserved_bytes, 256 * MIB);
    ck_assert_uint_eq(get_current_stats().stream_waits + count_host_waits(), 0);
}

START_TEST(busy_consumers_frees_are_reused)
{
    assert_busy_consumer_memory_is_reused(new_stream());
}
END_TEST

START_TEST(busy_legacy_stream_consumers_frees_are_reused)
{
    assert_busy_consumer_memory_is_reused(cudaStreamLegacy);
}
END_TEST

START_TEST(completed_event_covers_no_later_free)
{
    cudaStream_t stream = new_stream();
    char *later = malloc_and_write(100 * MIB, stream);
    make_pending_block(64 * MIB, stream);
    malloc_and_write(64 * MIB, new_stream()); /* finds the stream busy */
    mock_finish_work();
    mock_launch_write(stream, later, 100 * MIB);
    assert_ok(vram_free_async(later, stream));
    ck_assert_ptr_ne(malloc_and_write(100 * MIB, new_stream()), later);
}
END_TEST

START_TEST(stream_waits_only_for_the_event_of_its_block)
{
    given_settings("VRAM_PARTITIONS=96M");
    cudaStream_t stream = new_stream();
    char *early = malloc_and_write(48 * MIB, stream);
    malloc_and_write(16 * MIB, stream);
    char *late = malloc_and_write(32 * MIB, stream), *none;
    assert_ok(vram_free_async(early, stream));
    vram_request too_much = {.bytes = 80 * MIB, .stream = new_stream(), .flags = VRAM_ASYNC | VRAM_QUIET};
    ck_assert_int_eq(vram_allocate(&none, &too_much), VRAM_ERR_OUT_OF_MEMORY); /* finds the stream busy */
    mock_launch_write(stream, late, 32 * MIB);
    assert_ok(vram_free_async(late, stream));
    ck_assert_ptr_eq(malloc_and_write(32 * MIB, new_stream()), late);
    ck_assert_ptr_eq(malloc_and_write(48 * MIB, new_stream()), early);
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(an_async_request_grows_rather_than_wait_for_a_synchronous_free)
{
    free_without_synchronizing(malloc_and_write(64 * MIB, new_stream()));
    malloc_and_write(64 * MIB, new_stream());
    assert_nothing_waited();
}
END_TEST

START_TEST(but_not_past_the_ceiling_on_idle_memory)
{
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 200; i++)
        assert_ok(vram_free(malloc_and_write(256 * MIB, stream)));
    ck_assert_uint_le(get_current_stats().peak_reserved_bytes, 2 * GIB + 256 * MIB);
    ck_assert_uint_le(get_current_stats().driver_allocations, 9);
}
END_TEST

START_TEST(rising_async_requests_grow_the_pool_geometrically)
{
    cudaStream_t stream = new_stream();
    for (size_t i = 0; i < 200; i++)
        make_pending_block((70 + 2 * i) * MIB, stream);
    assert_nothing_waited();
    ck_assert_uint_le(get_current_stats().peak_reserved_bytes, 2 * GIB + 512 * MIB);
}
END_TEST

START_TEST(many_small_ranges_of_two_busy_streams_serve_one_request)
{
    enum { COUNT = 4096 };
    static char *blocks[COUNT];
    given_settings("VRAM_PARTITIONS=16M");
    cudaStream_t streams[] = {new_stream(), new_stream()};
    for (int i = 0; i < COUNT; i++)
        blocks[i] = malloc_and_write(4 * KIB, streams[i % 2]);
    for (int i = 0; i < COUNT; i++)
        assert_ok(vram_free_async(blocks[i], streams[i % 2]));
    malloc_and_write(16 * MIB, new_stream());
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "independence", busy_streams_each_get_memory_of_their_own, busy_streams_get_separate_memory_in_a_full_partition,
        busy_streams_get_separate_memory_with_changing_sizes, blocks_of_finished_streams_are_clean_and_merge,
        busy_consumers_frees_are_reused, busy_legacy_stream_consumers_frees_are_reused,
        completed_event_covers_no_later_free, stream_waits_only_for_the_event_of_its_block,
        an_async_request_grows_rather_than_wait_for_a_synchronous_free, but_not_past_the_ceiling_on_idle_memory,
        rising_async_requests_grow_the_pool_geometrically, many_small_ranges_of_two_busy_streams_serve_one_request);
}
