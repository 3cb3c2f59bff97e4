/* Where the log goes, and that no trouble there reaches the program. */
#include "trace/file_format.h"
#include "traced.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Sanitizers enlarge every frame. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SMALLEST_STACK_BYTES MIB
#else
#define SMALLEST_STACK_BYTES (28 * KIB) /* of which thread-local storage, mostly the CUDA runtime's, takes 16 KiB */
#endif

#define BUFFER LOG VRAM_BUFFER_SUFFIX

static void assert_one_warning(const char *part)
{
    const char *printed = captured_stderr();
    assert_contains(printed, part);
    ck_assert_uint_eq(count_of(printed, "\n"), 1);
}

START_TEST(placeholders_name_the_file_which_outlasts_a_chdir)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_FILE=%j-%h-%r-%p-%%p-%x%", "RANK=5", "SLURM_JOB_ID=42");
    allocate_and_free(1);
    ck_assert(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
    assert_ok(vram_shutdown());
    char host[256];
    gethostname(host, sizeof host);
    assert_contains(file_text(format_text("../42-%s-5-%d-%%p-%%x%%", host, getpid())), "libvram end");
    ck_assert(!file_exists(format_text("../42-%s-5-%d-%%p-%%x%%.buf", host, getpid())));
}
END_TEST

START_TEST(earlier_run_is_replaced_and_unrelated_files_are_kept)
{
    given_log_at_level(1);
    write_file(LOG, "libvram log; Version = 1; Run = 1; Program = older\nlibvram end; Run = 1\n");
    write_file(BUFFER, VRAM_BUFFER_MAGIC "older");
    write_file(LOG ".1", "libvram log; Version = 1; Run = 1; VRAM_TRACE_MAX = 1M\n");
    write_file(LOG ".next", "somebody's notes\n");
    allocate_and_free(1);
    ck_assert(!strstr(file_text(LOG), "older") && !strstr(file_text(BUFFER), "older"));
    ck_assert(!file_exists(LOG ".1") && file_exists(LOG ".next"));
}
END_TEST

START_TEST(a_file_that_another_process_holds_is_left_alone)
{
    given_log_at_level(1);
    write_file(LOG, "theirs\n");
    write_file(BUFFER, "theirs");
    ck_assert_int_eq(flock(open(LOG, O_RDONLY), LOCK_EX), 0);
    allocate_and_free(1);
    ck_assert_str_eq(file_text(LOG), "theirs\n");
    ck_assert_str_eq(file_text(BUFFER), "theirs");
    assert_contains(file_text(format_text(LOG ".%d", getpid())), "Freed");
}
END_TEST

START_TEST(a_burst_is_buffered_beside_the_log_and_a_failure_flushes_it)
{
    given_log_at_level(1);
    allocate_and_free(1);
    const struct vram_mapped_buffer *buffer = (const void *)file_text(BUFFER);
    size_t pairs = 1;
    for (; pairs < 100000 && (buffer->length == 0 || buffer->log_offset < get_file_size(LOG)); pairs += 1000) {
        allocate_and_free(1000);
        buffer = (const void *)file_text(BUFFER);
    }
    ck_assert_uint_gt(buffer->length, 0);
    ck_assert_uint_eq(buffer->log_offset, get_file_size(LOG));
    ck_assert_uint_eq(count_of(file_text(LOG), "Freed") +
                          count_of(format_text("%.*s", (int)buffer->length, buffer->text), "Freed"),
                      pairs);

    void *block;
    ck_assert_int_eq(vram_malloc(&block, 3 * GIB), VRAM_ERR_OUT_OF_MEMORY);
    assert_contains(get_last_line(file_text(LOG)), "Failed DeviceId = 0");

    allocate_and_free(1000);
    usleep(150000);
    allocate_block(4321);
    assert_contains(get_last_line(file_text(LOG)), "Cols = 4321");
}
END_TEST

START_TEST(with_no_buffer_file_every_event_is_written_through)
{
    given_log_at_level(1);
    ck_assert_int_eq(mkdir(BUFFER, 0700), 0);
    allocate_and_free(1000);
    ck_assert_uint_eq(count_of(file_text(LOG), "Freed"), 1000);
    ck_assert_uint_eq(count_of(file_text(LOG), "Buffered"), 0);
}
END_TEST

START_TEST(an_unwritable_path_gets_one_warning)
{
    given_log_at_level(2);
    write_file("file", "");
    given_settings("VRAM_TRACE_FILE=file/run.log", "VRAM_TRACE_MAX=1M");
    allocate_and_free(300);
    assert_ok(vram_shutdown());
    assert_one_warning("file/run.log: Not a directory");
}
END_TEST

START_TEST(a_full_device_gets_one_warning)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_FILE=/dev/full");
    allocate_and_free(300);
    assert_one_warning("/dev/full: No space left on device");
}
END_TEST

static void log_with_file_size_limit(size_t bytes)
{
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, before.rlim_max});
    allocate_and_free(2000); /* which says nothing to Check, whose own file is limited too */
    setrlimit(RLIMIT_FSIZE, &before);
    assert_ok(vram_shutdown());
    assert_one_warning("File too large");
    ck_assert_uint_eq(get_file_size(LOG), bytes);
}

START_TEST(a_disk_that_fills_stops_the_log_and_keeps_its_buffer)
{
    given_log_at_level(1);
    log_with_file_size_limit(VRAM_BUFFER_MAX_BYTES + 36 * KIB);
    ck_assert(file_exists(BUFFER));
}
END_TEST

START_TEST(a_disk_too_small_for_the_buffer_does_not_kill_the_program)
{
    given_log_at_level(1);
    log_with_file_size_limit(8 * KIB);
    ck_assert(!file_exists(BUFFER));
}
END_TEST

START_TEST(a_closed_pipe_gets_one_warning_and_keeps_errno)
{
    given_log_at_level(1);
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    given_settings(format_text("VRAM_TRACE_FILE=/dev/fd/%d", ends[1]));
    void *block = allocate_block(1);
    char text[4096] = "";
    ck_assert(read(ends[0], text, sizeof text - 1) > 0 && strstr(text, "Allocated"));
    close(ends[0]);
    errno = 0;
    ck_assert(vram_free(block) == VRAM_OK && errno == 0);
    allocate_and_free(10);
    assert_one_warning("Broken pipe");
}
END_TEST

START_TEST(the_file_that_stderr_goes_to_is_never_emptied_or_rotated)
{
    given_log_at_level(1);
    given_settings("VRAM_TRACE_FILE=/dev/stderr", "VRAM_TRACE_MAX=16K");
    fputs("the program's own words\n", stderr);
    allocate_and_free(300);
    const char *printed = captured_stderr();
    assert_contains(printed, "the program's own words\nvram: VRAM_TRACE_MAX has no effect");
    ck_assert_uint_eq(count_of(printed, "Freed"), 300);
}
END_TEST

START_TEST(the_log_is_closed_on_exec_and_never_takes_a_closed_stdouts_place)
{
    given_log_at_level(1);
    close(STDOUT_FILENO);
    allocate_and_free(1);
    ck_assert_int_gt(find_descriptor(LOG), STDERR_FILENO);
    ck_assert_int_eq(fcntl(find_descriptor(LOG), F_GETFD), FD_CLOEXEC);
}
END_TEST

START_TEST(a_log_after_a_shutdown_follows_the_first)
{
    given_log_at_level(1);
    for (int i = 0; i < 2; i++) {
        allocate_and_free(300);
        assert_ok(vram_shutdown());
        ck_assert(!file_exists(BUFFER));
    }
    const char *log = file_text(LOG);
    ck_assert_uint_eq(count_of(log, "Freed"), 600);
    ck_assert_uint_eq(count_of(log, format_text("%.22s", strstr(log, "Run = "))), 4);
}
END_TEST

START_TEST(a_copy_of_the_descriptor_does_not_keep_an_ended_log_locked)
{
    given_log_at_level(1);
    allocate_and_free(1);
    ck_assert_int_ge(dup(find_descriptor(LOG)), 0);
    assert_ok(vram_shutdown());
    allocate_and_free(1);
    ck_assert_uint_eq(count_of(file_text(LOG), "Freed"), 2);
}
END_TEST

START_TEST(passing_one_gib_gets_one_warning)
{
    given_log_at_level(1);
    allocate_and_free(1);
    ck_assert_int_eq(truncate(LOG, (off_t)(GIB - 4 * KIB)), 0); /* the disk need not hold it */
    allocate_and_free(1);
    ck_assert_str_eq(captured_stderr(), "");
    allocate_and_free(1000);
    assert_one_warning("has passed 1 GiB. Set VRAM_TRACE_MAX");
}
END_TEST

static void allocate_777(void)
{
    allocate_block(777);
}

static void shut_down(void)
{
    assert_ok(vram_shutdown());
}

START_TEST(a_forked_child_has_its_own_log_and_leaves_its_parents_alone)
{
    given_log_at_level(2);
    allocate_and_free(300);
    run_in_child(shut_down);
    void *inherited = allocate_block(555);
    pid_t child = run_in_child(allocate_777);
    ck_assert(file_exists(BUFFER));
    assert_ok(vram_free(inherited));
    assert_ok(vram_shutdown());

    const char *parents = file_text(LOG);
    ck_assert(count_of(parents, "Freed") == 301 && count_of(parents, "libvram end") == 1);
    ck_assert(!strstr(parents, "Cols = 777"));
    const char *childs = file_text(format_text(LOG ".%d", child));
    assert_contains(find_line(childs, "Live "), "Cols = 555");
    assert_contains(find_line(childs, "Allocated"), format_text("; Thread = %d;", child));
    assert_contains(get_last_line(childs), "libvram end");
}
END_TEST

START_TEST(a_forked_child_does_not_replace_a_log_that_its_parent_has_ended)
{
    given_log_at_level(1);
    allocate_and_free(1);
    shut_down();
    pid_t child = run_in_child(allocate_777);
    ck_assert(strstr(file_text(LOG), "Freed") && !strstr(file_text(LOG), "Cols = 777"));
    assert_contains(file_text(format_text(LOG ".%d", child)), "Cols = 777");
}
END_TEST

static void *late_block;

static void free_late_block(void)
{
    vram_free(late_block);
}

static void exit_with_a_handler(void)
{
    atexit(free_late_block);
    late_block = allocate_block(888);
    allocate_and_free(300);
}

START_TEST(the_log_ends_after_the_programs_exit_handlers)
{
    given_log_at_level(1);
    run_in_child(exit_with_a_handler);
    assert_contains(file_text(LOG), "Cols = 888\nlibvram end; ");
    ck_assert(!file_exists(BUFFER));
}
END_TEST

static void *allocate_past_exit(void *unused)
{
    void *block;
    for (int i = 0; i < 5000 && vram_malloc(&block, 1000) == VRAM_OK; i++)
        vram_free(block);
    return unused;
}

static void exit_with_running_threads(void)
{
    pthread_t thread;
    for (int i = 0; i < 3; i++) {
        if (pthread_create(&thread, NULL, allocate_past_exit, NULL) != 0 || pthread_detach(thread) != 0)
            abort();
    }
    for (vram_stats stats = {0}; stats.frees < 300; sched_yield())
        vram_device_stats(NULL, &stats);
}

START_TEST(trailer_is_last_when_threads_run_at_exit)
{
    given_log_at_level(2);
    for (int i = 0; i < 5; i++) {
        run_in_child(exit_with_running_threads);
        const char *log = file_text(LOG);
        size_t line_count = 0; /* a sanitizer's strstr would make count_of quadratic */
        for (const char *cursor = log; *cursor; cursor++)
            line_count += *cursor == '\n';
        assert_contains(get_last_line(log), format_text("; Lines = %zu", line_count - 2));
        unlink(LOG);
    }
}
END_TEST

static void *block_for_destructor;

/* It is linked before libvram's destructor, which has the same priority, so it runs after that one. */
__attribute__((destructor(101))) static void free_in_last_destructor(void)
{
    if (block_for_destructor)
        vram_free(block_for_destructor);
}

static void allocate_for_destructor(void)
{
    block_for_destructor = allocate_block(999);
}

START_TEST(free_in_last_destructor_comes_before_trailer)
{
    given_log_at_level(1);
    run_in_child(allocate_for_destructor);
    assert_contains(find_line(file_text(LOG), "Freed"), "Cols = 999");
    assert_contains(get_last_line(file_text(LOG)), "libvram end");
}
END_TEST

static void run_every_path(void)
{
    void *block;
    vram_set_trace_level(3);
    for (int i = 0; i < 300; i++) {
        if (vram_malloc(&block, 100) != VRAM_OK || vram_mark("step") != VRAM_OK || vram_free(block) != VRAM_OK)
            abort();
    }
    if (vram_malloc(&block, 3 * GIB) == VRAM_OK || vram_dump("dump.log") != VRAM_OK || vram_dump(LOG) == VRAM_OK)
        abort();
}

static void *run_on_thread(void *unused)
{
    run_every_path();
    return unused;
}

START_TEST(log_works_on_smallest_thread_stack)
{
    given_log_at_level(0);
    given_settings("VRAM_TRACE_MAX=32K");
    allocate_and_free(1);
    write_file(LOG, "libvram log; Version = 1; Run = 1; Program = crashed\n");
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    ck_assert_int_eq(pthread_attr_setstacksize(&attributes, SMALLEST_STACK_BYTES), 0);
    ck_assert(pthread_create(&thread, &attributes, run_on_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    assert_contains(file_text(LOG), "; Part = ");
}
END_TEST

static void exit_at_a_free(const char *line, void *context)
{
    (void)context;
    if (strstr(line, "Freed"))
        exit(EXIT_SUCCESS);
}

static void exit_from_the_callback(void)
{
    vram_set_log_callback(exit_at_a_free, NULL);
    allocate_and_free(1);
    abort();
}

START_TEST(exit_with_the_logs_lock_held_does_not_hang)
{
    given_log_at_level(1);
    run_in_child(exit_from_the_callback);
    assert_contains(file_text(LOG), "Freed");
}
END_TEST

static void *allocate_while_cancelled(void *finished)
{
    pthread_cancel(pthread_self());
    allocate_and_free(300);
    *(bool *)finished = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return NULL;
}

START_TEST(a_thread_is_never_cancelled_inside_the_log)
{
    given_log_at_level(3);
    given_settings("VRAM_TRACE_MAX=64K");
    bool finished = false;
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, allocate_while_cancelled, &finished) == 0 &&
              pthread_join(thread, NULL) == 0);
    ck_assert(finished);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "files", placeholders_name_the_file_which_outlasts_a_chdir,
        earlier_run_is_replaced_and_unrelated_files_are_kept, a_file_that_another_process_holds_is_left_alone,
        a_burst_is_buffered_beside_the_log_and_a_failure_flushes_it, with_no_buffer_file_every_event_is_written_through,
        an_unwritable_path_gets_one_warning, a_full_device_gets_one_warning,
        a_disk_that_fills_stops_the_log_and_keeps_its_buffer, a_disk_too_small_for_the_buffer_does_not_kill_the_program,
        a_closed_pipe_gets_one_warning_and_keeps_errno, the_file_that_stderr_goes_to_is_never_emptied_or_rotated,
        the_log_is_closed_on_exec_and_never_takes_a_closed_stdouts_place, a_log_after_a_shutdown_follows_the_first,
        a_forked_child_has_its_own_log_and_leaves_its_parents_alone, the_log_ends_after_the_programs_exit_handlers,
        trailer_is_last_when_threads_run_at_exit, free_in_last_destructor_comes_before_trailer,
        log_works_on_smallest_thread_stack, exit_with_the_logs_lock_held_does_not_hang,
        a_thread_is_never_cancelled_inside_the_log, a_copy_of_the_descriptor_does_not_keep_an_ended_log_locked,
        passing_one_gib_gets_one_warning, a_forked_child_does_not_replace_a_log_that_its_parent_has_ended);
}
