/* What the log says, at each level. */
#include "trace/line.h"
#include "traced.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define ADDRESS "%016" PRIXPTR

START_TEST(level_1_lines_begin_as_cntks_do)
{
    given_log_at_level(1);
    allocate_block(1949 * MIB + MIB / 4);
    float *matrix;
    assert_ok(vram_malloc_matrix(&matrix, 650, 8124, VRAM_FLOAT));
    assert_ok(vram_free(matrix));
    assert_ok(vram_mark("unseen"));
    const char *log = file_text(LOG);
    assert_contains(
        log,
        format_text("\nAllocating Matrix<float> (Rows = 650, Cols = 8124) buffer on DeviceId = 0; GPU Memory Free = "
                    "98 MB of 2048 MB\nAllocated DeviceData = " ADDRESS "; DeviceId = 0; GPU Memory Free = 78 MB of "
                    "2048 MB; Rows = 650; Cols = 8124\nFreed buffer<float> DeviceData = " ADDRESS " on DeviceId = "
                    "0; GPU Memory Free = 98 MB of 2048 MB; Rows = 650; Cols = 8124\n",
                    (uintptr_t)matrix, (uintptr_t)matrix));
    ck_assert(!strstr(log, "libvram mark") && !strstr(log, "libvram reserve"));
    ck_assert_str_eq(captured_stderr(), "");
}
END_TEST

START_TEST(bytes_is_added_when_the_shape_does_not_give_the_size)
{
    given_log_at_level(1);
    void *pitched;
    size_t pitch;
    assert_ok(vram_malloc_pitch(&pitched, &pitch, 100, 3));
    assert_ok(vram_free(pitched));
    vram_device *host;
    assert_ok(vram_device_find("cpu:0", &host));
    assert_ok(vram_device_push(host));
    allocate_block(77);
    const char *log = file_text(LOG);
    assert_contains(log, "Matrix<char> (Rows = 3, Cols = 100)");
    assert_contains(log, "Matrix<char> (Rows = 1, Cols = 77) buffer on DeviceId = -1;");
    ck_assert_uint_eq(count_of(log, "; Bytes = 1536\n"), 3);
    ck_assert_uint_eq(count_of(log, "; Bytes = "), 3);
}
END_TEST

START_TEST(numbers_and_addresses_are_written_as_printf_would)
{
    static char line[VRAM_LINES_MAX];
    uint64_t seed = 1;
    uint64_t power_of_ten = 1;
    for (unsigned i = 0; i < 2000; i++) {
        uint64_t address = next_random(&seed) >> i % 64;
        uint64_t number = i < 40 ? power_of_ten - i % 2 : i == 40 ? UINT64_MAX : next_random(&seed) >> i % 61;
        power_of_ten *= i % 2 ? 10 : 1;
        struct vram_event event = {
            .kind = VRAM_EVENT_RESERVE, .counters.device_id = (int)i, .base = (void *)address, .bytes = number};
        *vram_format_event(line, &(struct vram_formatter){.level = 2}, &event,
                           &(struct vram_stamp){.time_us = number}) = '\0';
        ck_assert_str_eq(line, format_text("libvram reserve; DeviceId = %u; Region = " ADDRESS "; Bytes = %" PRIu64
                                           "; Reserved = 0; Time = %" PRIu64 ".%06" PRIu64 "\n",
                                           i, address, number, number / 1000000, number % 1000000));
    }
}
END_TEST

START_TEST(the_first_lines_describe_the_run_and_its_devices)
{
    given_log_at_level(1);
    given_settings("VRAM_PARTITIONS=flow=1G,512M;", "RANK=", "OMPI_COMM_WORLD_RANK=3", "OMPI_COMM_WORLD_SIZE=8",
                   "SLURM_PROCID=0", "SLURM_JOB_ID=99");
    time_t before = time(NULL);
    allocate_and_free(1);
    assert_ok(vram_shutdown());
    const char *log = file_text(LOG);
    ck_assert_ptr_eq(strstr(log, "libvram log; Version = 1; Run = "), log);
    assert_contains(log, format_text("; Pid = %d; Host = ", getpid()));
    assert_contains(log, "; Rank = 3; Ranks = 8; Job = 99; Start = ");
    assert_contains(log, "Z; Level = 1; Buffered = 1; Program = test-lines; PidStart = ");
    assert_contains(log, "; VRAM_TRACE = 1;");
    assert_contains(log, "; VRAM_PARTITIONS = flow\\x3D1G,512M\\x3B; VRAM_SIMULATE = 2048M\n");
    assert_contains(find_line(log, "libvram device; DeviceId = 0; Device = gpu:0; Name = "),
                    "; Card = 2147483648; Growth = off; Limit = 1073741824; Partition = flow");
    ck_assert_str_eq(get_last_line(log), format_text("libvram end; %.22s; Lines = 6", strstr(log, "Run = ")));

    struct tm start = {0};
    ck_assert_ptr_nonnull(strptime(strstr(log, "Start = "), "Start = %Y-%m-%dT%H:%M:%S.", &start));
    ck_assert(timegm(&start) >= before && timegm(&start) <= time(NULL) + 1);
}
END_TEST

START_TEST(ranks_of_one_launch_share_its_name)
{
    given_log_at_level(1);
    given_settings("RANK=1", "TORCHELASTIC_RUN_ID=a;b");
    allocate_and_free(1);
    assert_contains(file_text(LOG), "; Rank = 1; Launch = a\\x3Bb; ");
}
END_TEST

static void *allocate_on_a_thread(void *id)
{
    *(pid_t *)id = gettid();
    return allocate_block(3);
}

START_TEST(level_1_has_what_a_replay_needs)
{
    given_log_at_level(1);
    given_settings("VRAM_DEBUG=guard");
    void *block;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 1, .alignment = 4096, .flags = VRAM_NO_WAIT}));
    assert_ok(vram_free_async(block, NULL));
    assert_ok(vram_trim(NULL));
    pthread_t thread;
    pid_t id;
    ck_assert(pthread_create(&thread, NULL, allocate_on_a_thread, &id) == 0 && pthread_join(thread, NULL) == 0);
    const char *log = file_text(LOG);
    assert_contains(find_line(log, "libvram log"), "; Margin = 512; ");
    assert_contains(log, "; Cols = 1; Align = 4096; NoWait = 1\n");
    assert_contains(log, "; Cols = 1; Stream = legacy\nlibvram trim; DeviceId = 0; Time = ");
    assert_contains(log, format_text("; Cols = 3; Thread = %d\n", id));
}
END_TEST

START_TEST(a_slurm_batch_script_is_not_one_rank_of_many)
{
    given_log_at_level(1);
    given_settings("SLURM_PROCID=0", "SLURM_NTASKS=4", "ENVIRONMENT=BATCH");
    allocate_and_free(1);
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(count_of(file_text(LOG), "Ranks = "), 0);
    given_settings("SLURM_STEP_ID=0");
    allocate_and_free(1);
    assert_contains(file_text(LOG), "; Rank = 0; Ranks = 4;");
}
END_TEST

START_TEST(level_2_adds_owners_streams_marks_and_regions)
{
    given_log_at_level(2);
    assert_ok(vram_tag_push("weights"));
    void *block;
    assert_ok(vram_malloc_at(&block, 1000, "solver.c", 41));
    assert_ok(vram_tag_pop());
    assert_ok(vram_mark("step"));
    assert_ok(vram_free_async_at(block, (vram_stream)0xabc0, "solver.c", 50));
    assert_ok(vram_malloc_async(&block, 1, NULL));
    assert_ok(vram_free_async(block, (vram_stream)2));
    assert_ok(vram_trim(NULL));

    const char *log = file_text(LOG);
    assert_contains(find_line(log, "Allocated"), "; Cols = 1000; Bytes = 1000; Time = ");
    assert_contains(find_line(log, "Allocated"), format_text("; Thread = %d; Live = 1000; Reserved = 2097152; Tag = "
                                                             "weights; Site = solver.c:41",
                                                             getpid()));
    assert_contains(log, "; Live = 0; Stream = 0xabc0; Reserved = 2097152; Tag = weights; Site = solver.c:50\n");
    assert_contains(log, "; Stream = legacy;");
    assert_contains(log, "; Stream = per-thread;");
    assert_contains(log, "\nlibvram mark; Name = step; Time = ");
    assert_contains(find_line(log, "libvram reserve; DeviceId = 0; Region = "),
                    "; Bytes = 2097152; Reserved = 2097152");
    assert_contains(find_line(log, "libvram release; DeviceId = 0; Region = "), "; Bytes = 2097152; Reserved = 0;");
    ck_assert_uint_eq(count_of(log, "Stack"), 0);
}
END_TEST

static const void *return_address;

static __attribute__((noinline)) void allocate_without_a_file(void)
{
    return_address = __builtin_return_address(0);
    void *block;
    assert_ok((vram_malloc)(&block, 1));
}

static int record_load_bias(struct dl_phdr_info *program, size_t size, void *bias)
{
    (void)size;
    *(uintptr_t *)bias = program->dlpi_addr;
    return 1;
}

START_TEST(level_3_has_the_stack_from_the_caller_outwards)
{
    given_log_at_level(3);
    allocate_without_a_file();
    char program[PATH_MAX];
    ck_assert_ptr_nonnull(realpath("/proc/self/exe", program));
    uintptr_t bias = 0;
    dl_iterate_phdr(record_load_bias, &bias);

    const char *line = find_line(file_text(LOG), format_text("; Site = %s+0x", program));
    uintptr_t site = strtoull(strstr(line, "+0x") + 1, NULL, 16);
    ck_assert_uint_lt(site + bias - (uintptr_t)allocate_without_a_file, 1024);
    assert_contains(line, format_text("; Stack = %s+0x%" PRIxPTR " | %s+0x%" PRIxPTR " | ", program, site, program,
                                      (uintptr_t)return_address - bias));
    assert_contains(line, "libc.so");
}
END_TEST

START_TEST(no_tag_mark_or_path_can_forge_a_line_or_a_field)
{
    static const char hostile[] = " a\nlibvram end; Run = 1\r\x1b[2J\\|\xff\xc3\xa9\xe2\x80\xae ";
    given_log_at_level(2);
    void *block;
    assert_ok(vram_allocate_at(&block, &(vram_request){.bytes = 1, .tag = hostile}, sizeof(vram_request), hostile, 1));
    assert_ok(vram_mark(hostile));
    const char *log = file_text(LOG);
    const char *escaped = "\\x20a\\x0Alibvram end\\x3B Run \\x3D 1\\x0D\\x1B[2J\\x5C\\x7C\\xFF\xc3\xa9\\xE2\\x80\\xAE";
    assert_contains(log, format_text("; Tag = %s\\x20; Site = %s :1\n", escaped, escaped));
    assert_contains(log, format_text("; Name = %s\\x20; Time", escaped));
}
END_TEST

START_TEST(a_huge_tag_is_cut_and_a_reused_buffer_gives_a_new_tag)
{
    static char tag[100000];
    given_log_at_level(3);
    void *block;
    memset(tag, ';', sizeof tag - 1);
    assert_ok(vram_allocate_at(&block, &(vram_request){.bytes = 1, .tag = tag}, sizeof(vram_request), tag, 1));
    assert_ok(vram_mark(tag));
    tag[1] = '\0';
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 1, .tag = tag}));
    const char *log = file_text(LOG);
    assert_contains(log, "\\x3B\\x3B; Site = \\x3B");
    assert_contains(log, "\\x3B\\x3B; Time = ");
    assert_contains(log, "; Tag = \\x3B; Site = ");
}
END_TEST

START_TEST(a_level_raised_in_mid_run_first_lists_what_is_live)
{
    given_log_at_level(0);
    void *early;
    assert_ok(vram_malloc_at(&early, 1000, "early.c", 7));
    ck_assert(!file_exists(LOG));
    assert_ok(vram_set_trace_level(2));
    assert_contains(get_last_line(file_text(LOG)),
                    format_text("Live buffer<char> DeviceData = " ADDRESS " on DeviceId = 0; GPU Memory Free = 2047 MB "
                                "of 2048 MB; Rows = 1; Cols = 1000; Bytes = 1000; Site = early.c:7",
                                (uintptr_t)early));
    assert_contains(file_text(LOG), "\nlibvram region; DeviceId = 0; Region = ");

    assert_ok(vram_set_trace_level(0));
    assert_contains(get_last_line(file_text(LOG)), "libvram level; Level = 0; Time = ");
    assert_ok(vram_free(early));
    allocate_block(2000);
    assert_ok(vram_set_trace_level(1));
    assert_ok(vram_set_trace_level(3));
    const char *resumed = strstr(file_text(LOG), "libvram level; Level = 1");
    ck_assert_ptr_nonnull(resumed);
    assert_contains(find_line(resumed, "Live "), "Cols = 2000;");
    ck_assert_uint_eq(count_of(resumed, "\n"), 3);
}
END_TEST

static char received[4096];

static void record_line(const char *line, void *context)
{
    void *block;
    *(vram_status *)context = vram_malloc(&block, 1);
    snprintf(received + strlen(received), sizeof received - strlen(received), "%s\n", line);
    errno = EDOM;
}

START_TEST(the_callback_replaces_stderr_and_cannot_call_back_in)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_FILE=");
    vram_status from_inside = VRAM_OK;
    assert_ok(vram_set_log_callback(record_line, &from_inside));
    void *block = allocate_block(5);
    errno = 0;
    ck_assert(vram_free(block) == VRAM_OK && errno == 0);
    ck_assert_int_eq(from_inside, VRAM_ERR_BUSY);
    assert_contains(received, "\nAllocated DeviceData");
    ck_assert_str_eq(captured_stderr(), "");

    assert_ok(vram_set_log_callback(NULL, NULL));
    allocate_block(6);
    assert_contains(captured_stderr(), "Cols = 6)");
}
END_TEST

START_TEST(a_file_and_a_callback_both_get_every_line)
{
    given_log_at_level(2);
    vram_status from_inside;
    assert_ok(vram_set_log_callback(record_line, &from_inside));
    allocate_and_free(1);
    assert_ok(vram_shutdown());
    ck_assert_str_eq(received, file_text(LOG));
}
END_TEST

START_TEST(a_dump_lists_live_blocks_with_tracing_off)
{
    given_log_at_level(0);
    void *block;
    for (int i = 0; i < 1000; i++)
        assert_ok(vram_allocate(&block, &(vram_request){.rows = 2, .cols = 3, .type = VRAM_DOUBLE, .tag = "kept"}));
    assert_ok(vram_dump("dump.log"));
    const char *dump = file_text("dump.log");
    ck_assert_ptr_eq(strstr(dump, "libvram log; "), dump);
    assert_contains(dump, "; Dump = 1;");
    assert_contains(dump, "\nlibvram region; ");
    ck_assert_uint_eq(count_of(dump, "Rows = 2; Cols = 3; Bytes = 48; Tag = kept; Site = "), 1000);
    assert_contains(get_last_line(dump), "libvram end; ");

    assert_ok(vram_dump(NULL));
    ck_assert_uint_eq(count_of(captured_stderr(), "\nLive buffer<double> "), 1000);
}
END_TEST

START_TEST(unwritable_dump_names_cause_and_leaves_log_unchanged)
{
    given_log_at_level(1);
    allocate_block(1);
    assert_fails(vram_dump("no/such/directory"), VRAM_ERR_INVALID_ARGUMENT, "no/such/directory: No such file");
    assert_fails(vram_dump("/dev/full"), VRAM_ERR_INVALID_ARGUMENT, "No space left");
    assert_fails(vram_dump(LOG), VRAM_ERR_INVALID_ARGUMENT, "a log is being written there");
    assert_contains(file_text(LOG), "Allocated");
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "lines", level_1_lines_begin_as_cntks_do, bytes_is_added_when_the_shape_does_not_give_the_size,
        numbers_and_addresses_are_written_as_printf_would, the_first_lines_describe_the_run_and_its_devices,
        a_slurm_batch_script_is_not_one_rank_of_many, ranks_of_one_launch_share_its_name,
        level_1_has_what_a_replay_needs, level_2_adds_owners_streams_marks_and_regions,
        level_3_has_the_stack_from_the_caller_outwards, no_tag_mark_or_path_can_forge_a_line_or_a_field,
        a_huge_tag_is_cut_and_a_reused_buffer_gives_a_new_tag, a_level_raised_in_mid_run_first_lists_what_is_live,
        the_callback_replaces_stderr_and_cannot_call_back_in, a_file_and_a_callback_both_get_every_line,
        a_dump_lists_live_blocks_with_tracing_off, unwritable_dump_names_cause_and_leaves_log_unchanged);
}
