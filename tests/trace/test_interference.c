/* Programs and people close, replace, empty and move a running job's log. The job goes on, and nobody's file is lost.
 */
#include "trace/file_format.h"
#include "traced.h"

#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BURST = 500, PAST_A_TICK_US = 150000, NOBODY = 65534 };

static void run_this_program(const char *role)
{
    execl("/proc/self/exe", "test-interference", role, NULL);
    abort();
}

/* ---- Descriptors ---- */

/* As after closefrom and an open, but Check's own descriptors survive. */
static int take_the_logs_descriptor(void)
{
    int fd = find_descriptor(LOG);
    int own = open("results", O_WRONLY | O_CREAT | O_APPEND, 0600);
    ck_assert(dup2(own, fd) == fd && close(own) == 0);
    return fd;
}

START_TEST(a_closed_descriptor_is_reopened_and_its_number_left_to_the_program)
{
    given_log_at_level(1);
    allocate_and_free(BURST);
    int fd = take_the_logs_descriptor();
    allocate_and_free(BURST);
    assert_ok(vram_shutdown());
    ck_assert_int_eq(write(fd, "1 2 3\n", 6), 6);
    ck_assert_str_eq(file_text("results"), "1 2 3\n");
    ck_assert_uint_eq(count_of(file_text(LOG), "Freed"), 2 * (size_t)BURST);
    ck_assert_str_eq(captured_stderr(), "");
}
END_TEST

static int programs_fd;

static void write_own_file(void)
{
    if (write(programs_fd, "child\n", 6) != 6)
        abort();
}

START_TEST(a_forked_child_keeps_a_descriptor_that_was_once_the_logs)
{
    given_log_at_level(1);
    allocate_and_free(1);
    programs_fd = take_the_logs_descriptor();
    run_in_child(write_own_file);
}
END_TEST

START_TEST(a_log_that_cannot_be_reopened_stops_with_one_warning)
{
    given_log_at_level(1);
    allocate_and_free(1);
    ck_assert(link(LOG, "kept") == 0 && take_the_logs_descriptor() && unlink(LOG) == 0);
    write_file(LOG, "another's\n");
    allocate_and_free(BURST);
    ck_assert(get_file_size("results") == 0 && get_file_size(LOG) == 10);
    ck_assert_uint_eq(count_of(captured_stderr(), "Cannot write the log"), 1);
}
END_TEST

static bool is_log_locked(void)
{
    struct flock lock = {.l_type = F_RDLCK};
    int fd = open(LOG, O_RDONLY);
    ck_assert(fcntl(fd, F_OFD_GETLK, &lock) == 0 && close(fd) == 0);
    return lock.l_type != F_UNLCK;
}

START_TEST(a_reader_can_tell_that_the_job_is_running)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_MAX=16K");
    allocate_and_free(1);
    ck_assert(is_log_locked());
    allocate_and_free(100);
    ck_assert(is_log_locked());
    assert_ok(vram_shutdown());
    ck_assert(!is_log_locked());
}
END_TEST

/* ---- exec ---- */

static void allocate_and_exec(void)
{
    allocate_and_free(BURST);
    run_this_program("allocate");
}

START_TEST(exec_keeps_the_log_so_far_with_its_buffered_events)
{
    given_log_at_level(0);
    given_settings("VRAM_TRACE=2");
    run_in_child(allocate_and_exec);
    const char *log = file_text(LOG);
    ck_assert_uint_eq(count_of(log, "Freed"), BURST);
    assert_contains(log, format_text("\nlibvram end; %.22s; Exec = 1\nlibvram log; ", strstr(log, "Run = ")));
    ck_assert_uint_eq(count_of(log, format_text("%.35s", strstr(log, "Start = 2"))), 2);
    assert_contains(strstr(log, "Exec = 1"), "Cols = 777");
    ck_assert_uint_eq(count_of(log, format_text("%.22s", strstr(log, "Run = "))), 4);

    run_in_child(allocate_and_exec);
    ck_assert_uint_eq(count_of(file_text(LOG), "Freed"), BURST);
}
END_TEST

START_TEST(exec_goes_on_with_a_rotating_logs_parts)
{
    given_log_at_level(0);
    given_settings("VRAM_TRACE=1", "VRAM_TRACE_MAX=64K");
    run_in_child(allocate_and_exec);
    assert_contains(file_text(LOG), "Cols = 777");
    assert_contains(file_text(LOG ".1"), format_text("%.22s", strstr(file_text(LOG), "Run = ")));
    ck_assert(strstr(file_text(LOG), "Exec = 1") || strstr(file_text(LOG ".1"), "Exec = 1"));
}
END_TEST

/* ---- Truncation ---- */

static void *allocate_with_truncations(void *unused)
{
    for (int i = 0; i < 6; i++) {
        allocate_and_free(BURST);
        ck_assert(truncate(LOG, 0) == 0 && truncate(LOG ".buf", i % 2 ? 0 : 100) == 0);
        allocate_and_free(10);
        usleep(i < 2 ? PAST_A_TICK_US : 0);
    }
    return unused;
}

static void assert_log_started_again(void)
{
    assert_ok(vram_free(allocate_block(777)));
    assert_ok(vram_shutdown());
    const char *log = file_text(LOG);
    assert_contains(find_line(log, ""), "; Truncated = 1;");
    assert_contains(log, "\nlibvram device; ");
    assert_contains(log, "Cols = 777");
    ck_assert(strlen(log) == get_file_size(LOG) && !strstr(log, "Lines = "));
    ck_assert_str_eq(captured_stderr(), "");
}

START_TEST(a_job_survives_the_truncation_of_its_log_and_buffer)
{
    given_log_at_level(1);
    allocate_with_truncations(NULL);
    assert_log_started_again();
}
END_TEST

START_TEST(truncation_is_survived_on_thread_that_blocks_every_signal)
{
    given_log_at_level(1);
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    allocate_with_truncations(NULL);
    assert_log_started_again();
}
END_TEST

static sigjmp_buf recovery;

static void recover(int number)
{
    siglongjmp(recovery, number);
}

static void make_own_bus_error(void)
{
    int fd = open("empty", O_RDWR | O_CREAT, 0600);
    *(volatile char *)mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0) = 1;
    abort();
}

START_TEST(truncation_is_survived_after_program_replaces_sigbus_handler)
{
    given_log_at_level(1);
    allocate_and_free(BURST);
    signal(SIGBUS, recover);
    ck_assert_int_eq(sigsetjmp(recovery, true), 0);
    usleep(PAST_A_TICK_US);
    allocate_with_truncations(NULL);
    assert_log_started_again();
}
END_TEST

START_TEST(the_programs_own_bus_errors_reach_its_handler_or_kill_it)
{
    given_log_at_level(1);
    signal(SIGBUS, SIG_DFL);
    int status;
    if (fork() == 0) {
        allocate_and_free(BURST);
        make_own_bus_error();
    }
    ck_assert(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);

    signal(SIGBUS, recover);
    allocate_and_free(BURST);
    if (!sigsetjmp(recovery, true))
        make_own_bus_error();
}
END_TEST

START_TEST(a_truncated_buffer_is_made_again)
{
    given_log_at_level(1);
    allocate_and_free(BURST);
    ck_assert_int_eq(truncate(LOG ".buf", 0), 0);
    allocate_and_free(BURST);
    usleep(PAST_A_TICK_US);
    allocate_and_free(BURST);
    ck_assert_uint_eq(get_file_size(LOG ".buf"), VRAM_BUFFER_MAX_BYTES);
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(count_of(file_text(LOG), "Freed"), 3 * (size_t)BURST);
}
END_TEST

/* ---- Names ---- */

static void run_second_job(void)
{
    setenv("VRAM_LAUNCH", "second", true);
    run_this_program("allocate");
}

static void assert_second_job_is_left_alone(void)
{
    run_in_child(run_second_job);
    const char *second = file_text(LOG);
    assert_contains(second, "Cols = 777");
    allocate_and_free(BURST);
    assert_ok(vram_shutdown());
    ck_assert_str_eq(file_text(LOG), second);
}

START_TEST(moved_log_leaves_job_that_takes_its_name_unchanged)
{
    given_log_at_level(0);
    given_settings("VRAM_TRACE=1", "VRAM_TRACE_MAX=64K");
    allocate_and_free(BURST);
    ck_assert_int_eq(rename(LOG, "aside.log"), 0);
    assert_second_job_is_left_alone();
    assert_contains(file_text("aside.log"), "Freed");
    assert_contains(get_last_line(file_text(format_text(LOG ".%d", getpid()))), "libvram end");
}
END_TEST

START_TEST(deleted_log_continues_under_a_free_name)
{
    given_log_at_level(0);
    given_settings("VRAM_TRACE=1", "VRAM_TRACE_MAX=64K");
    allocate_and_free(BURST);
    ck_assert_int_eq(unlink(LOG), 0);
    assert_second_job_is_left_alone();
    assert_contains(get_last_line(file_text(format_text(LOG ".%d", getpid()))), "libvram end");
}
END_TEST

static const char *const beside[] = {LOG ".1", LOG ".next", LOG ".buf"};

static void assert_unrelated_files_survive_rotation(void)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_MAX=16K");
    allocate_and_free(300);
    assert_ok(vram_shutdown());
    for (int i = 0; i < 3; i++)
        ck_assert_str_eq(file_text(beside[i]), "notes\n");
    assert_contains(file_text(format_text(LOG ".%d.1", getpid())), "Freed");
    assert_contains(get_last_line(file_text(LOG)), "libvram end");
}

START_TEST(unrelated_files_beside_the_log_are_kept)
{
    for (int i = 0; i < 3; i++)
        write_file(beside[i], "notes\n");
    assert_unrelated_files_survive_rotation();
}
END_TEST

START_TEST(symbolic_links_beside_the_log_are_not_followed)
{
    write_file("target", "notes\n");
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(symlink("target", beside[i]), 0);
    assert_unrelated_files_survive_rotation();
}
END_TEST

/* Real and effective ids that differ at an exec are what the kernel sees in a setgid program. */
static void run_with_other_rights(void)
{
    if (setegid(NOBODY) == 0)
        run_this_program("allocate");
    puts("Skipped: only root can make a program setgid here.");
}

START_TEST(a_setuid_or_setgid_program_ignores_its_callers_settings)
{
    given_settings("VRAM_SIMULATE=1G", "VRAM_TRACE=1", "VRAM_TRACE_FILE=" LOG);
    write_file(LOG, "not the caller's\n");
    run_in_child(run_with_other_rights);
    ck_assert_str_eq(file_text(LOG), "not the caller's\n");
}
END_TEST

int main(int argc, char **argv)
{
    (void)argv;
    void *block;
    if (argc > 1)
        return vram_set_simulate(1, GIB) || vram_malloc(&block, 777);
    return RUN_TESTS("interference", a_closed_descriptor_is_reopened_and_its_number_left_to_the_program,
                     a_forked_child_keeps_a_descriptor_that_was_once_the_logs,
                     a_log_that_cannot_be_reopened_stops_with_one_warning, a_reader_can_tell_that_the_job_is_running,
                     exec_keeps_the_log_so_far_with_its_buffered_events, exec_goes_on_with_a_rotating_logs_parts,
                     a_job_survives_the_truncation_of_its_log_and_buffer,
                     truncation_is_survived_on_thread_that_blocks_every_signal,
                     truncation_is_survived_after_program_replaces_sigbus_handler,
                     the_programs_own_bus_errors_reach_its_handler_or_kill_it, a_truncated_buffer_is_made_again,
                     moved_log_leaves_job_that_takes_its_name_unchanged, deleted_log_continues_under_a_free_name,
                     unrelated_files_beside_the_log_are_kept, symbolic_links_beside_the_log_are_not_followed,
                     a_setuid_or_setgid_program_ignores_its_callers_settings);
}
