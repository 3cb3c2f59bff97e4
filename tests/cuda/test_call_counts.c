/* On a real GPU a call costs what its CUDA calls cost, and those can be counted exactly. */
#include "fixture.h"

enum { SLOTS = 40, STEPS = 400, WARM_UP_PASSES = 40 };

struct cost {
    uint64_t max_allocation_calls, max_free_calls;
};

static uint64_t count_new_calls(void)
{
    static uint64_t before;
    uint64_t calls = mock_count_calls(NULL) - before;
    before += calls;
    return calls;
}

static void update_max(uint64_t *max_calls)
{
    uint64_t calls = count_new_calls();
    *max_calls = calls > *max_calls ? calls : *max_calls;
}

/* The same churn every time. Slot i belongs to stream i % stream_count; with no streams the calls are synchronous. */
static struct cost run_churn(const cudaStream_t *streams, size_t stream_count)
{
    struct cost cost = {0};
    char *blocks[SLOTS] = {0};
    uint64_t random = 1;
    count_new_calls();
    for (size_t step = 0; step < STEPS + SLOTS; step++) {
        size_t slot = step < STEPS ? next_random(&random) % SLOTS : step - STEPS;
        size_t bytes = (size_t)256 << next_random(&random) % 16;
        cudaStream_t stream = streams ? streams[slot % stream_count] : NULL;
        assert_ok(streams ? vram_free_async(blocks[slot], stream) : vram_free(blocks[slot]));
        update_max(&cost.max_free_calls);
        if (step >= STEPS)
            continue;
        assert_ok(streams ? vram_malloc_async(&blocks[slot], bytes, stream) : vram_malloc(&blocks[slot], bytes));
        update_max(&cost.max_allocation_calls);
        mock_launch_write(stream, blocks[slot], bytes);
    }
    return cost;
}

static uint64_t warm_waits;

static struct cost measure_warm_cost(const cudaStream_t *streams, size_t stream_count)
{
    for (int pass = 0; pass < WARM_UP_PASSES; pass++)
        run_churn(streams, stream_count);
    warm_waits = count_host_waits();
    return run_churn(streams, stream_count);
}

START_TEST(legacy_stream_needs_one_call_to_allocate_and_three_to_free)
{
    struct cost cost = measure_warm_cost((cudaStream_t[]){NULL, cudaStreamLegacy}, 2);
    ck_assert_uint_eq(cost.max_allocation_calls, 1); /* the context's id */
    ck_assert_uint_eq(cost.max_free_calls, 3);       /* that, the check for a capture, and the barrier */
}
END_TEST

START_TEST(default_stream_promise_needs_only_the_reset_check)
{
    assert_ok(vram_set_default_stream_only(true));
    struct cost cost = measure_warm_cost(NULL, 0);
    ck_assert_uint_eq(cost.max_allocation_calls, 1);
    ck_assert_uint_eq(cost.max_free_calls, 0);
}
END_TEST

START_TEST(a_created_stream_needs_two_calls_to_allocate_and_three_to_free)
{
    struct cost cost = measure_warm_cost((cudaStream_t[]){new_stream()}, 1);
    ck_assert_uint_le(cost.max_allocation_calls, 2);
    ck_assert_uint_le(cost.max_free_calls, 3);
    ck_assert_uint_eq(count_host_waits(), warm_waits);
}
END_TEST

START_TEST(several_streams_never_block_the_host)
{
    struct cost cost = measure_warm_cost((cudaStream_t[]){new_stream(), new_stream(), cudaStreamPerThread, NULL}, 4);
    ck_assert_uint_le(cost.max_free_calls, 5); /* the per-thread stream's two operations each check the context */
    ck_assert_uint_eq(count_host_waits(), warm_waits);
}
END_TEST

START_TEST(synchronous_allocation_needs_one_call_and_a_free_at_most_one_synchronization)
{
    struct cost cost = measure_warm_cost(NULL, 0);
    ck_assert_uint_le(cost.max_free_calls, 9); /* a token, in the primary context and relaxed capture mode */
    ck_assert_uint_eq(cost.max_allocation_calls, 1);
}
END_TEST

START_TEST(with_several_gpus_the_legacy_stream_needs_no_change_of_context)
{
    given_settings("MOCK_GPUS=2x16G");
    assert_cuda(cudaSetDevice(0));
    struct cost cost = measure_warm_cost((cudaStream_t[]){NULL}, 1);
    ck_assert_uint_eq(cost.max_allocation_calls, 1);
    ck_assert_uint_eq(cost.max_free_calls, 3);
}
END_TEST

START_TEST(with_several_gpus_a_created_stream_needs_no_change_of_context)
{
    given_settings("MOCK_GPUS=2x16G");
    assert_cuda(cudaSetDevice(1));
    struct cost cost = measure_warm_cost((cudaStream_t[]){new_stream()}, 1);
    ck_assert_uint_le(cost.max_allocation_calls, 3);
    ck_assert_uint_le(cost.max_free_calls, 3);
    ck_assert(!mock_has_context(0));
}
END_TEST

START_TEST(tracing_does_not_ask_for_free_memory_at_each_event)
{
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log", "VRAM_LIMIT=1G", "VRAM_GROWTH=off");
    measure_warm_cost((cudaStream_t[]){NULL}, 1);
    ck_assert_uint_lt(mock_count_calls("cudaMemGetInfo"), STEPS); /* over some 8,000 events */
}
END_TEST

START_TEST(the_statistics_count_what_the_driver_saw)
{
    cudaStream_t streams[] = {new_stream(), new_stream(), NULL};
    given_settings("VRAM_LIMIT=128M");
    run_churn(NULL, 0);
    run_churn(streams, 3);
    assert_ok(vram_trim(NULL));
    vram_stats stats = get_current_stats();
    ck_assert_uint_eq(stats.driver_allocations, mock_count_calls("cudaMalloc"));
    ck_assert_uint_eq(stats.driver_frees, mock_count_calls("cudaFree"));
    ck_assert_uint_eq(stats.device_waits, mock_count_calls("cudaFreeOneByte"));
    ck_assert_uint_eq(stats.stream_waits, mock_count_calls("cudaStreamWaitEvent"));
    ck_assert_uint_eq(stats.peak_reserved_bytes, mock_get_peak_bytes(0));
}
END_TEST

int main(void)
{
    return RUN_TESTS("call counts", legacy_stream_needs_one_call_to_allocate_and_three_to_free,
                     default_stream_promise_needs_only_the_reset_check,
                     a_created_stream_needs_two_calls_to_allocate_and_three_to_free,
                     several_streams_never_block_the_host,
                     synchronous_allocation_needs_one_call_and_a_free_at_most_one_synchronization,
                     with_several_gpus_the_legacy_stream_needs_no_change_of_context,
                     with_several_gpus_a_created_stream_needs_no_change_of_context,
                     tracing_does_not_ask_for_free_memory_at_each_event, the_statistics_count_what_the_driver_saw);
}
