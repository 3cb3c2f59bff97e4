/* Generated programs whose sizes keep changing, each at three scales. */
#include "footprint.h"
#include "support/support.h"

#include <stdlib.h>

struct program {
    struct recorder recorder;
    uint64_t seed;
    size_t scale_bytes;
};

static size_t allocate_block(struct program *program, size_t thousandths)
{
    return record_allocation(&program->recorder, program->scale_bytes / 1000 * thousandths);
}

static void free_block(struct program *program, size_t slot)
{
    record_free(&program->recorder, slot);
}

static size_t get_random_between(struct program *program, size_t low, size_t high)
{
    return low + next_random(&program->seed) % (high - low + 1);
}

static void workspace_and_results(struct program *program)
{
    for (int step = 0; step < 30; step++) {
        free_block(program, allocate_block(program, get_random_between(program, 800, 1000)));
        allocate_block(program, get_random_between(program, 1, 5));
    }
}

static void moving_boundary(struct program *program)
{
    for (size_t left = 10; left < 990; left += get_random_between(program, 1, 9)) {
        size_t first = allocate_block(program, left), second = allocate_block(program, 1000 - left);
        free_block(program, first);
        free_block(program, second);
    }
}

static void regrown_buffer(struct program *program)
{
    free_block(program, allocate_block(program, 1000));
    for (size_t size = 2, old = allocate_block(program, 1); size < 490; size++) {
        size_t grown = allocate_block(program, size);
        free_block(program, old);
        old = grown;
    }
}

static void regridded_arrays(struct program *program)
{
    enum { ARRAYS = 50 };
    size_t slots[ARRAYS], sizes[ARRAYS];
    for (int i = 0; i < ARRAYS; i++)
        slots[i] = allocate_block(program, sizes[i] = get_random_between(program, 10, 25));
    for (int i = 0; i < 4 * ARRAYS; i++) {
        size_t grown = allocate_block(program, ++sizes[i % ARRAYS]);
        free_block(program, slots[i % ARRAYS]);
        slots[i % ARRAYS] = grown;
    }
}

static void requests_in_flight(struct program *program)
{
    enum { REQUESTS = 24 };
    size_t slots[REQUESTS];
    for (int step = 0; step < 3000; step++) {
        size_t i = step < REQUESTS ? (size_t)step : get_random_between(program, 0, REQUESTS - 1);
        if (step >= REQUESTS)
            free_block(program, slots[i]);
        slots[i] =
            record_allocation(&program->recorder, random_size(&program->seed, 4 * KIB, program->scale_bytes / 5));
    }
}

static struct trace_set programs;

/* The largest scale is under high memory pressure, where regions are not merged, and raises the mean. */
START_TEST(changing_sizes_reserve_little)
{
    ck_assert_double_le(measure_footprint(&programs, SYNCHRONOUS_CALLS).mean_reserved, 1.55);
    ck_assert_double_le(measure_footprint(&programs, ASYNC_CALLS).max_reserved, 3.5);
}
END_TEST

START_TEST(changing_sizes_fit_small_gpus)
{
    assert_fits_small_gpus(&programs, SYNCHRONOUS_CALLS);
    assert_fits_small_gpus(&programs, ASYNC_CALLS);
}
END_TEST

int main(void)
{
    void (*const generators[])(struct program *) = {workspace_and_results, moving_boundary, regrown_buffer,
                                                    regridded_arrays, requests_in_flight};
    for (size_t i = 0; i < sizeof generators / sizeof *generators; i++) {
        for (size_t scale_bytes = GIB; scale_bytes <= 25 * GIB; scale_bytes *= 5) {
            struct program program = {.seed = scale_bytes / GIB, .scale_bytes = scale_bytes};
            generators[i](&program);
            programs.traces[programs.count++] = finish_recording(&program.recorder);
        }
    }
    return RUN_TESTS("changing sizes", changing_sizes_reserve_little, changing_sizes_fit_small_gpus);
}
