/* Fails the Nth host allocation, or the Nth CUDA call, of a sequence of API calls, for every N: once, and from N on.
 * Each N has a process of its own, so that what the library does only once is failed too. */
#include "api_sequence.h"
#include "fixture.h"
#include "host_faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static uint64_t stride = 1;

struct trial {
    cudaError_t error; /* cudaSuccess stands for a host allocation */
    bool repeats;
    uint64_t nth;
    /* What the child found: */
    uint64_t faults;
    size_t host_allocations_left;
};

static void start_failing(const struct trial *trial)
{
    fail_host_allocation(trial->error ? 0 : trial->nth, trial->repeats);
    if (trial->error)
        (trial->repeats ? mock_fail_from : mock_fail_once)(NULL, trial->nth, trial->error);
}

/* A log keeps the owners of its peak, which a fault changes, until a log with another path begins. */
static void end_logged_run(void)
{
    if (!getenv("VRAM_TRACE_FILE"))
        return;
    given_settings("VRAM_TRACE_FILE=next_log");
    assert_ok(vram_free(malloc_block(1)));
    assert_ok(vram_shutdown());
    remove("next_log");
}

static void check_recovery(struct trial *trial)
{
    finish_api_sequence();
    require(get_current_stats().live_blocks == 0);
    require(run_api_sequence() == 0);
    assert_ok(vram_free(malloc_block(SEQUENCE_LIMIT - 4 * KIB))); /* less the guard bytes */
    assert_ok(vram_shutdown());
    require(mock_get_allocated_bytes(0) + mock_get_allocated_bytes(1) == 0);
    require(mock_count_events() <= trial->faults); /* one is lost if the calls to destroy it are those that fail */
    require(mock_count_retained_contexts() == 0);
    require(mock_get_peak_bytes(0) <= SEQUENCE_LIMIT + 8); /* waits in a capture take a few bytes */
    end_logged_run();
    trial->host_allocations_left = live_host_allocations();
}

static void run_trial(void *argument)
{
    struct trial *trial = argument;
    prepare_api_sequence();
    start_failing(trial);
    int failures = run_api_sequence();
    trial->faults = mock_stop_failing() + stop_failing_host_allocations();
    require(trial->faults || !failures);
    if (trial->error == cudaErrorIllegalAddress) {
        finish_api_sequence();
        assert_ok(vram_shutdown());
    } else {
        check_recovery(trial);
    }
    if (trial->nth % 16) /* exit handlers, such as a leak checker's, take longer than the trial */
        _exit(EXIT_SUCCESS);
}

static void run_in_child(struct trial *trial, uint64_t nth)
{
    trial->nth = nth;
    remove("stderr.txt"); /* truncating a file takes longer than the trial */
    remove("log");
    int status = run_in_forked_child(run_trial, trial);
    if (status != 0) {
        fprintf(stderr, "Failed with N = %" PRIu64 "%s, wait status %#x; the library said:\n%.2000s", nth,
                trial->repeats ? " and later" : "", (unsigned)status, file_text("stderr.txt"));
        _exit(EXIT_FAILURE); /* keeps the child's message */
    }
}

static void fail_in_steps(cudaError_t error, bool repeats, uint64_t step)
{
    struct trial *trial = mmap(NULL, sizeof *trial, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *trial = (struct trial){.error = error, .repeats = repeats};
    run_in_child(trial, 0);
    size_t never_freed = trial->host_allocations_left; /* sites and tags */
    do {
        run_in_child(trial, trial->nth + step);
        ck_assert_msg(trial->host_allocations_left <= never_freed, "N = %" PRIu64 " leaks", trial->nth);
    } while (trial->faults);
    ck_assert_uint_gt(trial->nth, 10);
}

/* A longer API sequence can ask for only every few, with VRAM_TEST_STRIDE. */
static void fail_each_call(cudaError_t error, bool repeats)
{
    fail_in_steps(error, repeats, stride);
}

static void fail_once_and_from_then_on(cudaError_t error)
{
    fail_each_call(error, false);
    fail_each_call(error, true);
}

static void enable_tracing(void)
{
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log", "VRAM_TRACE_MAX=1M", "VRAM_LOG_PLACEMENT=1");
}

START_TEST(every_host_allocation_may_fail)
{
    fail_once_and_from_then_on(cudaSuccess);
}
END_TEST

START_TEST(every_host_allocation_may_fail_while_tracing)
{
    enable_tracing();
    fail_once_and_from_then_on(cudaSuccess);
}
END_TEST

START_TEST(a_sample_of_cuda_calls_may_fail) /* the rest take too long under sanitizers */
{
    fail_in_steps(cudaErrorUnknown, false, 11);
    fail_in_steps(cudaErrorUnknown, true, 23);
}
END_TEST

START_TEST(every_cuda_call_may_fail)
{
    fail_once_and_from_then_on(cudaErrorUnknown);
}
END_TEST

START_TEST(every_cuda_call_may_fail_while_tracing)
{
    enable_tracing();
    fail_once_and_from_then_on(cudaErrorUnknown);
}
END_TEST

START_TEST(every_cuda_call_may_run_out_of_memory)
{
    fail_each_call(cudaErrorMemoryAllocation, false);
}
END_TEST

START_TEST(every_cuda_call_may_get_a_sticky_error)
{
    fail_each_call(cudaErrorIllegalAddress, false);
}
END_TEST

START_TEST(anything_may_fail_in_debug_modes)
{
    given_settings("VRAM_DEBUG=guard", "VRAM_POOL=off");
    fail_each_call(cudaSuccess, false);
    fail_each_call(cudaErrorUnknown, false);
}
END_TEST

int main(int argc, char **argv)
{
    const char *given = getenv("VRAM_TEST_STRIDE");
    stride = given ? strtoull(given, NULL, 10) : stride;
    if (argc > 1 && strcmp(argv[1], "long") == 0)
        return RUN_TESTS("long faults", every_cuda_call_may_fail, every_cuda_call_may_fail_while_tracing,
                         every_cuda_call_may_run_out_of_memory, every_cuda_call_may_get_a_sticky_error,
                         anything_may_fail_in_debug_modes);
    return RUN_TESTS("faults", every_host_allocation_may_fail, every_host_allocation_may_fail_while_tracing,
                     a_sample_of_cuda_calls_may_fail);
}
