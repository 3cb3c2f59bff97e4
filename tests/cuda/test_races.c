/* What other threads may do while one is blocked inside CUDA. */
#include "api_sequence.h"
#include "fixture.h"
#include "runtime/runtime.h"
#include "vram_adapters.h"

#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { CONCURRENT_CALL_DELAY_MS = 100 };

/* A thread that starts inside the next such blocking call. It may have to wait for that call, so it is not joined
 * there, but it has time to go wrong. */
struct concurrent_call {
    pthread_t thread;
    void *(*work)(void *concurrent_call); /* by default, a synchronous request */
    size_t bytes;
    char *block;
    vram_status status;
};

static void *allocate_concurrently(void *argument)
{
    struct concurrent_call *concurrent_call = argument;
    concurrent_call->status =
        vram_allocate(&concurrent_call->block, &(vram_request){.bytes = concurrent_call->bytes, .flags = VRAM_QUIET});
    return NULL;
}

static void start_concurrent_call(void *argument)
{
    struct concurrent_call *concurrent_call = argument;
    require(pthread_create(&concurrent_call->thread, NULL,
                           concurrent_call->work ? concurrent_call->work : allocate_concurrently,
                           concurrent_call) == 0);
    nanosleep(&(struct timespec){.tv_nsec = CONCURRENT_CALL_DELAY_MS * 1000000L}, NULL);
}

static vram_status join_concurrent_call(struct concurrent_call *concurrent_call)
{
    require(pthread_join(concurrent_call->thread, NULL) == 0);
    return concurrent_call->status;
}

START_TEST(two_threads_growing_never_pass_the_limit)
{
    given_settings("VRAM_LIMIT=100M");
    struct concurrent_call concurrent_call = {.bytes = 64 * MIB};
    run_during_next_call("cudaMalloc", true, start_concurrent_call, &concurrent_call);
    malloc_block(64 * MIB);
    ck_assert_int_eq(join_concurrent_call(&concurrent_call), VRAM_ERR_OUT_OF_MEMORY);
    ck_assert_uint_eq(mock_get_peak_bytes(0), 64 * MIB);
}
END_TEST

START_TEST(release_in_progress_causes_no_failure_and_respects_the_limit)
{
    given_settings("VRAM_LIMIT=64M");
    struct concurrent_call concurrent_call = {.bytes = 64 * MIB};
    free_without_synchronizing(malloc_block(64 * MIB));
    run_during_next_call("cudaFree", false, start_concurrent_call, &concurrent_call);
    assert_ok(vram_trim(NULL));
    ck_assert_int_eq(join_concurrent_call(&concurrent_call), VRAM_OK);
    ck_assert_uint_eq(mock_get_peak_bytes(0), 64 * MIB);
}
END_TEST

START_TEST(a_reservation_in_progress_causes_no_failure)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    struct concurrent_call concurrent_call = {.bytes = 32 * MIB};
    run_during_next_call("cudaMalloc", false, start_concurrent_call, &concurrent_call);
    malloc_block(32 * MIB);
    ck_assert_int_eq(join_concurrent_call(&concurrent_call), VRAM_OK);
    ck_assert_uint_eq(mock_count_calls("cudaMalloc"), 1);
}
END_TEST

static void write_a_new_block(void *out)
{
    *(char **)out = malloc_block(32 * MIB);
    mock_launch_write(new_stream(), *(char **)out, 32 * MIB);
}

static void write_a_new_block_from_another_thread(void *out)
{
    run_in_thread(write_a_new_block, out);
}

START_TEST(a_wait_that_has_not_finished_clears_nothing_for_others)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    char *mine, *theirs = NULL;
    free_without_synchronizing(malloc_and_write(64 * MIB, new_stream()));
    run_during_next_call("cudaFreeOneByte", false, write_a_new_block_from_another_thread, &theirs);
    write_a_new_block(&mine);
    ck_assert(theirs && theirs != mine);
}
END_TEST

static void trim(void *unused)
{
    (void)unused;
    assert_ok(vram_trim(NULL));
}

static void trim_from_another_thread(void *unused)
{
    run_in_thread(trim, unused);
}

START_TEST(a_trim_leaves_the_block_that_a_thread_is_waiting_for)
{
    char *block;
    free_without_synchronizing(malloc_and_write(32 * MIB, new_stream()));
    run_during_next_call("cudaFreeOneByte", false, trim_from_another_thread, NULL);
    write_a_new_block(&block);
    ck_assert_int_eq(mock_get_device(block), 0);
}
END_TEST

static bool ends_in_another_thread(void *(*work)(void *))
{
    pthread_t thread;
    struct timespec deadline = {.tv_sec = time(NULL) + 10};
    require(pthread_create(&thread, NULL, work, NULL) == 0);
    return pthread_timedjoin_np(thread, NULL, &deadline) == 0;
}

static void *grow_without_waiting(void *unused)
{
    char *block;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 2 * GIB, .flags = VRAM_NO_WAIT}));
    return unused;
}

/* The kernel that a wait is for may end only once the other thread has its block, as one of NCCL's may. */
static void check_that_others_can_grow(const char *call, bool returning, void *checks)
{
    bool waits = strcmp(call, "cudaFree") == 0 || strcmp(call, "cudaFreeOneByte") == 0;
    if (returning || !waits || gettid() != getpid())
        return;
    if (!ends_in_another_thread(grow_without_waiting))
        ck_abort_msg("%s held up another thread's growth", call);
    ++*(int *)checks;
}

static void release_during_growth(const char *setting)
{
    static int checks;
    given_settings("MOCK_GPUS=80G", setting);
    char *block = malloc_and_write(GIB, new_stream());
    mock_on_blocking_call(check_that_others_can_grow, &checks);
    free_without_synchronizing(block);
    assert_ok(vram_trim(NULL));
    ck_assert_int_gt(checks, 0);
    check_pools();
}

START_TEST(a_trim_blocks_no_growth)
{
    release_during_growth("VRAM_VIRTUAL=off");
}
END_TEST

START_TEST(a_trim_of_virtual_memory_blocks_no_growth)
{
    release_during_growth("VRAM_VIRTUAL=on");
}
END_TEST

START_TEST(synchronizing_free_blocks_no_growth)
{
    static int check_count;
    given_settings("MOCK_GPUS=80G");
    char *block = malloc_and_write(GIB, new_stream());
    mock_on_blocking_call(check_that_others_can_grow, &check_count);
    assert_ok(vram_free(block));
    ck_assert_int_eq(check_count, 2); /* the synchronization and the release */
}
END_TEST

START_TEST(keeping_to_max_idle_blocks_no_growth)
{
    release_during_growth("VRAM_MAX_IDLE=16M");
}
END_TEST

START_TEST(a_free_with_no_pool_blocks_no_growth)
{
    release_during_growth("VRAM_POOL=off");
}
END_TEST

static void *grow_and_free(void *unused)
{
    char *block;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 8 * MIB, .flags = VRAM_ASYNC}));
    assert_ok(vram_free_async(block, NULL));
    return unused;
}

static void leave_another_unused_region(const char *call, bool returning, void *regions)
{
    if (returning || strcmp(call, "cudaFree") != 0)
        return;
    ck_assert_msg(++*(int *)regions < 10, "the trim goes on for as long as the other thread does");
    require(ends_in_another_thread(grow_and_free));
}

START_TEST(a_trim_ends_though_another_thread_keeps_growing)
{
    static int regions;
    grow_and_free(NULL);
    mock_on_blocking_call(leave_another_unused_region, &regions);
    assert_ok(vram_trim(NULL));
    ck_assert_int_eq(regions, 1);
}
END_TEST

static void free_block(void *block)
{
    free_without_synchronizing(block);
}

START_TEST(region_that_empties_during_a_reclaim_is_released_too)
{
    given_settings("VRAM_LIMIT=256M");
    char *huge = malloc_block(96 * MIB), *block;
    make_pending_block(32 * MIB, NULL);
    char *pinning = malloc_and_write(8 * MIB, NULL);
    free_without_synchronizing(huge);
    run_during_next_call("cudaFree", false, free_block, pinning);
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = 240 * MIB, .flags = VRAM_NO_WAIT}));
}
END_TEST

static void free_and_trim(void *block)
{
    free_block(block);
    trim(NULL);
}

static void free_and_trim_from_another_thread(void *block)
{
    run_in_thread(free_and_trim, block);
}

START_TEST(request_grows_if_its_free_block_is_released_during_its_synchronization)
{
    given_settings("VRAM_LIMIT=64M");
    cudaStream_t stream = new_stream();
    make_pending_block(64 * MIB, stream);
    run_during_next_call("cudaFreeOneByte", false, free_and_trim_from_another_thread,
                         malloc_and_write(60 * MIB, stream));
    malloc_block(MIB);
    ck_assert_uint_eq(get_current_stats().driver_frees, 1);
}
END_TEST

static void *allocate_beside_a_capture(void *argument)
{
    struct concurrent_call *concurrent_call = argument;
    cudaStream_t capturing = new_blocking_stream(), own = new_stream();
    require(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed) == cudaSuccess);
    concurrent_call->status = vram_malloc_async(&concurrent_call->block, concurrent_call->bytes, own);
    cudaGraph_t graph = mock_end_capture(capturing);
    require(graph);
    mock_destroy_graph(graph);
    return NULL;
}

START_TEST(a_release_in_progress_fails_no_request_that_may_not_wait_for_the_gpu)
{
    given_settings("VRAM_LIMIT=64M");
    struct concurrent_call concurrent_call = {.work = allocate_beside_a_capture, .bytes = 64 * MIB};
    free_without_synchronizing(malloc_block(64 * MIB));
    run_during_next_call("cudaFree", true, start_concurrent_call, &concurrent_call);
    assert_ok(vram_trim(NULL));
    ck_assert_int_eq(join_concurrent_call(&concurrent_call), VRAM_OK);
}
END_TEST

/* A simulated GPU whose driver always gives the same addresses, and runs `after_release` before its free returns. */
static struct job {
    void (*work)(void *);
    void *argument;
} after_release;

static vram_status reserve_same_addresses(struct vram_provider *self, size_t bytes, void **base)
{
    static _Alignas(VRAM_GRANULE) char memory[2 * MIB];
    (void)self;
    require(bytes <= sizeof memory);
    *base = memory;
    return VRAM_OK;
}

static vram_status release_slowly(struct vram_provider *self, void *base, size_t bytes)
{
    (void)self, (void)base, (void)bytes;
    struct job job = after_release;
    after_release.work = NULL;
    if (job.work)
        job.work(job.argument);
    return VRAM_OK;
}

static void run_during_simulated_release(void (*work)(void *), void *argument)
{
    static const struct vram_provider_ops ops = {.reserve = reserve_same_addresses, .release = release_slowly};
    given_settings("VRAM_SIMULATE=1G");
    assert_ok(vram_start());
    vram_pool_get_provider(vram_runtime.only_gpu)->ops = &ops;
    free_without_synchronizing(malloc_block(MIB));
    after_release = (struct job){work, argument};
    assert_ok(vram_trim(NULL));
}

static void allocate_small_block(void *out)
{
    *(char **)out = malloc_block(MIB);
}

static void allocate_small_block_in_thread(void *out)
{
    run_in_thread(allocate_small_block, out);
}

START_TEST(a_release_is_logged_before_its_addresses_are_reserved_again)
{
    char *block = NULL;
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    run_during_simulated_release(allocate_small_block_in_thread, &block);
    check_pools();
    free_without_synchronizing(block);
    assert_ok(vram_shutdown());
    const char *log = file_text("log");
    ck_assert_uint_eq(count_of(log, "libvram release;"), 2);
    ck_assert_uint_eq(count_of(strstr(log, "libvram release;"), "libvram reserve;"), 1);
}
END_TEST

static void *grow_and_check_untracked_bytes(void *unused)
{
    grow_without_waiting(unused);
    require(vram_pool_get_provider(vram_runtime.only_gpu)->outside_bytes == 256 * MIB);
    return unused;
}

static void sample_from_another_thread(void *unused)
{
    (void)unused;
    require(ends_in_another_thread(grow_and_check_untracked_bytes));
}

/* The driver has the region back, and the pool still counts it. */
START_TEST(a_release_in_progress_does_not_change_untracked_memory)
{
    free_without_synchronizing(malloc_block(128 * MIB));
    run_during_next_call("cudaFree", true, sample_from_another_thread, NULL);
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(get_current_stats().live_bytes, 2 * GIB);
}
END_TEST

/* With no exit handlers: a leak checker would report all that the parent's main thread pointed to. */
static void shut_down(void *unused)
{
    (void)unused;
    _exit(vram_shutdown());
}

static void *fork_a_child(void *unused)
{
    require(run_in_forked_child(shut_down, NULL) == 0);
    return unused;
}

static void fork_from_another_thread(void *forks)
{
    *(int *)forks += ends_in_another_thread(fork_a_child);
}

START_TEST(a_release_in_progress_blocks_neither_a_fork_nor_its_child)
{
    int forks = 0;
    free_without_synchronizing(malloc_block(128 * MIB));
    run_during_next_call("cudaFree", false, fork_from_another_thread, &forks);
    assert_ok(vram_trim(NULL));
    ck_assert_int_eq(forks, 1);
}
END_TEST

static void require_an_empty_pool(void *unused)
{
    require(get_current_stats().reserved_bytes == 0);
    shut_down(unused);
}

static void *fork_concurrently(void *argument)
{
    struct concurrent_call *concurrent_call = argument;
    concurrent_call->status = run_in_forked_child(require_an_empty_pool, NULL) == 0 ? VRAM_OK : VRAM_ERR_FORKED;
    return NULL;
}

START_TEST(a_child_that_can_use_a_pool_inherits_no_half_done_release)
{
    struct concurrent_call concurrent_call = {.work = fork_concurrently};
    run_during_simulated_release(start_concurrent_call, &concurrent_call);
    ck_assert_int_eq(join_concurrent_call(&concurrent_call), VRAM_OK);
}
END_TEST

static void *lock_every_pool(void *unused)
{
    vram_layout_lock_pools(&vram_runtime.layout);
    vram_layout_unlock_pools(&vram_runtime.layout);
    return unused;
}

static void check_that_no_pool_is_locked(const char *call, bool returning, void *checks)
{
    if (returning)
        return;
    if (!ends_in_another_thread(lock_every_pool))
        ck_abort_msg("%s was called under a pool's lock", call);
    ++*(int *)checks;
}

static void run_sequence_with_lock_checks(void)
{
    static int checks;
    prepare_api_sequence();
    mock_on_blocking_call(check_that_no_pool_is_locked, &checks);
    ck_assert_int_eq(run_api_sequence(), 0);
    ck_assert_int_gt(checks, 10);
}

START_TEST(nothing_blocks_under_a_pools_lock)
{
    run_sequence_with_lock_checks();
}
END_TEST

START_TEST(nothing_blocks_under_a_pools_lock_in_debug_modes)
{
    given_settings("VRAM_DEBUG=nan,guard", "VRAM_POOL=off", "VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    run_sequence_with_lock_checks();
}
END_TEST

static void require_unknown(void *address)
{
    require(!vram_in_pool(address));
}

/* From that moment another pool, or the program, may be given the same addresses. */
START_TEST(a_region_is_forgotten_before_the_driver_frees_it)
{
    char *block = malloc_block(8 * MIB);
    free_without_synchronizing(block);
    run_during_next_call("cudaFree", false, require_unknown, block);
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(mock_count_calls("cudaFree"), 1);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "races", two_threads_growing_never_pass_the_limit, release_in_progress_causes_no_failure_and_respects_the_limit,
        a_reservation_in_progress_causes_no_failure, a_wait_that_has_not_finished_clears_nothing_for_others,
        a_trim_leaves_the_block_that_a_thread_is_waiting_for, nothing_blocks_under_a_pools_lock,
        nothing_blocks_under_a_pools_lock_in_debug_modes, a_region_is_forgotten_before_the_driver_frees_it,
        a_trim_blocks_no_growth, a_trim_of_virtual_memory_blocks_no_growth, synchronizing_free_blocks_no_growth,
        keeping_to_max_idle_blocks_no_growth, a_free_with_no_pool_blocks_no_growth,
        a_trim_ends_though_another_thread_keeps_growing, region_that_empties_during_a_reclaim_is_released_too,
        a_release_in_progress_does_not_change_untracked_memory,
        a_release_in_progress_blocks_neither_a_fork_nor_its_child,
        request_grows_if_its_free_block_is_released_during_its_synchronization,
        a_release_in_progress_fails_no_request_that_may_not_wait_for_the_gpu,
        a_release_is_logged_before_its_addresses_are_reserved_again,
        a_child_that_can_use_a_pool_inherits_no_half_done_release);
}
