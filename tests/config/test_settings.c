/* How defaults, setters and the environment combine, and what a program sees of a bad setting. */
#include "config/options.h"
#include "support/support.h"

#include <stdio.h>
#include <stdlib.h>

static const struct vram_settings *read_settings(void)
{
    static struct vram_settings settings;
    assert_ok(vram_settings_read(&settings));
    return &settings;
}

START_TEST(an_empty_variable_leaves_the_default)
{
    for (size_t i = 0; i < vram_option_count; i++)
        setenv(vram_options[i].variable, "", 1);
    const struct vram_settings *settings = read_settings();
    ck_assert(settings->trace_level == 0 && !*settings->trace_file && settings->trace_max_bytes == 0);
    ck_assert(settings->pool && !settings->soft_placement && !settings->log_placement && !settings->debug &&
              !settings->fail_at);
    ck_assert(settings->visible_count == -1 && settings->simulated_count == 0 && settings->configured_gpu_count == 0);
    const struct vram_gpu_settings *gpu = &settings->gpus[0];
    ck_assert(gpu->growth == VRAM_UNSET && gpu->fraction == 0 && !gpu->limit.given && gpu->partition_count == 0);
}
END_TEST

START_TEST(each_variable_reaches_its_setting)
{
    given_settings("VRAM_TRACE=3", "VRAM_TRACE_FILE=a b.log", "VRAM_TRACE_MAX=1M", "VRAM_GROWTH=off",
                   "VRAM_FRACTION=0.5", "VRAM_LIMIT=0", "VRAM_VISIBLE_GPUS=2, 0", "VRAM_SOFT_PLACEMENT=yes",
                   "VRAM_POOL=off", "VRAM_DEBUG=leaks,NaN", "VRAM_FAIL_AT=7", "VRAM_SIMULATE=2x12G,8G");
    const struct vram_settings *settings = read_settings();
    ck_assert(settings->trace_level == 3 && strcmp(settings->trace_file, "a b.log") == 0 &&
              settings->trace_max_bytes == MIB);
    const struct vram_gpu_settings *gpu = &settings->gpus[VRAM_MAX_GPUS - 1];
    ck_assert(gpu->growth == VRAM_OFF && gpu->fraction == 0.5 && gpu->limit.given && gpu->limit.amount.bytes == 0);
    ck_assert(settings->visible_count == 2 && settings->visible[0].ordinal == 2 && settings->visible[1].ordinal == 0);
    ck_assert(settings->soft_placement && !settings->log_placement && !settings->pool && settings->fail_at == 7);
    ck_assert_uint_eq(settings->debug, VRAM_DEBUG_LEAKS | VRAM_DEBUG_NAN);
    ck_assert(settings->simulated_count == 3 && settings->simulated_bytes[1] == 12 * GIB &&
              settings->simulated_bytes[2] == 8 * GIB);

    given_settings("VRAM_SIMULATE=on", "VRAM_LOG_PLACEMENT=1", "VRAM_VISIBLE_GPUS=none", "VRAM_DEBUG=none");
    settings = read_settings();
    ck_assert(settings->simulated_count == 1 && settings->simulated_bytes[0] == 16 * GIB);
    ck_assert(settings->log_placement && settings->visible_count == 0 && settings->debug == 0);
}
END_TEST

START_TEST(one_list_splits_every_gpu_and_semicolons_give_each_its_own)
{
    given_settings("VRAM_PARTITIONS=flow = 6G, 25%");
    const struct vram_settings *settings = read_settings();
    const struct vram_partition_setting *list = settings->gpus[5].partitions;
    ck_assert(settings->configured_gpu_count == 0 && settings->gpus[5].partition_count == 2);
    ck_assert(strcmp(list[0].name, "flow") == 0 && list[0].size.bytes == 6 * GIB);
    ck_assert(!*list[1].name && list[1].size.share == 0.25);

    given_settings("VRAM_PARTITIONS=a=1G,b=2G;;a=3G;");
    settings = read_settings();
    ck_assert_int_eq(settings->configured_gpu_count, 3);
    static const int counts[] = {2, 0, 1, 0, 0};
    for (size_t i = 0; i < VRAM_COUNT(counts); i++)
        ck_assert_int_eq(settings->gpus[i].partition_count, counts[i]);
    ck_assert(settings->gpus[0].partitions[0].size.bytes == GIB &&
              settings->gpus[2].partitions[0].size.bytes == 3 * GIB);
}
END_TEST

START_TEST(the_environment_wins_over_one_gpus_setter_which_wins_over_all_gpus)
{
    assert_ok(vram_set_limit(VRAM_ALL_GPUS, GIB));
    assert_ok(vram_set_limit(1, 2 * GIB));
    assert_ok(vram_set_partitions(VRAM_ALL_GPUS, (size_t[]){MIB, 2 * MIB}, (const char *[]){"a", NULL}, 2));
    assert_ok(vram_set_partitions(1, NULL, NULL, 0));
    const struct vram_settings *settings = read_settings();
    ck_assert(settings->gpus[0].limit.amount.bytes == GIB && settings->gpus[1].limit.amount.bytes == 2 * GIB &&
              settings->configured_gpu_count == 2);
    ck_assert(settings->gpus[0].partition_count == 2 && settings->gpus[1].partition_count == 0);

    given_settings("VRAM_LIMIT=3G");
    ck_assert_uint_eq(read_settings()->gpus[1].limit.amount.bytes, 3 * GIB);
    given_settings("VRAM_LIMIT=");
    assert_ok(vram_set_option("VRAM_LIMIT", NULL));
    ck_assert(!read_settings()->gpus[1].limit.given);
}
END_TEST

START_TEST(a_rejected_setter_changes_nothing)
{
    assert_ok(vram_set_option("VRAM_LIMIT", "1G"));
    assert_fails(vram_set_option("VRAM_LIMIT", "2"), VRAM_ERR_CONFIG, "no unit");
    assert_fails(vram_set_option("VRAM_LIMT", "2G"), VRAM_ERR_CONFIG, "Did you mean VRAM_LIMIT?");
    assert_fails(vram_set_option("PATH", "2G"), VRAM_ERR_CONFIG, "no setting \"PATH\"");
    assert_fails(vram_settings_set("VRAM_LIMIT", VRAM_MAX_GPUS, "2G"), VRAM_ERR_CONFIG, "GPU 64");
    assert_fails(vram_settings_set("VRAM_POOL", 0, "off"), VRAM_ERR_CONFIG, "one GPU");
    assert_fails(vram_settings_set("VRAM_PARTITIONS", 0, "1G;1G"), VRAM_ERR_CONFIG, "several GPUs");
    ck_assert_uint_eq(read_settings()->gpus[0].limit.amount.bytes, GIB);
}
END_TEST

START_TEST(a_bad_value_is_named_with_its_parse_error_and_the_accepted_forms)
{
    static const char *const cases[][3] = {
        {"VRAM_TRACE", "4", "not a trace level"},
        {"VRAM_TRACE_MAX", "1K", "too small"},
        {"VRAM_TRACE_MAX", "10%", "share"},
        {"VRAM_GROWTH", "maybe", "neither on nor off"},
        {"VRAM_FRACTION", "1.5", "whole GPU"},
        {"VRAM_LIMIT", "half", "not a number"},
        {"VRAM_LIMIT", "\"4G", "not a number"},
        {"VRAM_MAX_IDLE", "none", "not a number"},
        {"VRAM_PARTITIONS", "3072,3072", "\"3072\", that has no unit"},
        {"VRAM_PARTITIONS", "1G,,1G", "empty entry"},
        {"VRAM_PARTITIONS", "1G;,1G", "empty entry"},
        {"VRAM_PARTITIONS", "a=1G,A=1G", "\"A=1G\", that repeats a name"},
        {"VRAM_PARTITIONS", "gpu1=1G", "like a device's"},
        {"VRAM_PARTITIONS", "gpu:1=1G", "needs a name"},
        {"VRAM_PARTITIONS", "=1G", "needs a name"},
        {"VRAM_PARTITIONS", "a_name_of_thirty_two_characters_=1G", "more than 31"},
        {"VRAM_PARTITIONS", "a=0", "smaller than one block"},
        {"VRAM_VISIBLE_GPUS", "1,0,1", "repeat"},
        {"VRAM_VISIBLE_GPUS", "0,-1", "not a CUDA ordinal"},
        {"VRAM_VISIBLE_GPUS", "3-1", "not a CUDA ordinal"},
        {"VRAM_VISIBLE_GPUS", "0-2,1", "repeat"},
        {"VRAM_DEBUG", "nan,gaurd", "\"gaurd\", that is not a debug mode"},
        {"VRAM_FAIL_AT", "1.5", "whole number"},
        {"VRAM_SIMULATE", "12", "no unit"},
        {"VRAM_SIMULATE", "0x12G", "number of GPUs"},
        {"VRAM_SIMULATE", "0G", "no memory"},
        {"VRAM_SIMULATE", "64x1G,1G", "more than 64"},
    };
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        char named[128];
        snprintf(named, sizeof named, "%s=\"%s\" ", cases[i][0], cases[i][1]);
        assert_fails(vram_set_option(cases[i][0], cases[i][1]), VRAM_ERR_CONFIG, named);
        assert_contains(vram_last_error(), cases[i][2]);
        assert_contains(vram_last_error(), ". Use ");
    }
}
END_TEST

static const char *repeat_text(const char *piece, size_t times)
{
    static char text[2 * PATH_MAX];
    char *at = text;
    while (times--)
        at = stpcpy(at, piece);
    stpcpy(at, "1M");
    return text;
}

START_TEST(a_value_that_would_overflow_its_setting_is_rejected)
{
    assert_ok(vram_set_option("VRAM_PARTITIONS", repeat_text("1M,", VRAM_MAX_PARTITIONS - 1)));
    assert_fails(vram_set_option("VRAM_PARTITIONS", repeat_text("1M,", VRAM_MAX_PARTITIONS)), VRAM_ERR_CONFIG,
                 "64 part");
    assert_ok(vram_set_option("VRAM_PARTITIONS", repeat_text(";", VRAM_MAX_GPUS - 1)));
    assert_fails(vram_set_option("VRAM_PARTITIONS", repeat_text(";", VRAM_MAX_GPUS)), VRAM_ERR_CONFIG, "64 GPUs");
    assert_fails(vram_set_option("VRAM_PARTITIONS", repeat_text("0", 200)), VRAM_ERR_CONFIG, "too long");
    assert_fails(vram_set_option("VRAM_TRACE_FILE", repeat_text("a", PATH_MAX)), VRAM_ERR_CONFIG, "too long");
}
END_TEST

START_TEST(a_bad_variable_fails_every_allocation_and_is_printed_once)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_LIMIT=40\n96");
    capture_stderr();
    for (int i = 0; i < 3; i++) {
        void *block = &block;
        assert_fails(vram_malloc(&block, 1), VRAM_ERR_CONFIG, "VRAM_LIMIT=\"40\\x0A96\"");
        ck_assert_ptr_null(block);
    }
    const char *printed = captured_stderr();
    assert_contains(printed, "vram: VRAM_LIMIT=");
    ck_assert_uint_eq(count_of(printed, "\n"), 1);
}
END_TEST

/* The bytes of the settings that a variable gives, for comparison with another spelling. */
static void *read_settings_with(const char *variable, const char *value)
{
    setenv(variable, value, 1);
    struct vram_settings *copy = malloc(sizeof *copy);
    ck_assert_ptr_nonnull(copy);
    memcpy(copy, read_settings(), sizeof *copy);
    copy->from_environment = 0;
    unsetenv(variable);
    return copy;
}

START_TEST(common_spellings_give_the_same_settings_as_the_documented_one)
{
    static const char *const cases[][3] = {
        {"VRAM_LIMIT", "4Gi", "4G"},
        {"VRAM_LIMIT", "\"4G\"", "4G"},
        {"VRAM_LIMIT", "'4G'\r", "4G"},
        {"VRAM_LIMIT", "4G\r\n", "4G"},
        {"VRAM_LIMIT", "none", ""},
        {"VRAM_LIMIT", "Unlimited", ""},
        {"VRAM_LIMIT", "-1", ""},
        {"VRAM_LIMIT", "\"\"", ""},
        {"VRAM_LIMIT", "\r", ""},
        {"VRAM_FRACTION", "none", ""},
        {"VRAM_FRACTION", "\"50 %\"", "0.5"},
        {"VRAM_JOB_LIMIT", "off", ""},
        {"VRAM_PINNED_LIMIT", "none", ""},
        {"VRAM_MAX_IDLE", "auto", ""},
        {"VRAM_MAX_IDLE", "unlimited", "100%"},
        {"VRAM_TRACE_MAX", "none", ""},
        {"VRAM_FAIL_AT", "none", ""},
        {"VRAM_TRACE", "2\r", "2"},
        {"VRAM_TRACE", "none", "0"},
        {"VRAM_TRACE_FILE", "\"a b.log\"\r", "a b.log"},
        {"VRAM_GROWTH", "'False'", "off"},
        {"VRAM_DEBUG", "leak, zeros,", "zero,leaks"},
        {"VRAM_SIMULATE", "2*12Gi", "12G,12G"},
        {"VRAM_PARTITIONS", "[\"1G\", \"2G\"]", "1G,2G"},
        {"VRAM_PARTITIONS", "1G;2G\r", "1G;2G"},
        {"VRAM_VISIBLE_GPUS", "all", ""},
        {"VRAM_VISIBLE_GPUS", "-1", "none"},
        {"VRAM_VISIBLE_GPUS", "[2, 0]", "2,0"},
        {"VRAM_VISIBLE_GPUS", "1-3,0,", "1,2,3,0"},
        {"VRAM_VISIBLE_GPUS", "cuda:1", "1"},
    };
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        void *actual = read_settings_with(cases[i][0], cases[i][1]);
        void *expected = read_settings_with(cases[i][0], cases[i][2]);
        ck_assert_msg(memcmp(actual, expected, sizeof(struct vram_settings)) == 0, "%s=%s", cases[i][0], cases[i][1]);
        free(actual);
        free(expected);
        assert_ok(vram_set_option(cases[i][0], cases[i][1]));
        assert_ok(vram_set_option(cases[i][0], NULL));
    }
}
END_TEST

START_TEST(a_trace_file_alone_turns_tracing_on)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_TRACE_FILE=alone.log");
    void *block;
    assert_ok(vram_malloc(&block, 1));
    assert_ok(vram_free(block));
    assert_ok(vram_shutdown());
    assert_contains(file_text("alone.log"), "Allocated ");
    given_settings("VRAM_TRACE=0");
    ck_assert_int_eq(read_settings()->trace_level, 0);
}
END_TEST

START_TEST(an_overridden_setter_warns_once)
{
    given_settings("VRAM_LIMIT=1G", "VRAM_GROWTH=on");
    capture_stderr();
    assert_ok(vram_set_growth(VRAM_ALL_GPUS, true));
    assert_ok(vram_set_option("VRAM_LIMIT", "2G"));
    assert_ok(vram_set_limit(0, GIB / 2));
    ck_assert_str_eq(captured_stderr(),
                     "vram: VRAM_LIMIT=\"1G\" in the environment overrides the program's value, \"2G\".\n");
}
END_TEST

START_TEST(a_setting_that_has_no_effect_gets_one_line)
{
    static const char *const cases[][3] = {
        {"VRAM_POOL=off", "VRAM_VIRTUAL=on", "VRAM_VIRTUAL has no effect with VRAM_POOL=off"},
        {"VRAM_POOL=off", "VRAM_GROWTH=off", "VRAM_GROWTH has no effect with VRAM_POOL=off"},
        {"VRAM_PARTITIONS=1G", "VRAM_MAX_IDLE=0", "VRAM_MAX_IDLE has no effect on a fixed reservation"},
        {"VRAM_TRACE=0", "VRAM_TRACE_MAX=1M", "VRAM_TRACE_MAX has no effect on stderr"},
        {"VRAM_TRACE=0", "VRAM_JOB=train", "VRAM_JOB has no effect without VRAM_JOB_LIMIT"},
    };
    capture_stderr();
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        for (size_t j = 0; j < vram_option_count; j++)
            unsetenv(vram_options[j].variable);
        given_settings("VRAM_SIMULATE=on", cases[i][0], cases[i][1]);
        for (int start_count = 0, device_count; start_count < 2; start_count++) {
            assert_ok(vram_device_count(&device_count));
            assert_ok(vram_shutdown());
        }
        const char *printed = captured_stderr();
        assert_contains(printed, cases[i][2]);
        ck_assert_uint_eq(count_of(printed, "\n"), 1);
    }
}
END_TEST

START_TEST(an_unknown_variable_with_a_value_like_a_setting_warns)
{
    given_settings("VRAM_SIMULATE=on", "VRAM_CAP=4G", "VRAM_QUOTA=0.5", "LIBVRAM_LIMIT=1G", "VRAM_LOGFILE=a.log",
                   "VRAM_VERBOSE=1");
    capture_stderr();
    int device_count;
    assert_ok(vram_device_count(&device_count));
    const char *printed = captured_stderr();
    assert_contains(printed, "VRAM_CAP is not a setting, and has no effect. Did you mean VRAM_LIMIT?");
    assert_contains(printed, "VRAM_QUOTA is not a setting, and has no effect. Did you mean VRAM_FRACTION?");
    assert_contains(printed, "LIBVRAM_LIMIT is not a setting, and has no effect. Did you mean VRAM_LIMIT?");
    assert_contains(printed, "VRAM_LOGFILE is not a setting, and has no effect. Did you mean VRAM_TRACE_FILE?");
    assert_contains(printed, "VRAM_VERBOSE is not a setting, and has no effect.");
}
END_TEST

START_TEST(misspelled_variable_warns_and_unrelated_variable_does_not)
{
    static const char *const cases[][2] = {
        {"VRAM_LIMT", "VRAM_LIMIT"},           {"vram_trace", "VRAM_TRACE"},
        {"VRAM_TRACEFILE", "VRAM_TRACE_FILE"}, {"VRAM_SIM", "VRAM_SIMULATE"},
        {"VRAM_MEMORY_LIMIT", "VRAM_LIMIT"},   {"VRAM_VISIBLE_DEVICES", "VRAM_VISIBLE_GPUS"},
    };
    for (size_t i = 0; i < VRAM_COUNT(cases); i++)
        setenv(cases[i][0], "1", 1);
    given_settings("VRAM_SIMULATE=on", "VRAM_ROOT=/opt", "VRAM_TEST_LIMIT=1", "VRAM_GROWHT=", "TRACE=1",
                   "VRAM_LAUNCH=1234567890123456");
    capture_stderr();
    void *block;
    assert_ok(vram_malloc(&block, 1));
    const char *printed = captured_stderr();
    for (size_t i = 0; i < VRAM_COUNT(cases); i++) {
        char warning[128];
        snprintf(warning, sizeof warning, "%s is not a setting, and has no effect. Did you mean %s?", cases[i][0],
                 cases[i][1]);
        assert_contains(printed, warning);
    }
    ck_assert_uint_eq(count_of(printed, "\n"), VRAM_COUNT(cases));
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "settings", common_spellings_give_the_same_settings_as_the_documented_one, a_trace_file_alone_turns_tracing_on,
        an_overridden_setter_warns_once, a_setting_that_has_no_effect_gets_one_line,
        an_unknown_variable_with_a_value_like_a_setting_warns, an_empty_variable_leaves_the_default,
        each_variable_reaches_its_setting, one_list_splits_every_gpu_and_semicolons_give_each_its_own,
        the_environment_wins_over_one_gpus_setter_which_wins_over_all_gpus, a_rejected_setter_changes_nothing,
        a_bad_value_is_named_with_its_parse_error_and_the_accepted_forms,
        a_value_that_would_overflow_its_setting_is_rejected, a_bad_variable_fails_every_allocation_and_is_printed_once,
        misspelled_variable_warns_and_unrelated_variable_does_not);
}
