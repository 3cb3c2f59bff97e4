/* The typed setters, when settings may change, and layouts that cannot work. */
#include "support/pool.h"

#include <math.h>

START_TEST(each_gpu_can_have_settings_of_its_own)
{
    assert_ok(vram_set_simulate(4, 8 * GIB));
    ck_assert(vram_gpu_available());
    assert_ok(vram_mark("fixes nothing"));
    assert_ok(vram_set_visible_gpus((int[]){0, 2, 3}, 3));
    assert_ok(vram_set_fraction(0, 0.25));
    assert_ok(vram_set_partitions(1, (size_t[]){GIB, 2 * GIB}, (const char *[]){"flow", NULL}, 2));
    assert_ok(vram_set_limit(2, 3 * GIB));
    assert_ok(vram_set_growth(2, false));

    const size_t totals[] = {2 * GIB, GIB, 2 * GIB, 3 * GIB};
    for (int i = 0; i < 4; i++) {
        vram_device *device = NULL;
        vram_device_info info;
        assert_ok(vram_device_get(i, &device));
        assert_ok(vram_device_describe(device, &info));
        ck_assert(info.total_bytes == totals[i] && info.growth == (i == 0));
        ck_assert_str_eq(info.partition, i == 1 ? "flow" : "");
    }
}
END_TEST

START_TEST(the_environment_wins)
{
    given_settings("VRAM_SIMULATE=8G", "VRAM_LIMIT=1G");
    assert_ok(vram_set_limit(0, 2 * GIB));
    ck_assert_uint_eq(stats_of(NULL).total_bytes, GIB);
}
END_TEST

START_TEST(the_first_handle_fixes_the_layout_until_shutdown)
{
    assert_ok(vram_set_option("VRAM_SIMULATE", "8G"));
    device_named("gpu:0");
    assert_fails(vram_set_limit(VRAM_ALL_GPUS, GIB), VRAM_ERR_CONFIG, "VRAM_LIMIT cannot change now");
    assert_ok(vram_set_soft_placement(true));
    assert_ok(vram_shutdown());
    assert_ok(vram_set_limit(VRAM_ALL_GPUS, GIB));
    ck_assert_uint_eq(stats_of(NULL).total_bytes, GIB);
}
END_TEST

START_TEST(the_other_setters_take_effect)
{
    given_settings("VRAM_SIMULATE=on");
    capture_stderr();
    assert_ok(vram_set_trace_level(2));
    assert_ok(vram_set_trace_file("run.log"));
    assert_ok(vram_set_trace_max(MIB));
    assert_ok(vram_set_pool(false));
    assert_ok(vram_set_debug(VRAM_DEBUG_NAN));
    assert_ok(vram_set_fail_at(2));
    assert_ok(vram_mark("before the start"));
    float *value = block_of(sizeof *value);
    ck_assert(isnan(*value));
    assert_allocation_fails(1, "injected");
    assert_ok(vram_free(value));
    ck_assert_uint_eq(stats_of(NULL).reserved_bytes, 0);
    assert_ok(vram_shutdown());
    assert_contains(file_text("run.log"), "Name = before the start");
    assert_contains(file_text("run.log"), "VRAM_TRACE_MAX = 1048576B");
}
END_TEST

START_TEST(a_bad_argument_changes_nothing)
{
    assert_ok(vram_set_simulate(1, GIB));
    assert_fails(vram_set_fraction(0, NAN), VRAM_ERR_CONFIG, "(0, 1]");
    assert_fails(vram_set_trace_level(4), VRAM_ERR_CONFIG, "VRAM_TRACE");
    assert_fails(vram_set_debug(16), VRAM_ERR_CONFIG, "VRAM_DEBUG_NAN");
    assert_fails(vram_set_option("VRAM_LIMT", "1G"), VRAM_ERR_CONFIG, "VRAM_LIMT");
    assert_fails(vram_set_partitions(0, (size_t[]){MIB}, (const char *[]){"a=1G,b"}, 1), VRAM_ERR_CONFIG,
                 "cannot name");
    assert_fails(vram_set_partitions(0, NULL, NULL, 1), VRAM_ERR_INVALID_ARGUMENT, "NULL");
    assert_fails(vram_set_visible_gpus((int[]){0}, -1), VRAM_ERR_CONFIG, "out of range");
    ck_assert_int_eq(vram_set_limit(-7, MIB), VRAM_ERR_CONFIG);
    ck_assert_int_eq(vram_set_simulate(-1, MIB), VRAM_ERR_CONFIG);
    block_of(GIB);
}
END_TEST

static void assert_bad_settings(const char *setting, const char *part, const char *undo)
{
    void *block = NULL;
    given_settings(setting);
    assert_fails(vram_malloc(&block, 1), VRAM_ERR_CONFIG, part);
    assert_fails(vram_malloc(&block, 0), VRAM_ERR_CONFIG, part);
    const char *said = captured_stderr();
    assert_contains(said, part);
    ck_assert_uint_eq(count_of(said, "\n"), 1);
    given_settings(undo);
}

START_TEST(bad_settings_fail_every_allocation_and_are_printed_once)
{
    given_settings("VRAM_SIMULATE=8G");
    capture_stderr();
    assert_bad_settings("VRAM_LIMIT=4096", "VRAM_LIMIT=\"4096\" has no unit", "VRAM_LIMIT=");
    assert_bad_settings("VRAM_VISIBLE_GPUS=1", "from 0 to 0", "VRAM_VISIBLE_GPUS=");
    assert_bad_settings("VRAM_PARTITIONS=1G;1G", "visible GPUs are 0 to 0", "VRAM_PARTITIONS=");
    assert_bad_settings("VRAM_PARTITIONS=6G,3G", "but the GPU is 8 GiB", "VRAM_PARTITIONS=3G,3G");
    assert_bad_settings("VRAM_FRACTION=0.5", "but its limit is 4 GiB", "VRAM_FRACTION=");
    given_settings("VRAM_PARTITIONS=");
    given_settings("VRAM_GROWTH=off");
    assert_bad_settings("VRAM_LIMIT=9G", "has only 8 GiB", "VRAM_LIMIT=8G");
    block_of(8 * GIB);
}
END_TEST

static void count_line(const char *line, void *lines)
{
    (void)line;
    ++*(int *)lines;
}

START_TEST(a_setter_does_not_read_the_environment_again)
{
    static int lines;
    given_settings("VRAM_SIMULATE=on", "VRAM_TRACE=1");
    assert_ok(vram_set_log_callback(count_line, &lines));
    block_of(1);
    given_settings("VRAM_TRACE=0", "VRAM_LIMIT=for a child");
    assert_ok(vram_set_soft_placement(true));
    assert_ok(vram_set_trace_level(0));
    int before = lines;
    block_of(1);
    ck_assert_int_gt(lines, before);
}
END_TEST

int main(void)
{
    return RUN_TESTS("setters", each_gpu_can_have_settings_of_its_own, the_environment_wins,
                     the_first_handle_fixes_the_layout_until_shutdown, the_other_setters_take_effect,
                     a_bad_argument_changes_nothing, bad_settings_fail_every_allocation_and_are_printed_once,
                     a_setter_does_not_read_the_environment_again);
}
