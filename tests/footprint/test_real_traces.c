/* Memory, driver calls and synchronizations on the traces that the growth policy was tuned on. */
#include "footprint.h"
#include "support/support.h"

static struct trace_set traces, shapes;

START_TEST(synchronous_calls_reserve_little_and_rarely_synchronize)
{
    struct footprint footprint = measure_footprint(&traces, SYNCHRONOUS_CALLS);
    ck_assert_double_le(footprint.mean_reserved, 1.13);
    ck_assert_double_le(footprint.mean_driver_calls, 300);
    ck_assert_double_gt(footprint.synchronizations_per_1000_calls, 0);
    ck_assert_double_le(footprint.synchronizations_per_1000_calls, 80);
    ck_assert_double_le(measure_footprint(&traces, PAGE_ALIGNED_CALLS).mean_reserved, 1.17);
}
END_TEST

START_TEST(async_calls_reserve_little_and_never_synchronize)
{
    struct footprint footprint = measure_footprint(&traces, ASYNC_CALLS);
    ck_assert_double_le(footprint.mean_reserved, 1.20);
    ck_assert_double_eq(footprint.synchronizations_per_1000_calls, 0);
}
END_TEST

START_TEST(traces_run_under_a_limit_near_their_peak)
{
    ck_assert_double_le(measure_mean_smallest_limit(&traces, SYNCHRONOUS_CALLS, true), 1.09);
    ck_assert_double_le(measure_mean_smallest_limit(&traces, ASYNC_CALLS, true), 1.09);
    ck_assert_double_le(measure_mean_smallest_limit(&traces, ASYNC_CALLS, false), 1.06);
}
END_TEST

START_TEST(repeated_traces_stop_calling_the_driver)
{
    assert_driver_calls_stop(&traces, SYNCHRONOUS_CALLS, 10);
    assert_driver_calls_stop(&traces, ASYNC_CALLS, 10);
}
END_TEST

START_TEST(changing_sizes_reserve_little_and_fit_small_gpus)
{
    for (enum call_style style = SYNCHRONOUS_CALLS; style <= PAGE_ALIGNED_CALLS; style++) {
        struct footprint footprint = measure_footprint(&shapes, style);
        ck_assert_double_le(footprint.mean_reserved, style == ASYNC_CALLS ? 1.55 : 1.35);
        ck_assert_double_le(footprint.max_reserved, style == ASYNC_CALLS ? 3.5 : 1.7);
        assert_fits_small_gpus(&shapes, style);
    }
}
END_TEST

START_TEST(virtual_memory_needs_little_more_than_the_peak)
{
    given_settings("VRAM_VIRTUAL=on");
    for (enum call_style style = SYNCHRONOUS_CALLS; style <= ASYNC_CALLS; style++) {
        ck_assert_double_le(measure_footprint(&traces, style).mean_reserved, style == ASYNC_CALLS ? 1.08 : 1.12);
        ck_assert_double_le(measure_mean_smallest_limit(&traces, style, style == SYNCHRONOUS_CALLS), 1.025);
        assert_driver_calls_stop(&traces, style, 10);
    }
    ck_assert_double_le(measure_mean_smallest_limit(&shapes, ASYNC_CALLS, true), 1.02);
}
END_TEST

int main(void)
{
    if (!load_trace_set(&traces, "traces") || !load_trace_set(&shapes, "shapes"))
        return EXIT_SKIPPED;
    return RUN_TESTS("real traces", synchronous_calls_reserve_little_and_rarely_synchronize,
                     async_calls_reserve_little_and_never_synchronize, traces_run_under_a_limit_near_their_peak,
                     repeated_traces_stop_calling_the_driver, changing_sizes_reserve_little_and_fit_small_gpus,
                     virtual_memory_needs_little_more_than_the_peak);
}
