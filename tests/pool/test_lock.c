#include "base/lock.h"
#include "runtime/runtime.h"
#include "support/pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static struct vram_lock lock;
static long counter;

static pthread_t start_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, work, argument), 0);
    return thread;
}

enum { THREAD_COUNT = 40, ITERATION_COUNT = 5000 };

static void *increment_counter(void *unused)
{
    for (int i = 0; i < ITERATION_COUNT; i++) {
        vram_lock(&lock);
        long value = counter;
        if (i % 1000 == 0)
            usleep(100);
        counter = value + 1;
        vram_unlock(&lock);
    }
    return unused;
}

START_TEST(many_threads_exclude_each_other_and_all_finish)
{
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++)
        threads[i] = start_thread(increment_counter, NULL);
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(counter, (long)THREAD_COUNT * ITERATION_COUNT);
}
END_TEST

START_TEST(unlock_by_a_thread_that_does_not_hold_the_lock_fails_an_assertion)
{
    capture_stderr();
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        vram_unlock(&lock);
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child);
    ck_assert_int_eq(WIFSIGNALED(status), VRAM_ASSERTIONS);
    ck_assert_uint_eq(count_of(captured_stderr(), "assertion failed"), VRAM_ASSERTIONS);
}
END_TEST

/* As when a signal handler calls exit in the middle of an allocation. */
START_TEST(exit_does_not_wait_for_a_lock_that_its_own_thread_holds)
{
    given_settings("VRAM_SIMULATE=1G", "VRAM_DEBUG=leaks");
    capture_stderr();
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        block_of(MIB);
        vram_pool_lock(vram_runtime.layout.pools[0]);
        exit(EXIT_SUCCESS);
    }
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    assert_contains(captured_stderr(), "cannot be listed");
}
END_TEST

int main(void)
{
    return RUN_TESTS("lock", many_threads_exclude_each_other_and_all_finish,
                     unlock_by_a_thread_that_does_not_hold_the_lock_fails_an_assertion,
                     exit_does_not_wait_for_a_lock_that_its_own_thread_holds);
}
