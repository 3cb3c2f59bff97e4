/* Every process keeps its log, a rerun replaces only a complete log, and no other file is changed. */
#include "traced.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BURST_PAIR_COUNT = 500 };

/* As in a container, whose processes have small pids that other containers use too. */
pid_t getpid(void)
{
    const char *pid = getenv("TEST_PID");
    return pid ? (pid_t)atoi(pid) : (pid_t)syscall(SYS_getpid);
}

/* As on a file system without locks. */
int flock(int fd, int operation)
{
    errno = ENOSYS;
    return getenv("TEST_NO_LOCKS") ? -1 : (int)syscall(SYS_flock, fd, operation);
}

/* Runs the command in TEST_RIVAL once, after the log's file has been chosen and before it has a header. */
int posix_fallocate(int fd, off_t offset, off_t len)
{
    if (getenv("TEST_RIVAL"))
        system("rival=$TEST_RIVAL; unset TEST_RIVAL; eval \"$rival\""); // NOLINT(cert-env33-c)
    unsetenv("TEST_RIVAL");
    return ftruncate(fd, offset + len) == 0 ? 0 : errno;
}

/* This program as a job: `job BYTES [crash]` allocates and frees, and then leaks one block of that size. */
static int run_job(int argc, char **argv)
{
    void *block;
    for (int i = 0; i < BURST_PAIR_COUNT; i++) {
        if (vram_malloc(&block, 1) != VRAM_OK || vram_free(block) != VRAM_OK)
            return EXIT_FAILURE;
    }
    vram_status status = vram_malloc(&block, strtoul(argv[1], NULL, 10));
    if (argc > 2)
        raise(SIGKILL);
    return status != VRAM_OK;
}

/* In `script`, $job is this program, and $log assigns VRAM_TRACE_FILE. */
static void run_script(const char *script)
{
    char *program = realpath("/proc/self/exe", NULL);
    setenv("job", program, true);
    free(program);
    given_settings("VRAM_SIMULATE=1G", "VRAM_TRACE=1", "log=VRAM_TRACE_FILE=" LOG);
    ck_assert_int_eq(system(script), 0); // NOLINT(cert-env33-c): a shell is the launcher under test
}

/* The one file among `pattern`'s matches that has the allocation of that size. */
static const char *find_log_with_block(const char *pattern, int bytes)
{
    static char path[256];
    glob_t matches;
    size_t found_count = 0;
    ck_assert_int_eq(glob(pattern, 0, NULL, &matches), 0);
    for (size_t i = 0; i < matches.gl_pathc; i++) {
        if (strstr(file_text(matches.gl_pathv[i]), format_text("Cols = %d)", bytes)) && ++found_count)
            snprintf(path, sizeof path, "%s", matches.gl_pathv[i]);
    }
    globfree(&matches);
    ck_assert_msg(found_count == 1, "%zu files match %s and have a block of %d bytes", found_count, pattern, bytes);
    return path;
}

static uint64_t get_launch_id(int bytes)
{
    const char *header = find_line(file_text(find_log_with_block(LOG "*", bytes)), "; LaunchId = ");
    return strtoull(strstr(header, "; LaunchId = ") + strlen("; LaunchId = "), NULL, 16);
}

static size_t count_files(const char *pattern)
{
    glob_t matches = {0};
    glob(pattern, 0, NULL, &matches);
    size_t count = matches.gl_pathc;
    globfree(&matches);
    return count;
}

START_TEST(rerun_replaces_complete_log)
{
    run_script("env $log VRAM_TRACE_MAX=64K $job 111; export $log; $job 222; $job 333");
    ck_assert_str_eq(find_log_with_block(LOG "*", 333), LOG);
    ck_assert(count_files(LOG "*") == 1 && !strstr(file_text(LOG), "Cols = 222"));
}
END_TEST

static int worker_bytes;

static void run_worker(void)
{
    allocate_block((size_t)worker_bytes);
}

START_TEST(workers_forked_before_first_allocation_keep_their_logs)
{
    given_settings("VRAM_SIMULATE=1G", "VRAM_TRACE=1", "VRAM_TRACE_FILE=" LOG);
    for (worker_bytes = 111; worker_bytes <= 333; worker_bytes += 111)
        run_in_child(run_worker);
    ck_assert(get_launch_id(111) == get_launch_id(222) && get_launch_id(222) == get_launch_id(333));
}
END_TEST

START_TEST(commands_of_one_script_keep_their_logs)
{
    run_script("env $log sh -c '$job 111; $job 222; :'");
    ck_assert_uint_eq(get_launch_id(111), get_launch_id(222));
    uint64_t first_id = get_launch_id(111);
    run_script("env $log sh -c '$job 333; :'");
    ck_assert_str_eq(find_log_with_block(LOG "*", 333), LOG);
    ck_assert_uint_ne(get_launch_id(333), first_id);
}
END_TEST

START_TEST(subprocess_joins_launch_of_parent_that_chose_path_after_its_start)
{
    given_log_at_level(1);
    allocate_block(111);
    run_script("$job 222");
    ck_assert_uint_eq(get_launch_id(111), get_launch_id(222));
}
END_TEST

START_TEST(launch_variable_joins_unrelated_processes)
{
    run_script("export $log; VRAM_LAUNCH=a $job 111; VRAM_LAUNCH=a $job 222");
    ck_assert_uint_eq(get_launch_id(111), get_launch_id(222));
}
END_TEST

START_TEST(ranks_with_one_file_name_keep_their_logs)
{
    run_script("export $log WORLD_SIZE=2; RANK=0 $job 111; RANK=1 $job 222; RANK=0 $job 333");
    ck_assert_str_eq(find_log_with_block(LOG "*", 333), LOG);
    find_log_with_block(LOG ".*", 222);
}
END_TEST

START_TEST(processes_with_equal_pids_keep_their_logs)
{
    for (int pid = 1; pid <= 7; pid += 6) {
        run_script(format_text("rm -f " LOG "*; export $log VRAM_LAUNCH=a TEST_PID=%d; "
                               "for n in 1 2 3 4 5 6 7 8; do $job 11$n; sleep 0.02; done",
                               pid));
        ck_assert(count_files(LOG "*") == 8 && !file_exists(LOG ".1"));
        for (int bytes = 111; bytes <= 118; bytes++)
            find_log_with_block(LOG "*", bytes);
    }
    run_script("export VRAM_TRACE_FILE=%p.log TEST_PID=5; $job 111; sleep 0.02; $job 222");
    ck_assert_str_eq(find_log_with_block("5.log*", 111), "5.log");
    find_log_with_block("5.log*", 222);
}
END_TEST

START_TEST(crashed_log_is_kept_with_its_buffer_and_rotated_file)
{
    run_script("export $log VRAM_TRACE_MAX=64K; ($job 111 crash; :) 2>/dev/null; mkdir before; cp " LOG "* before; "
               "$job 222 2>stderr; for suffix in '' .1 .buf; do cmp before/" LOG "$suffix " LOG
               ".crashed-????????????????$suffix || exit; done");
    ck_assert_str_eq(find_log_with_block(LOG, 222), LOG);
    assert_contains(file_text("stderr"), "did not end cleanly. Its log is kept as ");
}
END_TEST

START_TEST(file_that_is_not_a_log_is_never_changed)
{
    const char *const contents[] = {"1,2,3\n", "program output\nlibvram log; Version = 1; Run = 1\n", "libvram"};
    for (size_t i = 0; i < sizeof contents / sizeof *contents; i++) {
        write_file(LOG, contents[i]);
        run_script("rm -f " LOG ".*; env $log $job 111 2>stderr");
        ck_assert_str_eq(file_text(LOG), contents[i]);
        assert_contains(file_text("stderr"), find_log_with_block(LOG ".*", 111));
    }
}
END_TEST

START_TEST(dump_replaces_only_a_dump)
{
    run_script("env $log $job 111");
    write_file("results.csv", "1,2,3\n");
    assert_fails(vram_dump("results.csv"), VRAM_ERR_INVALID_ARGUMENT, "is not a dump");
    assert_fails(vram_dump(LOG), VRAM_ERR_INVALID_ARGUMENT, "is not a dump");
    ck_assert(get_file_size("results.csv") == 6 && strstr(file_text(LOG), "Cols = 111"));
    assert_ok(vram_dump("dump.log"));
    assert_ok(vram_dump("dump.log"));
    ck_assert_uint_eq(count_of(file_text("dump.log"), "libvram log; "), 1);
}
END_TEST

START_TEST(missing_directories_are_created)
{
    run_script("VRAM_TRACE_FILE=logs/%j/rank%r.log RANK=3 $job 111");
    find_log_with_block("logs/0/rank3.log", 111);
}
END_TEST

START_TEST(log_after_shutdown_does_not_replace_concurrent_job)
{
    given_log_at_level(1);
    write_file(LOG, "not a log\n");
    allocate_and_free(1);
    assert_ok(vram_shutdown());
    unlink(LOG);
    run_script("$job 222");
    allocate_block(111);
    ck_assert_str_eq(find_log_with_block(LOG "*", 222), LOG);
    ck_assert_uint_eq(count_of(file_text(find_log_with_block(LOG ".*", 111)), "libvram log; "), 2);
}
END_TEST

START_TEST(every_line_on_shared_stream_names_its_process)
{
    run_script("VRAM_TRACE=3 $job 111 2>stderr");
    const char *text = file_text("stderr");
    const char *suffix = format_text("; Process = %.16s\n", strstr(text, "; Run = ") + strlen("; Run = "));
    ck_assert_uint_eq(count_of(text, suffix), count_of(text, "\n"));
    run_script("env $log $job 111");
    ck_assert_uint_eq(count_of(file_text(LOG), "Process"), 0);
}
END_TEST

START_TEST(simultaneous_processes_keep_separate_logs_without_file_locks)
{
    given_settings("TEST_NO_LOCKS=1");
    for (int bytes = 10; bytes <= 20; bytes += 10) { /* the name is free, and then it has a complete log */
        run_script(format_text("env $log TEST_RIVAL='$job %d' $job %d", bytes + 1, bytes));
        ck_assert_str_eq(find_log_with_block(LOG "*", bytes), LOG);
        ck_assert_str_ne(find_log_with_block(LOG "*", bytes + 1), LOG);
    }
    ck_assert_uint_eq(count_files(LOG "*"), 3);
}
END_TEST

START_TEST(claim_of_a_killed_process_expires)
{
    given_settings("TEST_NO_LOCKS=1");
    run_script("mkdir " LOG ".claim && touch -d '1 hour ago' " LOG ".claim && env $log $job 10");
    ck_assert_str_eq(find_log_with_block(LOG "*", 10), LOG);
    ck_assert_uint_eq(count_files(LOG "*"), 1);
}
END_TEST

int main(int argc, char **argv)
{
    if (argc > 1)
        return run_job(argc, argv);
    return RUN_TESTS(
        "launch", rerun_replaces_complete_log, workers_forked_before_first_allocation_keep_their_logs,
        commands_of_one_script_keep_their_logs, subprocess_joins_launch_of_parent_that_chose_path_after_its_start,
        launch_variable_joins_unrelated_processes, ranks_with_one_file_name_keep_their_logs,
        processes_with_equal_pids_keep_their_logs, crashed_log_is_kept_with_its_buffer_and_rotated_file,
        file_that_is_not_a_log_is_never_changed, dump_replaces_only_a_dump, missing_directories_are_created,
        log_after_shutdown_does_not_replace_concurrent_job, every_line_on_shared_stream_names_its_process,
        simultaneous_processes_keep_separate_logs_without_file_locks, claim_of_a_killed_process_expires);
}
