/* A log that is stuck, or a callback that is slow or throws, holds up no more than it must. */
#include "traced.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static sem_t entered, released;

static void *allocate_one(void *unused)
{
    allocate_block(555);
    return unused;
}

static void wait_in_callback(const char *line, void *context)
{
    (void)context;
    if (strstr(line, "Cols = 555)") && sem_post(&entered) == 0)
        sem_wait(&released);
}

static void assert_pool_is_unlocked(void *block)
{
    vram_stats stats;
    vram_pointer_info info;
    assert_ok(vram_device_stats(NULL, &stats));
    assert_ok(vram_pointer_describe(block, &info));
}

START_TEST(a_slow_callback_leaves_the_pool_unlocked)
{
    given_log_at_level(1);
    void *block = allocate_block(1);
    ck_assert(sem_init(&entered, 0, 0) == 0 && sem_init(&released, 0, 0) == 0);
    assert_ok(vram_set_log_callback(wait_in_callback, NULL));
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, allocate_one, NULL), 0);
    sem_wait(&entered);
    assert_pool_is_unlocked(block);
    sem_post(&released);
    pthread_join(thread, NULL);
}
END_TEST

/* The next line blocks. Gives the end to read from. */
static int given_log_in_a_full_pipe(void **block)
{
    int ends[2];
    given_log_at_level(1);
    ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
    given_settings(format_text("VRAM_TRACE_FILE=/dev/fd/%d", ends[1]));
    *block = allocate_block(1);
    while (write(ends[1], "\n", 1) == 1)
        continue;
    return ends[0];
}

static pthread_t start_blocked_thread(void)
{
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, allocate_one, NULL), 0);
    for (vram_stats stats = {0}; stats.allocations < 2; usleep(20000))
        assert_ok(vram_device_stats(NULL, &stats));
    return thread;
}

START_TEST(blocked_pipe_leaves_pool_unlocked)
{
    void *block;
    int pipe_end = given_log_in_a_full_pipe(&block);
    pthread_t thread = start_blocked_thread();
    assert_pool_is_unlocked(block);
    static char text[MIB];
    ck_assert(read(pipe_end, text, sizeof text) > 0);
    pthread_join(thread, NULL);
    close(pipe_end);
}
END_TEST

static void exit_at_once(void)
{
    _exit(EXIT_SUCCESS); /* the blocked thread's memory is not reachable for a leak checker */
}

START_TEST(blocked_pipe_does_not_block_fork)
{
    void *block;
    int read_fd = given_log_in_a_full_pipe(&block);
    pthread_t thread = start_blocked_thread();
    run_in_child(exit_at_once);
    static char text[MIB];
    ck_assert(read(read_fd, text, sizeof text) > 0);
    pthread_join(thread, NULL);
    close(read_fd);
}
END_TEST

static void *raise_level(void *unused)
{
    assert_ok(vram_set_trace_level(1));
    return unused;
}

START_TEST(blocked_list_of_live_blocks_leaves_pool_unlocked)
{
    static char text[MIB];
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    given_log_at_level(0);
    given_settings(format_text("VRAM_TRACE_FILE=/dev/fd/%d", ends[1]));
    void *block = allocate_block(777);
    for (int i = 0; i < 3000; i++) /* more lines than a pipe holds */
        allocate_block(1);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, raise_level, NULL), 0);
    ssize_t length = read(ends[0], text, 1);
    assert_pool_is_unlocked(block);
    while (count_of(text, "\nLive ") < 3001)
        length += read(ends[0], text + length, sizeof text - 1 - (size_t)length);
    pthread_join(thread, NULL);
}
END_TEST

static void exit_with_blocked_thread(void)
{
    void *block;
    given_log_in_a_full_pipe(&block);
    pthread_detach(start_blocked_thread());
}

START_TEST(thread_blocked_in_log_does_not_prevent_exit)
{
    run_in_child(exit_with_blocked_thread);
}
END_TEST

static void *dump_to(void *path)
{
    assert_ok(vram_dump(path));
    return NULL;
}

START_TEST(blocked_dump_does_not_block_allocations)
{
    static char text[MIB];
    int ends[2];
    given_log_at_level(0);
    for (int i = 0; i < 2000; i++) /* more lines than a pipe holds */
        allocate_block(1);
    pthread_t dumper;
    ck_assert(pipe(ends) == 0 &&
              pthread_create(&dumper, NULL, dump_to, (void *)format_text("/dev/fd/%d", ends[1])) == 0);
    ssize_t length = read(ends[0], text, 1);
    allocate_block(1);
    assert_ok(vram_malloc_pinned(&(void *){NULL}, 1));
    while (!strstr(text, "libvram end"))
        length += read(ends[0], text + length, sizeof text - 1 - (size_t)length);
    ck_assert(pthread_join(dumper, NULL) == 0);
    ck_assert_uint_eq(count_of(text, "DeviceId = -2"), 0);
}
END_TEST

static void *kept_block;

static void free_kept_block(void)
{
    vram_free(kept_block);
}

static void quit(int number)
{
    (void)number;
    exit(EXIT_SUCCESS); // NOLINT(bugprone-signal-handler): programs do
}

static void exit_from_a_signal_in_mid_write(void)
{
    given_log_in_a_full_pipe(&kept_block);
    atexit(free_kept_block);
    signal(SIGALRM, quit);
    ualarm(50000, 0);
    allocate_block(1);
    pause();
}

START_TEST(exit_from_a_signal_that_interrupts_the_log_does_not_hang)
{
    run_in_child(exit_from_a_signal_in_mid_write);
}
END_TEST

/* pthread_exit unwinds as an exception does, and needs no C++. */
static void unwind_once(const char *line, void *count)
{
    *(int *)count += strstr(line, "Allocat") != NULL;
    if (strstr(line, "Cols = 555)"))
        pthread_exit(NULL);
}

START_TEST(a_callback_that_unwinds_leaves_the_library_usable_and_misses_no_line)
{
    given_log_at_level(1);
    int lines = 0;
    assert_ok(vram_set_log_callback(unwind_once, &lines));
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, allocate_one, NULL) == 0 && pthread_join(thread, NULL) == 0);
    allocate_and_free(1);
    ck_assert_int_eq(lines, 4);
    assert_ok(vram_set_log_callback(NULL, NULL));
}
END_TEST

static bool is_context_freed;

static void abort_if_context_is_freed(const char *line, void *context)
{
    (void)line, (void)context;
    if (is_context_freed)
        abort();
}

static void free_context_before_exit(void)
{
    vram_set_log_callback(abort_if_context_is_freed, NULL);
    kept_block = allocate_block(1);
    atexit(free_kept_block);
    is_context_freed = true;
}

START_TEST(callback_is_not_called_once_exit_has_begun)
{
    given_log_at_level(1);
    run_in_child(free_context_before_exit);
    assert_contains(file_text(LOG), "Freed");
}
END_TEST

static char *received_end;

static void record_line(const char *line, void *unused)
{
    (void)unused;
    received_end = stpcpy(stpcpy(received_end, line), "\n");
}

static void *allocate_on_thread(void *unused)
{
    allocate_and_free(300);
    return unused;
}

START_TEST(callback_receives_lines_in_file_order_among_threads)
{
    static char received[MIB];
    received_end = received;
    given_log_at_level(1);
    assert_ok(vram_set_log_callback(record_line, NULL));
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, allocate_on_thread, NULL), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_eq(count_of(received, "Freed"), 1200);
    assert_ok(vram_shutdown());
    ck_assert(strcmp(received, file_text(LOG)) == 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("blocking", blocked_pipe_does_not_block_fork, blocked_list_of_live_blocks_leaves_pool_unlocked,
                     callback_is_not_called_once_exit_has_begun, a_slow_callback_leaves_the_pool_unlocked,
                     blocked_pipe_leaves_pool_unlocked, blocked_dump_does_not_block_allocations,
                     thread_blocked_in_log_does_not_prevent_exit,
                     exit_from_a_signal_that_interrupts_the_log_does_not_hang,
                     a_callback_that_unwinds_leaves_the_library_usable_and_misses_no_line,
                     callback_receives_lines_in_file_order_among_threads);
}
