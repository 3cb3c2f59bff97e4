/* Running out of memory, and leaking it, explain themselves. */
#include "diagnosis/report.h"
#include "traced.h"

#include <unistd.h>

/* Returns what was said on stderr, once the log and the last error have named the same cause. */
static const char *get_explanation(size_t bytes, const char *cause)
{
    void *block;
    assert_fails(vram_malloc_at(&block, bytes, "asker.c", 9), VRAM_ERR_OUT_OF_MEMORY, format_text("cause: %s", cause));
    assert_contains(get_last_line(file_text(LOG)), format_text("; Bytes = %zu; Cause = %s; Used = ", bytes, cause));
    assert_contains(get_last_line(file_text(LOG)), "; Site = asker.c:9");
    const char *printed = captured_stderr();
    assert_contains(printed, format_text("Cause: %s: ", cause));
    return printed;
}

START_TEST(a_full_gpu_is_explained_with_tracing_off)
{
    given_log_at_level(0);
    given_settings("RANK=3");
    void *block;
    for (int line = 1; line <= 7; line++)
        assert_ok(vram_malloc_at(&block, 2 * MIB * (size_t)line, "small.c", line));
    assert_ok(vram_tag_push("history"));
    for (int step = 0; step < 30; step++)
        assert_ok(vram_malloc_at(&block, 64 * MIB, "step.c", 12));
    assert_ok(vram_tag_pop());
    ck_assert_int_eq(vram_malloc_matrix_at(&block, 3377, 8066, VRAM_FLOAT, "asker.c", 9), VRAM_ERR_OUT_OF_MEMORY);

    const char *printed = captured_stderr();
    assert_contains(printed, format_text("vram: gpu:0 is out of memory (rank 3, pid %d on host ", getpid()));
    assert_contains(printed, "Request: 104 MiB (108955528 bytes, 3377 x 8066 float) from asker.c:9\n");
    assert_contains(find_line(printed, "Pool: live 1.93 GiB, reserved "), ", limit none, GPU 2 GiB");
    assert_contains(printed, "Biggest owners:\nvram:     1.88 GiB in 30 blocks from step.c:12, tag \"history\"\n"
                             "vram:       14 MiB in 1 block from small.c:7\n");
    assert_contains(printed, "12 MiB in 3 other blocks\nvram:   Cause: device: ");
    assert_contains(find_line(printed, "Remedy: "), "a bigger GPU");
    ck_assert_uint_eq(count_of(printed, "\n"), count_of(printed, "vram: "));
}
END_TEST

START_TEST(a_limit_is_cause_limit)
{
    given_log_at_level(1);
    given_settings("VRAM_LIMIT=64M");
    allocate_block(MIB);
    const char *printed = get_explanation(64 * MIB, "limit");
    assert_contains(printed, "with 1 MiB in use, the request would exceed the limit of 64 MiB");
    assert_contains(printed, "Remedy: Use 1 MiB less, or set VRAM_LIMIT=65M.");
}
END_TEST

START_TEST(a_full_partition_is_named)
{
    given_log_at_level(1);
    given_settings("VRAM_PARTITIONS=flow=64M,chem=1G");
    const char *printed = get_explanation(65 * MIB, "limit");
    assert_contains(printed, "gpu:0 (partition flow) is out of memory");
    assert_contains(find_line(printed, "Remedy: "), "VRAM_PARTITIONS");
}
END_TEST

START_TEST(free_blocks_that_are_too_small_are_cause_fragmentation)
{
    given_log_at_level(2);
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    void *quarters[4];
    for (int i = 0; i < 4; i++)
        quarters[i] = allocate_block(16 * MIB);
    assert_ok(vram_free(quarters[0]));
    assert_ok(vram_free(quarters[2]));
    assert_contains(get_explanation(20 * MIB, "fragmentation"), "32 MiB is free, but the largest free block is 16 MiB");
    assert_contains(
        get_last_line(file_text(LOG)),
        "Used = 33554432; Reserved = 67108864; LargestHole = 16777216; Outside = 0; Remappable = 33554432; Time = ");
}
END_TEST

START_TEST(an_injected_failure_names_its_setting)
{
    given_log_at_level(1);
    given_settings("VRAM_FAIL_AT=2");
    allocate_block(1);
    assert_contains(get_explanation(1, "injected"), "Unset VRAM_FAIL_AT");
}
END_TEST

/* A simulated GPU has no other processes, so this goes beneath the pool. */
START_TEST(untracked_memory_is_explained_with_the_other_processes)
{
    capture_stderr();
    struct vram_device_label device = {.name = "gpu:0", .partition = "", .gpu_bytes = 8 * GIB, .limit_bytes = 4 * GIB};
    struct vram_oom_info oom_info = {
        .cause = VRAM_CAUSE_OUTSIDE, .needed_bytes = 4 * GIB, .device = &device, .untracked_bytes = 5 * GIB};
    struct vram_gpu_process others[] = {{.pid = 41, .bytes = 5 * GIB, .name = "train\x1b"},
                                        {.pid = 42, .bytes = VRAM_UNKNOWN_BYTES}};
    vram_print_oom_report(
        &(struct vram_oom_report){.info = &oom_info,
                                  .request = &(struct vram_allocation){.bytes = 1, .rows = 1, .cols = 1},
                                  .owners = &(struct vram_owners){0},
                                  .other_processes = others,
                                  .other_process_count = 2});
    const char *printed = captured_stderr();
    assert_contains(printed, "5 GiB in pid 41 (train\\x1B)\nvram:            ? in pid 42\n");
    assert_contains(printed, "Cause: outside: its fixed reservation of 4 GiB failed, because 5 GiB of the GPU's 8 "
                             "GiB is held outside the pool.");
    assert_contains(printed, "VRAM_GROWTH=on");
}
END_TEST

START_TEST(the_first_few_failures_are_explained_and_all_are_logged)
{
    given_log_at_level(1);
    void *block;
    vram_request quiet = {.bytes = 3 * GIB, .flags = VRAM_QUIET};
    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(vram_allocate(&block, &quiet), VRAM_ERR_OUT_OF_MEMORY);
    ck_assert_str_eq(captured_stderr(), "");
    for (int i = 0; i < 100; i++)
        ck_assert_int_eq(vram_malloc(&block, 3 * GIB), VRAM_ERR_OUT_OF_MEMORY);
    const char *printed = captured_stderr();
    ck_assert(count_of(printed, "Cause: ") >= 5 && count_of(printed, "Cause: ") < 10);
    assert_contains(printed, "at most one failure is reported every");
    ck_assert(count_of(file_text(LOG), "\nFailed ") == 110 && count_of(file_text(LOG), "; Quiet = 1") == 10);
}
END_TEST

START_TEST(a_tag_in_an_explanation_cannot_pass_for_a_log_line)
{
    given_log_at_level(1);
    assert_ok(vram_tag_push("\nAllocated DeviceData = 1"));
    allocate_block(1);
    ck_assert_uint_eq(count_of(get_explanation(3 * GIB, "device"), "\"\\x0AAllocated DeviceData \\x3D 1\""), 2);
    assert_ok(vram_tag_pop());
}
END_TEST

static void leak(void)
{
    void *block;
    for (int i = 0; i < 3; i++)
        assert_ok(vram_malloc_at(&block, KIB, "leaky.c", 5));
    allocate_and_free(1);
}

static void leak_nothing(void)
{
    allocate_and_free(1);
}

START_TEST(leaks_are_listed_at_exit_by_owner)
{
    given_log_at_level(0);
    given_settings("VRAM_DEBUG=leaks");
    run_in_child(leak_nothing);
    ck_assert_str_eq(captured_stderr(), "");
    run_in_child(leak);
    const char *printed = captured_stderr();
    assert_contains(printed, "vram: leaks on gpu:0: 3 KiB (3072 bytes) in 3 blocks still live at exit");
    assert_contains(get_last_line(printed), "3 KiB in 3 blocks from leaky.c:5");
}
END_TEST

int main(void)
{
    return RUN_TESTS("explain", a_full_gpu_is_explained_with_tracing_off, a_limit_is_cause_limit,
                     a_full_partition_is_named, free_blocks_that_are_too_small_are_cause_fragmentation,
                     an_injected_failure_names_its_setting, untracked_memory_is_explained_with_the_other_processes,
                     the_first_few_failures_are_explained_and_all_are_logged,
                     a_tag_in_an_explanation_cannot_pass_for_a_log_line, leaks_are_listed_at_exit_by_owner);
}
