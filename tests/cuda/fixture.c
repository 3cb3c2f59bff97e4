#include "fixture.h"

#include "pool/inspect.h"
#include "runtime/runtime.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void fail_test(const char *message)
{
    ck_abort_msg("%s", message);
}

__attribute__((constructor)) static void catch_violations(void)
{
    mock_on_violation(fail_test);
}

char *malloc_block(size_t bytes)
{
    char *block;
    assert_ok(vram_malloc(&block, bytes));
    return block;
}

char *malloc_and_write(size_t bytes, cudaStream_t stream)
{
    char *block;
    assert_ok(vram_malloc_async(&block, bytes, stream));
    mock_launch_write(stream, block, bytes);
    return block;
}

char *make_pending_block(size_t bytes, cudaStream_t stream)
{
    char *block = malloc_and_write(bytes, stream);
    assert_ok(vram_free_async(block, stream));
    return block;
}

void free_without_synchronizing(void *block)
{
    struct vram_location location;
    require(vram_locate_pointer(block, &location) == VRAM_IN_BLOCK);
    assert_ok(vram_pool_free(location.pool,
                             &(struct vram_pool_free){.pointer = block, .stream = VRAM_SYNCHRONOUS, .no_wait = true}));
}

vram_stats get_current_stats(void)
{
    vram_stats stats;
    assert_ok(vram_device_stats(NULL, &stats));
    return stats;
}

uint64_t count_host_waits(void)
{
    return mock_count_calls("cudaDeviceSynchronize") + mock_count_calls("cudaFreeOneByte") +
           mock_count_calls("cudaStreamSynchronize") + mock_count_calls("cudaEventSynchronize") +
           mock_count_calls("cudaFree");
}

bool is_filled(const void *ptr, int byte, size_t bytes)
{
    const unsigned char *contents = mock_get_contents(ptr);
    return contents[0] == byte && memcmp(contents, contents + 1, bytes - 1) == 0;
}

void check_pools(void)
{
    for (int i = 0; vram_has_started() && i < vram_runtime.layout.pool_count; i++) {
        const char *broken = vram_pool_check_invariants(vram_runtime.layout.pools[i]);
        if (broken)
            ck_abort_msg("%s", broken);
    }
}

struct job {
    void (*work)(void *);
    void *argument;
};

static void *run_job(void *argument)
{
    const struct job *job = argument;
    job->work(job->argument);
    return NULL;
}

void run_in_thread(void (*work)(void *), void *argument)
{
    pthread_t thread;
    struct job job = {work, argument};
    require(pthread_create(&thread, NULL, run_job, &job) == 0 && pthread_join(thread, NULL) == 0);
}

int run_in_forked_child(void (*work)(void *), void *argument)
{
    int status = -1;
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        work(argument);
        exit(EXIT_SUCCESS);
    }
    require(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

static struct call_hook {
    const char *call;
    bool returning;
    struct job job;
} call_hook;
static atomic_bool is_call_hook_set;

static void run_call_hook(const char *call, bool returning, void *unused)
{
    (void)unused;
    if (returning == call_hook.returning && strcmp(call, call_hook.call) == 0 &&
        atomic_exchange(&is_call_hook_set, false))
        run_job(&call_hook.job);
}

void run_during_next_call(const char *call, bool returning, void (*work)(void *), void *argument)
{
    call_hook = (struct call_hook){call, returning, {work, argument}};
    is_call_hook_set = true;
    mock_on_blocking_call(run_call_hook, NULL);
}
