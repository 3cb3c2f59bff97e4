/* Linked processes under one job limit, each with its own mock. A shared array sums what their GPUs hold. */
#include "cuda/fixture.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIMIT_BYTES (1024 * MIB)
#define CONTEXT_BYTES (2 * MIB)

enum { PROCESS_COUNT = 64, KILL_COUNT = 24, STEP_COUNT = 30, MAX_BLOCKS = 4 };

static struct shared {
    atomic_size_t physical_bytes[PROCESS_COUNT];
    atomic_bool is_doomed[PROCESS_COUNT]; /* its memory no longer counts: the kill may have happened */
    atomic_uint version;                  /* changes with each entry, so that a sum is known to be of one moment */
    atomic_int step_counts[PROCESS_COUNT];
    atomic_size_t peak_bytes, failure_count;
} * shared;

static void join_job(const char *limit)
{
    char name[48];
    snprintf(name, sizeof name, "VRAM_JOB=test-%d", getpid());
    given_settings(name, limit, "MOCK_CONTEXT=2M", "MOCK_NVML=1");
}

static void set_physical_bytes(int index, size_t bytes)
{
    shared->version++;
    shared->physical_bytes[index] = bytes;
}

static void update_peak(void)
{
    unsigned version = shared->version;
    size_t total_bytes = 0, peak_bytes = shared->peak_bytes;
    for (int i = 0; i < PROCESS_COUNT; i++)
        total_bytes += shared->is_doomed[i] ? 0 : shared->physical_bytes[i];
    while (shared->version == version && total_bytes > peak_bytes)
        atomic_compare_exchange_weak(&shared->peak_bytes, &peak_bytes, total_bytes);
}

/* A process that is to be killed never exits by itself. */
static void run_worker(int index)
{
    uint64_t seed = (uint64_t)index + 1;
    void *blocks[MAX_BLOCKS] = {0};
    size_t sizes[MAX_BLOCKS] = {0};
    for (int step = 0; step < STEP_COUNT * (index < KILL_COUNT ? 2 : 1); step++) {
        size_t slot = next_random(&seed) % MAX_BLOCKS;
        set_physical_bytes(index, shared->physical_bytes[index] - sizes[slot]);
        require(vram_free(blocks[slot]) == VRAM_OK);
        sizes[slot] = (1 + next_random(&seed) % 64) * 2 * MIB;
        vram_status status = vram_allocate(&blocks[slot], &(vram_request){.bytes = sizes[slot], .flags = VRAM_QUIET});
        require(status == VRAM_OK || status == VRAM_ERR_OUT_OF_MEMORY);
        sizes[slot] *= status == VRAM_OK;
        shared->failure_count += status != VRAM_OK;
        /* A context that did not fit may exist all the same, so only a success must be within the limit. */
        if (status == VRAM_OK) {
            set_physical_bytes(index, mock_get_physical_bytes(0));
            update_peak();
        }
        shared->step_counts[index]++;
        usleep(next_random(&seed) % 500);
    }
    if (index < KILL_COUNT)
        pause();
    set_physical_bytes(index, 0);
    _exit(0);
}

START_TEST(racing_and_killed_processes_never_exceed_the_limit_and_leave_it_free)
{
    join_job("VRAM_JOB_LIMIT=1G");
    given_settings("VRAM_POOL=off");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pids[PROCESS_COUNT];
    for (int i = 0; i < PROCESS_COUNT; i++) {
        if ((pids[i] = fork()) == 0)
            run_worker(i);
    }
    uint64_t seed = 7;
    for (int i = 0; i < KILL_COUNT; i++) {
        for (int step_count = (int)(next_random(&seed) % STEP_COUNT); shared->step_counts[i] < step_count;)
            usleep(200);
        shared->version++;
        shared->is_doomed[i] = true;
        kill(pids[i], SIGKILL);
    }
    for (int i = 0, status; i < PROCESS_COUNT; i++) {
        ck_assert_int_eq(waitpid(pids[i], &status, 0), pids[i]);
        ck_assert_int_eq(status, i < KILL_COUNT ? SIGKILL : 0);
    }
    ck_assert_uint_le(shared->peak_bytes, LIMIT_BYTES);
    ck_assert(shared->peak_bytes > LIMIT_BYTES / 2 && shared->failure_count > 0);

    malloc_block(2 * MIB);
    malloc_block(LIMIT_BYTES - CONTEXT_BYTES - 2 * MIB);
}
END_TEST

static void assert_allocation_fails(void *unused)
{
    void *block = unused;
    vram_stats stats = get_current_stats();
    require(stats.total_bytes == GIB && stats.free_bytes == 424 * MIB);
    assert_fails(vram_malloc(&block, 500 * MIB), VRAM_ERR_OUT_OF_MEMORY, "cause: job");
    require(vram_malloc(&block, 400 * MIB) == VRAM_OK);
}

START_TEST(a_forked_child_has_its_own_share_of_a_simulated_gpu)
{
    join_job("VRAM_JOB_LIMIT=1G");
    given_settings("VRAM_SIMULATE=on");
    capture_stderr();
    void *block = malloc_block(600 * MIB);
    assert_ok(vram_free(malloc_block(2 * MIB)));
    assert_ok(vram_free(block));
    assert_ok(vram_trim(NULL));
    int ready[2];
    ck_assert_int_eq(pipe(ready), 0);
    pid_t holder = fork();
    if (holder == 0) {
        assert_ok(vram_malloc_at(&block, 600 * MIB, "holder.c", 7));
        require(write(ready[1], "", 1) == 1);
        pause();
    }
    ck_assert_int_eq(read(ready[0], &(char){0}, 1), 1);
    ck_assert_int_eq(run_in_forked_child(assert_allocation_fails, NULL), 0);
    assert_contains(captured_stderr(), "600 MiB from holder.c:7");
    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    malloc_block(GIB);
}
END_TEST

int main(void)
{
    return RUN_TESTS("job races", racing_and_killed_processes_never_exceed_the_limit_and_leave_it_free,
                     a_forked_child_has_its_own_share_of_a_simulated_gpu);
}
