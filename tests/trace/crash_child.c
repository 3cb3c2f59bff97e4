/* crash-child ENDING SEED COUNTS_FILE: threads allocate and free until a seeded time, when the process ends by kill,
 * abort, segfault or exit. The file counts each thread's returned allocations and frees.
 * Thread T's block N, from 0, has (N * THREADS + T + 1) bytes and the tag "thread-T". Its newest KEPT blocks are live.
 */
#include "support/support.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

enum { THREADS = 3, KEPT = 40, MAX_BLOCKS = 600, MAX_DELAY_US = 300 };

static struct returned {
    _Atomic uint64_t allocations;
    _Atomic uint64_t frees;
} * returned;

static const char *ending;
static uint64_t blocks_each;
static long delay_us;
static volatile char *inaccessible_page;

static void terminate_process(int signal_number)
{
    (void)signal_number;
    if (*ending == 'a')
        abort();
    if (*ending == 's')
        *inaccessible_page = 1;
    kill(getpid(), SIGKILL);
}

static void allow_alarm(bool allowed)
{
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    pthread_sigmask(allowed ? SIG_UNBLOCK : SIG_BLOCK, &alarm_only, NULL);
}

/* The alarm interrupts a working thread at any instruction, inside the log or not. */
static void *run_worker(void *counts)
{
    struct returned *thread_counts = counts;
    size_t thread = (size_t)(thread_counts - returned);
    char tag[32];
    snprintf(tag, sizeof tag, "thread-%zu", thread);
    void *blocks[KEPT];
    allow_alarm(true);
    for (uint64_t n = 0; n < blocks_each || *ending != 'e'; n++) {
        if (n == blocks_each)
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = delay_us}, NULL);
        if (n >= KEPT) {
            if (vram_free(blocks[n % KEPT]) != VRAM_OK)
                _exit(EXIT_FAILURE);
            thread_counts->frees++;
        }
        if (vram_allocate(&blocks[n % KEPT], &(vram_request){.bytes = n * THREADS + thread + 1, .tag = tag}) != VRAM_OK)
            _exit(EXIT_FAILURE);
        thread_counts->allocations++;
        if (n % 16 == 0)
            sched_yield(); /* so that the threads mix even on one core */
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int fd = argc == 4 ? open(argv[3], O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;
    if (fd < 0 || ftruncate(fd, THREADS * sizeof *returned) != 0)
        return EXIT_FAILURE;
    returned = mmap(NULL, THREADS * sizeof *returned, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    inaccessible_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ending = argv[1];
    uint64_t seed = strtoull(argv[2], NULL, 10);
    blocks_each = *ending == 'e' ? MAX_BLOCKS : 1 + next_random(&seed) % MAX_BLOCKS;
    delay_us = 1 + (long)(next_random(&seed) % MAX_DELAY_US);

    prctl(PR_SET_DUMPABLE, 0); /* no core files */
    signal(SIGSEGV, SIG_DFL);  /* nor a sanitizer's report */
    signal(SIGALRM, terminate_process);
    allow_alarm(false);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, run_worker, &returned[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return EXIT_SUCCESS;
}
