/* Generated programs, which every checkout has. Each bound is a little above
 * the measured value, and catches a regression. */
#include "footprint.h"
#include "support/support.h"

enum { SEED_COUNT = 5 };

static struct trace_set programs;

START_TEST(synchronous_calls_reserve_little_and_stop_calling_the_driver)
{
    struct footprint footprint = measure_footprint(&programs, SYNCHRONOUS_CALLS);
    ck_assert_double_le(footprint.mean_reserved, 1.30);
    ck_assert_double_le(footprint.max_reserved, 1.7);
    assert_driver_calls_stop(&programs, SYNCHRONOUS_CALLS, 10);
}
END_TEST

START_TEST(async_calls_reserve_little_and_stop_calling_the_driver)
{
    struct footprint footprint = measure_footprint(&programs, ASYNC_CALLS);
    ck_assert_double_le(footprint.mean_reserved, 1.65);
    ck_assert_double_le(footprint.max_reserved, 3.5);
    assert_driver_calls_stop(&programs, ASYNC_CALLS, 10);
}
END_TEST

START_TEST(programs_fit_small_gpus)
{
    assert_fits_small_gpus(&programs, SYNCHRONOUS_CALLS);
    assert_fits_small_gpus(&programs, ASYNC_CALLS);
}
END_TEST

START_TEST(programs_run_under_a_limit_near_their_peak)
{
    ck_assert_double_le(measure_mean_smallest_limit(&programs, SYNCHRONOUS_CALLS, true), 1.07);
    ck_assert_double_le(measure_mean_smallest_limit(&programs, ASYNC_CALLS, false), 1.13);
}
END_TEST

int main(void)
{
    for (const char *const *shape = generated_shapes; *shape; shape++)
        for (uint64_t seed = 1; seed <= SEED_COUNT && programs.count < MAX_TRACE_COUNT; seed++)
            programs.traces[programs.count++] = generated_workload(*shape, seed);
    return RUN_TESTS("generated traces", synchronous_calls_reserve_little_and_stop_calling_the_driver,
                     async_calls_reserve_little_and_stop_calling_the_driver, programs_fit_small_gpus,
                     programs_run_under_a_limit_near_their_peak);
}
