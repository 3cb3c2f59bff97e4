/* Each cause of running out, as stderr and `vram report` name it. GPUs here lose 256 MiB to the context. */
#include "fixture.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Without its white space. */
static const char *read_json_report(void)
{
    static char json[1 << 16];
    size_t length = 0;
    FILE *pipe = popen("\"$VRAM_TEST_TOOL\" report --json log", "r");
    for (int c; pipe && (c = fgetc(pipe)) != EOF && length + 1 < sizeof json;)
        if (!isspace(c))
            json[length++] = (char)c;
    ck_assert(pipe && pclose(pipe) == 0);
    return json;
}

static void set_up_gpu(const char *card)
{
    given_settings(card, "VRAM_TRACE=1", "VRAM_TRACE_FILE=log");
    capture_stderr();
}

/* Returns the explanation. */
static const char *assert_out_of_memory(size_t bytes, const char *cause, const char *suggestion)
{
    char *block, expected[64];
    assert_fails(vram_malloc(&block, bytes), VRAM_ERR_OUT_OF_MEMORY, cause);
    ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
    const char *explanation = captured_stderr();
    snprintf(expected, sizeof expected, "Cause: %s", cause);
    assert_contains(explanation, expected);
    assert_contains(strstr(explanation, expected), suggestion);
    assert_contains(explanation, __FILE__);

    const char *report = read_json_report();
    snprintf(expected, sizeof expected, "\"cause\":\"%s\"", cause);
    assert_contains(report, expected);
    assert_contains(report, "\"inferred\":false");
    snprintf(expected, sizeof expected, "\"bytes\":%zu", bytes);
    assert_contains(report, expected);
    return explanation;
}

/* Fills the pool with 64 MiB blocks and frees every other one. */
static void fragment_pool(int count, size_t bytes)
{
    char *blocks[1024];
    for (int i = 0; i < count; i++)
        blocks[i] = malloc_block(bytes);
    for (int i = 0; i < count; i += 2)
        assert_ok(vram_free(blocks[i]));
}

START_TEST(limit_is_named_as_the_cause)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("VRAM_LIMIT=1G", "MOCK_OTHER_PROCESSES=0:4242:6G:trainer");
    malloc_block(GIB - MIB);
    assert_out_of_memory(GIB, "limit", "VRAM_LIMIT");
}
END_TEST

START_TEST(a_partition_is_a_limit)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("VRAM_PARTITIONS=flow=1G,chem=2G");
    assert_contains(assert_out_of_memory(GIB + 1, "limit", "VRAM_PARTITIONS"), "flow");
}
END_TEST

START_TEST(free_blocks_under_a_limit_are_fragmentation)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("VRAM_LIMIT=1G", "VRAM_GROWTH=off");
    fragment_pool(16, 64 * MIB);
    assert_contains(assert_out_of_memory(128 * MIB, "fragmentation", "vram fit"), "largest free block 64");
}
END_TEST

START_TEST(free_blocks_on_a_full_gpu_are_fragmentation)
{
    set_up_gpu("MOCK_GPUS=1280M");
    fragment_pool(1000, MIB);
    assert_out_of_memory(128 * MIB, "fragmentation", "vram fit");
}
END_TEST

START_TEST(other_process_is_the_outside_cause_and_nvml_names_it)
{
    set_up_gpu("MOCK_GPUS=2x8G");
    given_settings("CUDA_VISIBLE_DEVICES=1", "MOCK_NVML=1",
                   "MOCK_OTHER_PROCESSES=0:1111:7G:elsewhere,1:4242:5G:trainer,1:4343:?:viewer");
    const char *explanation = assert_out_of_memory(4 * GIB, "outside", "vram devices");
    assert_contains(explanation, "pid 4242 (trainer)");
    assert_contains(explanation, "pid 4343 (viewer)");
    ck_assert_uint_eq(count_of(explanation, " in pid "), 2);
}
END_TEST

START_TEST(of_many_other_processes_the_biggest_are_named)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("MOCK_NVML=1");
    for (unsigned pid = 1; pid <= 60; pid++)
        mock_set_other_process(0, pid, pid == 41 ? 5 * GIB : MIB, "rank");
    assert_contains(assert_out_of_memory(4 * GIB, "outside", "vram devices"), "pid 41 (rank)");
}
END_TEST

START_TEST(without_nvml_no_process_is_named)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("MOCK_OTHER_PROCESSES=0:4242:5G:trainer");
    ck_assert_ptr_null(strstr(assert_out_of_memory(4 * GIB, "outside", "vram devices"), "trainer"));
}
END_TEST

START_TEST(the_programs_own_cuda_malloc_is_outside)
{
    set_up_gpu("MOCK_GPUS=8G");
    malloc_block(MIB);
    assert_cuda(cudaMalloc(&(void *){NULL}, 5 * GIB));
    assert_out_of_memory(4 * GIB, "outside", "vram devices");
}
END_TEST

START_TEST(a_reservation_that_the_other_processes_block_is_tried_again)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("VRAM_PARTITIONS=2G,2G", "MOCK_OTHER_PROCESSES=0:4242:5G:trainer");
    assert_out_of_memory(MIB, "outside", "VRAM_GROWTH=on");
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
    mock_set_other_process(0, 4242, 0, "");
    malloc_block(MIB);
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 4 * GIB);
}
END_TEST

START_TEST(a_context_alone_does_not_make_it_outside)
{
    set_up_gpu("MOCK_GPUS=8G");
    malloc_block(7 * GIB);
    assert_out_of_memory(900 * MIB, "device", "bigger GPU");
}
END_TEST

START_TEST(a_request_that_would_not_fit_an_empty_gpu_is_the_devices)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("MOCK_OTHER_PROCESSES=0:4242:5G:trainer");
    assert_out_of_memory(9 * GIB, "device", "bigger GPU");
}
END_TEST

START_TEST(another_partition_of_ours_is_not_outside)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("VRAM_PARTITIONS=4G,4G", "VRAM_GROWTH=on");
    malloc_block(4 * GIB);
    assert_ok(vram_device_push(device_named("gpu:1")));
    assert_out_of_memory(4 * GIB, "device", "bigger GPU");
}
END_TEST

START_TEST(gpu_too_full_for_a_context_is_out_of_memory)
{
    given_settings("MOCK_GPUS=2x8G", "MOCK_OTHER_PROCESSES=0:4242:8100M:trainer");
    char *block;
    capture_stderr();
    assert_fails(vram_malloc(&block, MIB), VRAM_ERR_OUT_OF_MEMORY, "outside");
    mock_set_other_process(0, 4242, 0, "");
    malloc_block(MIB);
}
END_TEST

START_TEST(the_exact_size_is_tried_before_a_failure)
{
    given_settings("MOCK_GPUS=8G");
    malloc_block(7 * GIB);
    mock_set_other_process(0, 4242, 768 * MIB - 4 * MIB - 2 * KIB, "trainer");
    malloc_block(4 * MIB);
    malloc_block(2 * KIB);
    ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
}
END_TEST

START_TEST(a_partition_that_grows_takes_what_its_sibling_has_cached)
{
    given_settings("MOCK_GPUS=8G", "VRAM_PARTITIONS=4G,4G", "VRAM_GROWTH=on");
    assert_ok(vram_free(malloc_block(4 * GIB)));
    assert_ok(vram_device_push(device_named("gpu:1")));
    malloc_block(4 * GIB);
}
END_TEST

START_TEST(partition_releases_its_own_regions_before_its_siblings)
{
    given_settings("MOCK_GPUS=16G", "VRAM_PARTITIONS=4G,4G", "VRAM_GROWTH=on", "VRAM_MAX_IDLE=100%");
    assert_ok(vram_free(malloc_block(4 * GIB)));
    assert_ok(vram_device_push(device_named("gpu:1")));
    assert_ok(vram_free(malloc_block(GIB)));
    assert_ok(vram_allocate(&(void *){0}, &(vram_request){.bytes = 4 * GIB, .flags = VRAM_NO_WAIT}));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 8 * GIB);
}
END_TEST

static bool end_other_process(vram_device *device, size_t bytes, void *calls)
{
    (void)device, (void)bytes;
    mock_set_other_process(0, 4242, 0, "");
    return ++*(int *)calls == 1;
}

START_TEST(callback_may_free_memory_outside_the_pool)
{
    given_settings("MOCK_GPUS=8G", "MOCK_OTHER_PROCESSES=0:4242:5G:trainer");
    int calls = 0;
    capture_stderr();
    assert_ok(vram_set_oom_callback(end_other_process, &calls));
    malloc_block(4 * GIB);
    ck_assert_int_eq(calls, 1);
    ck_assert_str_eq(captured_stderr(), "");
}
END_TEST

START_TEST(the_logged_free_memory_follows_the_other_processes)
{
    set_up_gpu("MOCK_GPUS=8G");
    given_settings("MOCK_OTHER_PROCESSES=0:4242:1G:trainer");
    malloc_block(GIB);
    mock_set_other_process(0, 4242, 3 * GIB, "trainer");
    ck_assert_uint_eq(get_current_stats().free_bytes, 3840 * MIB);
    assert_out_of_memory(4 * GIB, "outside", "vram devices");
    const char *log = file_text("log");
    assert_contains(log, "Cols = 1073741824) buffer on DeviceId = 0; GPU Memory Free = 6912 MB of 8192 MB");
    assert_contains(log, "; GPU Memory Free = 5888 MB of 8192 MB; Rows = 1; Cols = 1073741824");
    assert_contains(log, "Failed DeviceId = 0; GPU Memory Free = 3840 MB of 8192 MB");
}
END_TEST

int main(void)
{
    return RUN_TESTS("out of memory", limit_is_named_as_the_cause, a_partition_is_a_limit,
                     free_blocks_under_a_limit_are_fragmentation, free_blocks_on_a_full_gpu_are_fragmentation,
                     other_process_is_the_outside_cause_and_nvml_names_it,
                     of_many_other_processes_the_biggest_are_named, without_nvml_no_process_is_named,
                     the_programs_own_cuda_malloc_is_outside,
                     a_reservation_that_the_other_processes_block_is_tried_again,
                     a_context_alone_does_not_make_it_outside, a_request_that_would_not_fit_an_empty_gpu_is_the_devices,
                     another_partition_of_ours_is_not_outside, gpu_too_full_for_a_context_is_out_of_memory,
                     the_exact_size_is_tried_before_a_failure, a_partition_that_grows_takes_what_its_sibling_has_cached,
                     partition_releases_its_own_regions_before_its_siblings, callback_may_free_memory_outside_the_pool,
                     the_logged_free_memory_follows_the_other_processes);
}
