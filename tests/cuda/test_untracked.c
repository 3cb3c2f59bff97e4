/* The log samples what the GPU holds outside the pool. */
#include "fixture.h"

#include <unistd.h>

static const char *log_leaking_steps(void)
{
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log", "MOCK_OTHER_PROCESSES=0:4242:1G:other");
    void *leaked;
    for (int step = 0; step < 4; step++) {
        assert_ok(vram_free(malloc_block(MIB)));
        if (step < 3)
            assert_cuda(cudaMalloc(&leaked, 200 * MIB));
        assert_ok(vram_mark("step"));
    }
    return file_text("log");
}

START_TEST(a_librarys_leak_shows_at_each_step_and_only_when_it_changes)
{
    const char *log = log_leaking_steps();
    ck_assert_uint_eq(count_of(log, "libvram outside"), 4);
    assert_contains(log, "libvram outside; DeviceId = 0; Bytes = 1342177280; Time = ");
    assert_contains(log, "libvram outside; DeviceId = 0; Bytes = 1971322880; Time = ");
}
END_TEST

START_TEST(nvml_tells_this_process_from_others)
{
    given_settings("MOCK_NVML=1");
    assert_contains(log_leaking_steps(), "; Bytes = 1971322880; Own = 897581056; Others = 1073741824; Time = ");
}
END_TEST

START_TEST(with_no_marks_a_later_free_takes_a_sample)
{
    given_settings("VRAM_TRACE=1", "VRAM_TRACE_FILE=log");
    void *block = malloc_block(MIB), *leaked;
    assert_cuda(cudaMalloc(&leaked, GIB));
    usleep(300000);
    assert_ok(vram_free(block));
    assert_contains(file_text("log"), "libvram outside; DeviceId = 0; Bytes = 1342177280; ");
}
END_TEST

START_TEST(frequent_marks_are_rate_limited)
{
    log_leaking_steps();
    mock_reset_calls();
    for (int i = 0; i < 20000; i++)
        assert_ok(vram_mark("kernel"));
    ck_assert_uint_le(mock_count_calls("cudaMemGetInfo"), 2000);
}
END_TEST

START_TEST(a_rotated_log_keeps_the_highest_sample_and_the_latest)
{
    given_settings("VRAM_TRACE_MAX=32K");
    log_leaking_steps();
    mock_set_other_process(0, 4242, 0, "other");
    for (int i = 0; i < 1000; i++)
        assert_ok(vram_mark("step"));
    const char *highest = strstr(file_text("log"), "libvram outside; DeviceId = 0; Bytes = 1971322880; ");
    require(highest && strstr(highest, "libvram outside; DeviceId = 0; Bytes = 897581056; "));
}
END_TEST

int main(void)
{
    return RUN_TESTS("outside", a_librarys_leak_shows_at_each_step_and_only_when_it_changes,
                     nvml_tells_this_process_from_others, with_no_marks_a_later_free_takes_a_sample,
                     frequent_marks_are_rate_limited, a_rotated_log_keeps_the_highest_sample_and_the_latest);
}
