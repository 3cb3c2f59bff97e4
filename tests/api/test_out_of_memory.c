/* Running out of memory, and the figures that lead up to it. */
#include "support/pool.h"

#include <pthread.h>

START_TEST(cntk_programs_last_requests_give_its_counters)
{
    given_settings("VRAM_SIMULATE=2048M", "VRAM_TRACE=1");
    capture_stderr();
    block_of(1949 * MIB + MIB / 4);
    float *matrices[4];
    assert_ok(vram_malloc_matrix(&matrices[0], 650, 8124, VRAM_FLOAT));
    assert_ok(vram_malloc_matrix(&matrices[1], 650, 5416, VRAM_FLOAT));
    assert_ok(vram_malloc_matrix(&matrices[2], 1, 5416, VRAM_FLOAT));
    const char *log = captured_stderr();
    assert_contains(log, "(Rows = 650, Cols = 8124) buffer on DeviceId = 0; GPU Memory Free = 98 MB of 2048 MB");
    assert_contains(log, "(Rows = 650, Cols = 5416) buffer on DeviceId = 0; GPU Memory Free = 78 MB of 2048 MB");
    assert_contains(log, "(Rows = 1, Cols = 5416) buffer on DeviceId = 0; GPU Memory Free = 65 MB of 2048 MB");

    for (int i = 0; i < 3; i++)
        assert_ok(vram_free(matrices[i]));
    assert_fails(vram_malloc_matrix(&matrices[3], 3377, 8066, VRAM_FLOAT), VRAM_ERR_OUT_OF_MEMORY, "108955528 bytes");
    block_of(98 * MIB);
}
END_TEST

START_TEST(the_logged_free_memory_follows_the_program_not_the_pool)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_LIMIT=6G", "VRAM_GROWTH=off", "VRAM_TRACE=1");
    capture_stderr();
    block_of(5 * GIB);
    assert_contains(captured_stderr(), "buffer on DeviceId = 0; GPU Memory Free = 6144 MB of 6144 MB");
    block_of(MIB);
    assert_contains(captured_stderr(), "buffer on DeviceId = 0; GPU Memory Free = 1024 MB of 6144 MB");
    ck_assert_uint_eq(stats_of(NULL).live_bytes, 5 * GIB + MIB);
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 6 * GIB);
}
END_TEST

START_TEST(running_out_is_explained_with_tracing_off)
{
    given_settings("VRAM_SIMULATE=6G");
    capture_stderr();
    void *block = NULL;
    while (vram_malloc_at(&block, 64 * MIB, "loop.c", 7) == VRAM_OK)
        continue;
    const char *said = captured_stderr();
    assert_contains(said, "6 GiB in 96 blocks from loop.c:7");
    assert_contains(said, "Cause: device");
}
END_TEST

START_TEST(small_free_blocks_are_diagnosed_as_fragmentation)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=3M", "VRAM_GROWTH=off");
    capture_stderr();
    void *first = block_of(MIB);
    block_of(MIB);
    assert_ok(vram_free(first));
    assert_allocation_fails(2 * MIB, "fragmentation");
    assert_allocation_fails(2 * MIB + 1, "limit");
}
END_TEST

START_TEST(nearly_equal_sizes_are_printed_exactly)
{
    given_settings("VRAM_SIMULATE=16G", "VRAM_LIMIT=16G", "VRAM_GROWTH=off");
    capture_stderr();
    void *first = block_of(9 * GIB - 2 * MIB);
    block_of(2 * MIB);
    assert_ok(vram_free(first));
    assert_allocation_fails(9 * GIB, "fragmentation");
    assert_contains(vram_last_error(), "which is 2 MiB too little");
}
END_TEST

START_TEST(suggested_limit_satisfies_the_request)
{
    static void *blocks[200];
    given_settings("VRAM_SIMULATE=16G");
    capture_stderr();
    for (size_t limit = 100 * MIB; limit <= 110 * MIB; limit += 10 * MIB) {
        assert_ok(vram_set_limit(VRAM_ALL_GPUS, limit));
        for (int i = 0; i < 200; i++)
            blocks[i] = block_of(MIB / 2);
        for (int i = 0; i < 200; i += 2)
            assert_ok(vram_free(blocks[i]));
        ck_assert_int_eq(vram_malloc(&blocks[0], 10 * MIB), limit == 100 * MIB ? VRAM_ERR_OUT_OF_MEMORY : VRAM_OK);
        for (int i = 1; i < 200; i += 2)
            assert_ok(vram_free(blocks[i]));
        assert_ok(vram_free(blocks[0]));
        assert_ok(vram_shutdown());
    }
    assert_contains(captured_stderr(), "Or set VRAM_LIMIT=110M, which is enough");
}
END_TEST

START_TEST(quiet_failure_prints_nothing)
{
    given_settings("VRAM_SIMULATE=1G");
    capture_stderr();
    void *block = NULL;
    assert_fails(vram_allocate(&block, &(vram_request){.bytes = 2 * GIB, .flags = VRAM_QUIET}), VRAM_ERR_OUT_OF_MEMORY,
                 "2 GiB");
    ck_assert_str_eq(captured_stderr(), "");
    ck_assert_uint_eq(stats_of(NULL).failures, 1);
}
END_TEST

START_TEST(only_the_nth_allocation_is_made_to_fail)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_FAIL_AT=3");
    capture_stderr();
    block_of(1);
    block_of(1);
    assert_allocation_fails(1, "injected");
    block_of(1);
}
END_TEST

struct cache {
    void *blocks[40];
    int count;
    int calls;
};

static bool evict_one(vram_device *device, size_t bytes, void *context)
{
    struct cache *cache = context;
    void *nested = NULL;
    ck_assert(device == device_named("gpu:0") && bytes >= 40 * MIB);
    ck_assert_int_eq(vram_malloc(&nested, GIB), VRAM_ERR_OUT_OF_MEMORY);
    cache->calls++;
    if (cache->count > 0)
        assert_ok(vram_free(cache->blocks[--cache->count]));
    return true;
}

START_TEST(the_callback_may_free_and_retry_but_not_for_ever)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=40M", "VRAM_GROWTH=off");
    capture_stderr();
    struct cache cache = {0};
    while (cache.count < 40)
        cache.blocks[cache.count++] = block_of(MIB);
    assert_ok(vram_set_oom_callback(evict_one, &cache));
    block_of(40 * MIB);
    ck_assert_int_eq(cache.calls, 40);
    assert_allocation_fails(40 * MIB, "limit");
}
END_TEST

static void *churn_once(void *unused)
{
    assert_ok(vram_free(block_of(KIB)));
    return unused;
}

static bool free_nothing_while_others_do(vram_device *device, size_t bytes, void *calls)
{
    (void)device, (void)bytes;
    pthread_t other;
    ck_assert(pthread_create(&other, NULL, churn_once, NULL) == 0 && pthread_join(other, NULL) == 0);
    return ++*(int *)calls < 100;
}

START_TEST(other_threads_frees_do_not_count_as_callback_progress)
{
    int calls = 0;
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=40M");
    capture_stderr();
    assert_ok(vram_set_oom_callback(free_nothing_while_others_do, &calls));
    assert_allocation_fails(GIB, "limit");
    ck_assert_int_eq(calls, 16);
}
END_TEST

static void call_back_in(const char *line, void *calls)
{
    (void)line;
    void *block = NULL;
    vram_stats stats;
    vram_status results[] = {
        vram_malloc(&block, 1),  vram_free(&block), vram_device_stats(NULL, &stats), vram_mark("x"), vram_tag_push("x"),
        vram_set_trace_level(0), vram_dump(NULL),   vram_copy(&block, &stats, 1),    vram_shutdown()};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        ck_assert_int_eq(results[i], VRAM_ERR_BUSY);
    ++*(int *)calls;
}

START_TEST(a_call_from_the_log_callback_is_busy)
{
    int calls = 0;
    given_settings("VRAM_SIMULATE=on", "VRAM_TRACE=2");
    assert_ok(vram_set_log_callback(call_back_in, &calls));
    assert_ok(vram_free(block_of(1)));
    assert_ok(vram_shutdown());
    ck_assert_int_ge(calls, 5);
}
END_TEST

int main(void)
{
    return RUN_TESTS("out of memory", cntk_programs_last_requests_give_its_counters,
                     the_logged_free_memory_follows_the_program_not_the_pool, running_out_is_explained_with_tracing_off,
                     small_free_blocks_are_diagnosed_as_fragmentation, nearly_equal_sizes_are_printed_exactly,
                     suggested_limit_satisfies_the_request, quiet_failure_prints_nothing,
                     only_the_nth_allocation_is_made_to_fail, the_callback_may_free_and_retry_but_not_for_ever,
                     other_threads_frees_do_not_count_as_callback_progress, a_call_from_the_log_callback_is_busy);
}
