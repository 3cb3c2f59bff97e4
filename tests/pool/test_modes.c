/* Growth, limits and partitions. */
#include "support/pool.h"

START_TEST(growth_starts_at_nothing_and_takes_little)
{
    given_settings("VRAM_SIMULATE=8G");
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 0);
    ck_assert_uint_eq(stats_of(NULL).free_bytes, 8 * GIB);
    block_of(MIB);
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 2 * MIB);
    ck_assert_uint_eq(stats_of(NULL).free_bytes, 8 * GIB - MIB);
}
END_TEST

START_TEST(a_fraction_allocates_its_whole_limit_and_not_a_byte_more)
{
    given_settings("VRAM_SIMULATE=8G", "VRAM_FRACTION=0.5");
    capture_stderr();
    assert_ok(vram_free(block_of(1)));
    assert_ok(vram_free(block_of(256 * MIB)));
    assert_allocation_fails(4 * GIB + 1, "limit");
    block_of(4 * GIB);
    assert_allocation_fails(1, "limit");
    ck_assert_uint_eq(stats_of(NULL).peak_reserved_bytes, 4 * GIB);
}
END_TEST

START_TEST(an_unused_region_does_not_keep_the_pool_from_its_limit)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=1G");
    assert_ok(vram_free(block_of(256 * MIB)));
    block_of(GIB);
    ck_assert_uint_eq(stats_of(NULL).peak_reserved_bytes, GIB);
}
END_TEST

START_TEST(the_smaller_limit_holds_rounded_down_and_within_the_gpu)
{
    given_settings("VRAM_SIMULATE=8G", "VRAM_FRACTION=0.5", "VRAM_LIMIT=3000000B");
    ck_assert_uint_eq(stats_of(NULL).total_bytes, 2999808);
    assert_ok(vram_free(block_of(2999808)));
    assert_ok(vram_shutdown());
    given_settings("VRAM_FRACTION=", "VRAM_LIMIT=100G");
    ck_assert_uint_eq(stats_of(NULL).total_bytes, 8 * GIB);
    block_of(8 * GIB);
}
END_TEST

START_TEST(a_gpu_of_an_odd_size_is_never_overdrawn)
{
    given_settings("VRAM_SIMULATE=1.1G");
    capture_stderr();
    size_t whole_blocks = stats_of(NULL).total_bytes / 512 * 512;
    ck_assert_uint_lt(whole_blocks, stats_of(NULL).total_bytes);
    block_of(whole_blocks);
    assert_allocation_fails(1, "device");
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, whole_blocks);
}
END_TEST

START_TEST(small_and_large_blocks_share_the_last_free_bytes)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=6M");
    block_of(512);
    block_of(3 * MIB);
    block_of(2 * MIB - 512);
    block_of(MIB);
    ck_assert_uint_eq(stats_of(NULL).free_bytes, 0);
}
END_TEST

START_TEST(a_fixed_reservation_stays_until_shutdown)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_LIMIT=4G", "VRAM_GROWTH=off");
    void *block = block_of(MIB);
    assert_fails(vram_shutdown(), VRAM_ERR_BUSY, "gpu:0 still has 1 live block");
    assert_ok(vram_free(block));
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 4 * GIB);
    ck_assert_uint_eq(stats_of(NULL).largest_free_bytes, 4 * GIB);
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 0);
}
END_TEST

START_TEST(one_partition_running_out_never_affects_another)
{
    given_settings("VRAM_SIMULATE=8G", "VRAM_PARTITIONS=3072M,3072M");
    capture_stderr();
    block_of(3 * GIB);
    assert_allocation_fails(1, "limit");
    ck_assert_uint_eq(stats_of(device_named("gpu:1")).reserved_bytes, 3 * GIB);
    assert_ok(vram_device_push(device_named("gpu:1")));
    block_of(3 * GIB);
}
END_TEST

START_TEST(with_growth_partitions_are_only_ceilings)
{
    given_settings("VRAM_SIMULATE=8G", "VRAM_PARTITIONS=25%,2G", "VRAM_GROWTH=on");
    capture_stderr();
    block_of(GIB);
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, GIB);
    ck_assert_uint_eq(stats_of(device_named("gpu:1")).reserved_bytes, 0);
    assert_allocation_fails(GIB + 1, "limit");
}
END_TEST

START_TEST(trim_releases_all_but_live_regions)
{
    given_settings("VRAM_SIMULATE=11G");
    char *kept = block_of(400 * MIB);
    kept[0] = 42;
    assert_ok(vram_free(block_of(8 * GIB)));
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 400 * MIB);
    ck_assert_int_eq(kept[0], 42);
    assert_ok(vram_free(kept));
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 0);
    assert_ok(vram_reset_peaks(NULL));
    ck_assert_uint_eq(stats_of(NULL).peak_live_bytes + stats_of(NULL).peak_reserved_bytes, 0);
}
END_TEST

static void creep_up_on(const char *gpu)
{
    given_settings(gpu);
    for (size_t bytes = 100 * MIB; bytes <= 900 * MIB; bytes += MIB)
        assert_ok(vram_free(block_of(bytes)));
    ck_assert_uint_le(stats_of(NULL).peak_reserved_bytes, 1100 * MIB);
    assert_ok(vram_shutdown());
}

START_TEST(a_buffer_that_creeps_up_does_not_fill_the_gpu)
{
    creep_up_on("VRAM_SIMULATE=1G");
    creep_up_on("VRAM_SIMULATE=16G");
}
END_TEST

START_TEST(a_solver_loop_stops_calling_the_driver)
{
    enum { BLOCKS = 20, OVERLAP = 7 };
    given_settings("VRAM_SIMULATE=on");
    void *blocks[BLOCKS] = {0};
    uint64_t calls_when_warm = 0;
    for (int round = 0; round < 1000; round++) {
        for (int i = 0; i < BLOCKS; i++) {
            blocks[i] = block_of(4 * KIB << (i * 11 % 15));
            assert_ok(vram_free(blocks[(i + BLOCKS - OVERLAP) % BLOCKS]));
            blocks[(i + BLOCKS - OVERLAP) % BLOCKS] = NULL;
        }
        if (round == 9)
            calls_when_warm = stats_of(NULL).driver_allocations + stats_of(NULL).driver_frees;
    }
    ck_assert_uint_eq(stats_of(NULL).driver_allocations + stats_of(NULL).driver_frees, calls_when_warm);
}
END_TEST

START_TEST(with_the_pool_off_each_block_is_a_driver_call_and_limits_hold)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_POOL=off", "VRAM_LIMIT=4K", "VRAM_GROWTH=off");
    capture_stderr();
    void *first = block_of(1000);
    block_of(3000);
    assert_allocation_fails(1, "limit");
    assert_ok(vram_free(first));
    vram_stats stats = stats_of(NULL);
    ck_assert_uint_eq(stats.driver_allocations, 2);
    ck_assert_uint_eq(stats.driver_frees, 1);
    ck_assert_uint_eq(stats.reserved_bytes, 3072);
}
END_TEST

START_TEST(a_big_simulated_gpu_costs_no_host_memory)
{
    given_settings("VRAM_SIMULATE=80G");
    char *all = NULL;
    assert_ok(vram_allocate(&all, &(vram_request){.bytes = 80 * GIB, .flags = VRAM_ZERO}));
    ck_assert_int_eq(all[80 * GIB - 1], 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "modes", growth_starts_at_nothing_and_takes_little, a_fraction_allocates_its_whole_limit_and_not_a_byte_more,
        an_unused_region_does_not_keep_the_pool_from_its_limit, the_smaller_limit_holds_rounded_down_and_within_the_gpu,
        a_gpu_of_an_odd_size_is_never_overdrawn, small_and_large_blocks_share_the_last_free_bytes,
        a_fixed_reservation_stays_until_shutdown, one_partition_running_out_never_affects_another,
        with_growth_partitions_are_only_ceilings, trim_releases_all_but_live_regions,
        a_buffer_that_creeps_up_does_not_fill_the_gpu, a_solver_loop_stops_calling_the_driver,
        with_the_pool_off_each_block_is_a_driver_call_and_limits_hold, a_big_simulated_gpu_costs_no_host_memory);
}
