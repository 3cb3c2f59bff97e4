/* When a simulated GPU counts a wait. tests/cuda checks on the mock runtime that those waits are enough. */
#include "support/pool.h"

#define STREAM(number) ((vram_stream)(uintptr_t)(0x1000 * (number)))

static void *block_on(vram_stream stream, size_t bytes)
{
    void *block = NULL;
    assert_ok(vram_malloc_async(&block, bytes, stream));
    return block;
}

START_TEST(free_synchronizes_once_for_many_small_blocks_and_allocation_never)
{
    enum { FREE_COUNT = 1000 };
    given_settings("VRAM_SIMULATE=16G");
    assert_ok(vram_free(block_of(MIB))); /* until a free has synchronized, regions are sized never to be released */
    block_of(GIB);
    for (int i = 0; i < FREE_COUNT; i++) {
        uint64_t wait_count = stats_of(NULL).device_waits;
        void *block = block_of(MIB);
        ck_assert_uint_eq(stats_of(NULL).device_waits, wait_count);
        assert_ok(vram_free(block));
    }
    ck_assert_uint_gt(stats_of(NULL).device_waits, 0);
    ck_assert_uint_le(stats_of(NULL).device_waits, FREE_COUNT / 10);
    ck_assert_uint_le(stats_of(NULL).peak_reserved_bytes, GIB + GIB / 8);
}
END_TEST

START_TEST(the_promise_makes_synchronous_calls_never_wait)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=64M");
    assert_ok(vram_set_default_stream_only(true));
    for (int i = 0; i < 10; i++)
        assert_ok(vram_free(block_of(64 * MIB)));
    ck_assert_uint_eq(stats_of(NULL).device_waits, 0);
    assert_ok(vram_set_default_stream_only(true));
    assert_fails(vram_set_default_stream_only(false), VRAM_ERR_CONFIG, "cannot change now");
}
END_TEST

START_TEST(a_stream_prefers_its_own_block_to_a_tighter_one_of_anothers)
{
    given_settings("VRAM_SIMULATE=on");
    void *theirs = block_on(STREAM(1), 8 * MIB);
    void *ours = block_on(STREAM(2), 10 * MIB);
    assert_ok(vram_free_async(theirs, STREAM(1)));
    assert_ok(vram_free_async(ours, STREAM(2)));
    ck_assert_ptr_eq(block_on(STREAM(2), 8 * MIB), ours);
    ck_assert_uint_eq(stats_of(NULL).stream_waits, 0);
    ck_assert_ptr_eq(block_on(STREAM(2), 8 * MIB), theirs); /* a simulated stream has always finished */
    ck_assert_uint_eq(stats_of(NULL).stream_waits, 0);
    ck_assert_uint_eq(stats_of(NULL).device_waits, 0);
}
END_TEST

START_TEST(host_memory_needs_no_wait)
{
    given_settings("VRAM_SIMULATE=on");
    assert_ok(vram_device_push(device_named("cpu:0")));
    void *block = block_of(8 * MIB);
    assert_ok(vram_free(block));
    ck_assert_ptr_eq(block_of(8 * MIB), block);
    ck_assert_uint_eq(stats_of(NULL).device_waits, 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("reuse", free_synchronizes_once_for_many_small_blocks_and_allocation_never,
                     the_promise_makes_synchronous_calls_never_wait,
                     a_stream_prefers_its_own_block_to_a_tighter_one_of_anothers, host_memory_needs_no_wait);
}
