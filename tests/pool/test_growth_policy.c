/* What a growing pool keeps, and what it releases. */
#include "support/pool.h"
#include "vram_adapters.h"

#include <math.h>

/* Unlike vram_free, an async free leaves the block's region in the pool. */
static void leave_idle_region(size_t bytes)
{
    assert_ok(vram_free_async(block_of(bytes), NULL));
}

START_TEST(small_block_does_not_retain_a_huge_region)
{
    given_settings("VRAM_SIMULATE=16G");
    for (size_t small = 512; small <= 4 * GIB; small *= 8) {
        leave_idle_region(9 * GIB);
        void *kept = block_of(small);
        leave_idle_region(12 * GIB);
        assert_ok(vram_free(kept));
    }
}
END_TEST

START_TEST(small_block_uses_a_huge_region_before_it_fails)
{
    given_settings("VRAM_SIMULATE=16G");
    leave_idle_region(16 * GIB);
    block_of(16 * GIB - 512 * MIB);
    block_of(512);
    block_of(512 * MIB - 512);
}
END_TEST

START_TEST(a_request_that_could_never_fit_costs_no_region)
{
    given_settings("VRAM_SIMULATE=16G");
    capture_stderr();
    block_of(8 * GIB);
    leave_idle_region(GIB);
    assert_allocation_fails(9 * GIB, "device");
    ck_assert_uint_eq(stats_of(NULL).driver_frees, 0);
}
END_TEST

START_TEST(frees_release_what_exceeds_max_idle)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_MAX_IDLE=300M");
    assert_ok(vram_free(block_of(16 * GIB)));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 0);

    void *blocks[100];
    for (int i = 0; i < 100; i++)
        blocks[i] = block_of(50 * MIB);
    for (int i = 0; i < 100; i++) {
        assert_ok(i % 2 ? vram_free(blocks[i]) : vram_free_async(blocks[i], (vram_stream)0x100));
        ck_assert_uint_le(stats_of(NULL).reserved_bytes - stats_of(NULL).live_bytes, 300 * MIB);
    }
    ck_assert_uint_ge(stats_of(NULL).reserved_bytes, 100 * MIB);
}
END_TEST

START_TEST(with_all_of_the_gpu_allowed_idle_only_a_failure_releases)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_MAX_IDLE=100%");
    for (size_t gib = 1; gib <= 5; gib++)
        assert_ok(vram_free(block_of(gib * GIB)));
    ck_assert_uint_eq(stats_of(NULL).driver_frees, 0);
    block_of(6 * GIB);
    ck_assert_uint_le(stats_of(NULL).reserved_bytes, 16 * GIB);
}
END_TEST

START_TEST(a_fixed_pool_keeps_its_region_whatever_max_idle_says)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_MAX_IDLE=0", "VRAM_PARTITIONS=1G");
    assert_ok(vram_free(block_of(MIB)));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, GIB);
}
END_TEST

START_TEST(synchronizing_free_releases_a_region_that_has_not_been_reused)
{
    given_settings("VRAM_SIMULATE=16G");
    assert_ok(vram_free_and_wait_at(block_of(15 * GIB), NULL, 0));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 0);
    assert_ok(vram_trim(NULL));
    assert_ok(vram_free(block_of(GIB)));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 0);
}
END_TEST

static void *allocate_in_style(size_t bytes, bool async)
{
    void *block = NULL;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = bytes, .flags = async ? VRAM_ASYNC : 0}));
    return block;
}

static void free_in_style(void *block, bool async)
{
    assert_ok(async ? vram_free_async(block, NULL) : vram_free(block));
}

/* Many blocks of mixed sizes, and then three large ones in turn. */
static void run_loop_step(uint64_t seed, size_t scale, bool async)
{
    enum { BLOCK_COUNT = 48 };
    void *blocks[BLOCK_COUNT];
    for (int i = 0; i < BLOCK_COUNT; i++) {
        size_t max_bytes = scale * 64 * MIB >> next_random(&seed) % 20;
        blocks[i] = allocate_in_style(1 + next_random(&seed) % max_bytes, async);
    }
    for (int i = 0; i < BLOCK_COUNT; i++)
        free_in_style(blocks[i * 7 % BLOCK_COUNT], async);
    for (size_t mib = 100; mib <= 220; mib += 60)
        free_in_style(allocate_in_style(scale * mib * MIB, async), async);
}

/* The largest scale is under high memory pressure. */
START_TEST(repeating_loops_stop_calling_the_driver)
{
    enum { WARM_STEP_COUNT = 10, STEP_COUNT = 80 };
    static const size_t scales[] = {1, 7, 64};
    given_settings("VRAM_SIMULATE=64G");
    for (uint64_t seed = 1; seed <= 60; seed++) {
        uint64_t warm_count = 0;
        for (int step = 0; step < STEP_COUNT; step++) {
            warm_count = step == WARM_STEP_COUNT ? stats_of(NULL).driver_allocations : warm_count;
            run_loop_step(seed, scales[seed % 3], seed % 2);
        }
        ck_assert_msg(stats_of(NULL).driver_allocations == warm_count, "seed %d still calls the driver", (int)seed);
        assert_ok(vram_shutdown());
    }
}
END_TEST

static void run_random_churn(uint64_t seed, size_t max_live_bytes, double max_bytes, bool async)
{
    static struct {
        void *pointer;
        size_t bytes;
    } blocks[4000];
    size_t block_count = 0, live_bytes = 0;
    for (int step = 0; step < 15000; step++) {
        size_t bytes = (size_t)(256 * pow(max_bytes / 256, (double)(next_random(&seed) % 10000) / 10000));
        while (block_count && live_bytes + bytes > max_live_bytes) {
            size_t index = next_random(&seed) % block_count;
            free_in_style(blocks[index].pointer, async);
            live_bytes -= blocks[index].bytes;
            blocks[index] = blocks[--block_count];
        }
        blocks[block_count].pointer = allocate_in_style(bytes, async);
        live_bytes += blocks[block_count++].bytes = bytes;
    }
    while (block_count)
        free_in_style(blocks[--block_count].pointer, async);
    assert_ok(vram_shutdown());
}

START_TEST(random_sizes_do_not_fail_on_a_gpu_that_is_three_quarters_full)
{
    for (uint64_t seed = 1; seed <= 8; seed++) {
        size_t gpu_bytes = (seed <= 4 ? 80 : 24) * GIB;
        assert_ok(vram_set_simulate(1, gpu_bytes));
        run_random_churn(seed, gpu_bytes / 80 * 61, seed % 4 < 2 ? 2e9 : 5e8, seed % 2);
    }
}
END_TEST

START_TEST(page_aligned_blocks_start_at_a_page_of_their_region)
{
    static const char *const settings[] = {"VRAM_GROWTH=on", "VRAM_GROWTH=off", "VRAM_VIRTUAL=on"};
    for (uint64_t seed = 0; seed < 3; seed++) {
        void *blocks[40] = {0};
        uint64_t state = seed;
        given_settings("VRAM_SIMULATE=16G", "VRAM_LIMIT=8G", settings[seed]);
        for (int step = 0; step < 2000; step++) {
            void **slot = &blocks[next_random(&state) % 40];
            vram_request request = {.bytes = 1 + next_random(&state) % (MIB << step % 8), .flags = VRAM_PAGE_ALIGNED};
            vram_pointer_info info;
            assert_ok(vram_free(*slot));
            assert_ok(vram_allocate(slot, &request));
            assert_ok(vram_pointer_describe(*slot, &info));
            ck_assert(request.bytes < 2 * MIB || info.region_offset % (2 * MIB) == 0);
        }
        for (int i = 0; i < 40; i++)
            assert_ok(vram_free(blocks[i]));
        assert_ok(vram_shutdown());
    }
}
END_TEST

START_TEST(page_alignment_is_given_up_before_a_request_fails)
{
    void *block;
    given_settings("VRAM_SIMULATE=1G", "VRAM_PARTITIONS=64M");
    block_of(MIB);
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 63 * MIB, .flags = VRAM_PAGE_ALIGNED}));
}
END_TEST

/* Four of these blocks fill a small region, so the loop needs a fifth more than its peak use. */
START_TEST(loop_of_small_blocks_stops_calling_the_driver)
{
    enum { BLOCK_COUNT = 500, WARM_STEP_COUNT = 10 };
    void *blocks[BLOCK_COUNT];
    uint64_t warm_count = 0;
    given_settings("VRAM_SIMULATE=64G");
    for (int step = 0; step < 2 * WARM_STEP_COUNT; step++) {
        warm_count = step == WARM_STEP_COUNT ? stats_of(NULL).driver_allocations : warm_count;
        for (int i = 0; i < BLOCK_COUNT; i++)
            blocks[i] = block_of(410 * KIB);
        for (int i = 0; i < BLOCK_COUNT; i++)
            assert_ok(vram_free(blocks[i]));
    }
    ck_assert_uint_eq(stats_of(NULL).driver_allocations, warm_count);
}
END_TEST

START_TEST(loop_that_accumulates_results_rarely_calls_the_driver)
{
    enum { STEP_COUNT = 200 };
    given_settings("VRAM_SIMULATE=16G");
    block_of(128 * MIB);
    for (int step = 0; step < STEP_COUNT; step++) {
        assert_ok(vram_free(block_of(64 * MIB)));
        block_of(MIB);
    }
    ck_assert_uint_le(stats_of(NULL).driver_allocations, STEP_COUNT / 8);
    ck_assert_uint_le(stats_of(NULL).peak_reserved_bytes, stats_of(NULL).peak_live_bytes / 100 * 135);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "growth policy", repeating_loops_stop_calling_the_driver,
        random_sizes_do_not_fail_on_a_gpu_that_is_three_quarters_full,
        page_aligned_blocks_start_at_a_page_of_their_region, page_alignment_is_given_up_before_a_request_fails,
        small_block_does_not_retain_a_huge_region, small_block_uses_a_huge_region_before_it_fails,
        a_request_that_could_never_fit_costs_no_region, frees_release_what_exceeds_max_idle,
        with_all_of_the_gpu_allowed_idle_only_a_failure_releases, a_fixed_pool_keeps_its_region_whatever_max_idle_says,
        synchronizing_free_releases_a_region_that_has_not_been_reused, loop_of_small_blocks_stops_calling_the_driver,
        loop_that_accumulates_results_rarely_calls_the_driver);
}
