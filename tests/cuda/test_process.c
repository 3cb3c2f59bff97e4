/* The life of a process: fork, exit, threads that end, dlclose, shutdown and sticky errors. */
#include "fixture.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Fork */

static void expect_gpu_calls_to_fail(void *inherited)
{
    char *block;
    mock_reset_calls();
    require(vram_malloc(&block, KIB) == VRAM_ERR_FORKED && !block);
    require(strstr(vram_last_error(), "fork"));
    require(vram_malloc_async(&block, KIB, NULL) == VRAM_ERR_FORKED);
    require(vram_malloc_async(&block, KIB, cudaStreamPerThread) == VRAM_ERR_FORKED);
    if (inherited) {
        require(vram_copy(&block, inherited, sizeof block) == VRAM_ERR_FORKED);
        require(vram_free(inherited) == VRAM_ERR_FORKED);
        require(vram_trim(NULL) == VRAM_ERR_FORKED);
        require(mock_count_calls(NULL) == 0);
    }
}

START_TEST(a_forked_child_is_rejected_even_what_the_pool_has_ready)
{
    char *block = malloc_block(KIB);
    ck_assert_int_eq(run_in_forked_child(expect_gpu_calls_to_fail, block), 0);
    assert_ok(vram_free(block));
    assert_ok(vram_free(malloc_block(GIB)));
}
END_TEST

START_TEST(a_child_is_rejected_if_the_parent_only_looked_for_a_gpu)
{
    ck_assert(vram_gpu_available());
    ck_assert_int_eq(run_in_forked_child(expect_gpu_calls_to_fail, NULL), 0);
}
END_TEST

START_TEST(a_child_is_rejected_if_only_the_program_had_called_cuda)
{
    assert_cuda(cudaGetDeviceCount(&(int){0}));
    ck_assert_int_eq(run_in_forked_child(expect_gpu_calls_to_fail, NULL), 0);
}
END_TEST

static void use_the_pool(void *unused)
{
    (void)unused;
    assert_ok(vram_free(malloc_block(KIB)));
}

static void join_worker(void)
{
    run_in_thread(use_the_pool, NULL);
}

START_TEST(the_programs_fork_handler_may_wait_for_a_thread_that_allocates)
{
    require(pthread_atfork(join_worker, NULL, NULL) == 0);
    use_the_pool(NULL);
    ck_assert_int_eq(run_in_forked_child(expect_gpu_calls_to_fail, NULL), 0);
    ck_assert_uint_eq(get_current_stats().frees, 2);
}
END_TEST

START_TEST(a_shutdown_does_not_make_a_fork_safe)
{
    assert_ok(vram_free(malloc_block(KIB)));
    assert_ok(vram_shutdown());
    ck_assert_int_eq(run_in_forked_child(expect_gpu_calls_to_fail, NULL), 0);
}
END_TEST

static void allocate_and_free(void *unused)
{
    (void)unused;
    assert_ok(vram_free(malloc_block(KIB)));
}

START_TEST(a_child_forked_before_any_cuda_call_has_its_own_gpu)
{
    assert_ok(vram_set_limit(VRAM_ALL_GPUS, GIB));
    ck_assert_int_eq(run_in_forked_child(allocate_and_free, NULL), 0);
}
END_TEST

static void use_host_memory(void *cpu)
{
    assert_ok(vram_device_push(cpu));
    allocate_and_free(NULL);
}

START_TEST(a_child_keeps_host_memory_and_leaves_the_log_alone)
{
    given_settings("VRAM_TRACE=1", "VRAM_TRACE_FILE=log");
    char *block = malloc_block(MIB);
    ck_assert_int_eq(run_in_forked_child(use_host_memory, device_named("cpu:0")), 0);
    assert_ok(vram_free(block));
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(count_of(file_text("log"), "Allocated "), 1);
    ck_assert_uint_eq(count_of(file_text("log"), "libvram end"), 1);
}
END_TEST

static atomic_bool stopping;

static void *grow_and_trim(void *unused)
{
    while (!stopping) {
        assert_ok(vram_tag_push("busy"));
        make_pending_block(4 * MIB, cudaStreamPerThread);
        assert_ok(vram_tag_pop());
        assert_ok(vram_trim(NULL));
    }
    return unused;
}

static void acquire_every_lock(void *inherited)
{
    alarm(20);
    expect_gpu_calls_to_fail(inherited);
    require(vram_owns(inherited));
    assert_ok(vram_tag_push("child"));
    use_host_memory(device_named("cpu:0"));
    assert_ok(vram_mark("child"));
    assert_ok(vram_dump("/dev/null"));
    _exit(EXIT_SUCCESS); /* what the lost thread held would pass for a leak */
}

START_TEST(a_child_inherits_no_held_lock)
{
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=/dev/null");
    char *block = malloc_block(KIB);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, grow_and_trim, NULL), 0);
    for (int i = 0; i < 40; i++)
        ck_assert_int_eq(run_in_forked_child(acquire_every_lock, block), 0);
    stopping = true;
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
}
END_TEST

static void do_nothing(void *unused)
{
    (void)unused;
}

/* Its child runs the exit handlers, as after an exec that failed. */
static void run_a_helper(void *runs)
{
    alarm(20);
    require(run_in_forked_child(do_nothing, NULL) == 0);
    ++*(int *)runs;
}

START_TEST(the_driver_may_fork_inside_our_calls)
{
    given_settings("VRAM_TRACE=1", "VRAM_TRACE_FILE=log");
    int runs = 0;
    run_during_next_call("cudaGetDeviceCount", false, run_a_helper, &runs);
    ck_assert(vram_gpu_available());
    run_during_next_call("cudaMalloc", false, run_a_helper, &runs);
    assert_ok(vram_free(malloc_block(KIB)));
    ck_assert_int_eq(runs, 2);
    ck_assert_uint_eq(count_of(file_text("log"), "libvram end"), 0);
    ck_assert_int_eq(access("log.buf", F_OK), 0);
}
END_TEST

static void run_a_helper_for_each_line(const char *line, void *runs)
{
    (void)line;
    run_a_helper(runs);
}

START_TEST(the_log_callback_may_fork)
{
    static int runs;
    assert_ok(vram_set_log_callback(run_a_helper_for_each_line, &runs));
    assert_ok(vram_set_trace_level(1));
    char *block = malloc_block(KIB);
    runs = 0;
    assert_ok(vram_free(block));
    ck_assert_int_eq(runs, 1);
    assert_ok(vram_set_log_callback(NULL, NULL));
    capture_stderr();
}
END_TEST

/* ---- Exit */

static struct {
    cudaStream_t stream;
    char *synchronous, *ordered;
} remaining;

static void clean_up_at_exit(void)
{
    mock_reset_calls();
    bool freed =
        vram_free(remaining.synchronous) == VRAM_OK && vram_free_async(remaining.ordered, remaining.stream) == VRAM_OK;
    char *late;
    if (vram_malloc(&late, 64 * MIB) == VRAM_OK) /* it could only be the block that a kernel is still writing */
        _exit(3);
    vram_device_stats(NULL, &(vram_stats){0});
    vram_trim(NULL);
    if (!freed || vram_shutdown() != VRAM_OK)
        _exit(4);
    if (mock_count_calls(NULL))
        _exit(5);
}

static void leave_blocks(void *unused)
{
    (void)unused;
    remaining.stream = new_stream();
    remaining.synchronous = malloc_and_write(64 * MIB, remaining.stream);
    remaining.ordered = malloc_and_write(2 * MIB, remaining.stream);
}

static void register_then_allocate(void *unused)
{
    atexit(clean_up_at_exit);
    leave_blocks(unused);
}

static void allocate_then_register(void *unused)
{
    leave_blocks(unused);
    atexit(clean_up_at_exit);
}

static void allocate_in_a_thread_that_ends(void *unused)
{
    atexit(clean_up_at_exit);
    run_in_thread(leave_blocks, unused);
}

static void assert_clean_exit(void (*program)(void *))
{
    given_settings("MOCK_SUMMARY=calls");
    ck_assert_int_eq(run_in_forked_child(program, NULL), 0);
    assert_contains(file_text("calls"), "late_calls 0\n");
}

START_TEST(exit_handlers_can_free_whenever_they_were_registered)
{
    assert_clean_exit(register_then_allocate);
    assert_clean_exit(allocate_then_register);
    assert_clean_exit(allocate_in_a_thread_that_ends);
}
END_TEST

START_TEST(exit_handlers_can_free_in_every_mode)
{
    given_settings("MOCK_GPUS=2x1G", "VRAM_TRACE=3", "VRAM_TRACE_FILE=log");
    assert_clean_exit(register_then_allocate);
    ck_assert_uint_eq(count_of(file_text("log"), "Freed "), 2);
    ck_assert_uint_eq(count_of(file_text("log"), "libvram end"), 1);
    given_settings("VRAM_DEBUG=nan,guard,leaks");
    assert_clean_exit(register_then_allocate);
    given_settings("VRAM_POOL=off");
    assert_clean_exit(register_then_allocate);
}
END_TEST

/* ---- Threads and dlclose */

static void exit_thread_with_pushes(void *out)
{
    assert_ok(vram_device_push(device_named("gpu:1")));
    assert_ok(vram_tag_push("worker"));
    *(char **)out = malloc_and_write(64 * MIB, cudaStreamPerThread);
}

START_TEST(a_block_outlives_its_thread)
{
    given_settings("MOCK_GPUS=2x1G", "VRAM_LIMIT=64M");
    for (int i = 0; i < 20; i++) {
        char *block;
        vram_pointer_info info;
        run_in_thread(exit_thread_with_pushes, &block);
        assert_ok(vram_pointer_describe(block, &info));
        ck_assert_str_eq(info.tag, "worker");
        assert_ok(vram_free(block));
    }
    ck_assert_int_eq(mock_get_device(malloc_block(KIB)), 0);
}
END_TEST

static void *allocate_after_main_thread_exit(void *main_thread)
{
    pthread_join(*(pthread_t *)main_thread, NULL);
    _exit(vram_malloc(&(void *){NULL}, GIB) == VRAM_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void end_the_main_thread(void *unused)
{
    static pthread_t main_thread, worker;
    allocate_and_free(unused);
    main_thread = pthread_self();
    pthread_create(&worker, NULL, allocate_after_main_thread_exit, &main_thread);
    pthread_exit(NULL);
}

START_TEST(the_main_thread_ending_is_not_an_exit)
{
    ck_assert_int_eq(run_in_forked_child(end_the_main_thread, NULL), 0);
}
END_TEST

#define LOADED(library, name) ((__typeof__(&(name)))dlsym(library, #name))

static void allocate_and_unload(void *out)
{
    void *library = dlopen(getenv("VRAM_TEST_LIBRARY"), RTLD_NOW);
    require(library && LOADED(library, vram_tag_push)("plug-in") == VRAM_OK);
    require(LOADED(library, vram_malloc)(out, MIB) == VRAM_OK && dlclose(library) == 0);
}

static void load_twice(void *unused)
{
    (void)unused;
    void *block;
    run_in_thread(allocate_and_unload, &block);
    void *library = dlopen(getenv("VRAM_TEST_LIBRARY"), RTLD_NOW);
    require(library && LOADED(library, vram_free)(block) == VRAM_OK && dlclose(library) == 0);
}

START_TEST(blocks_and_the_log_outlive_a_dlclose)
{
    given_settings("VRAM_TRACE=1", "VRAM_TRACE_FILE=log");
    assert_clean_exit(load_twice);
    const char *freed = strstr(file_text("log"), "Freed ");
    ck_assert(freed && strstr(freed, "libvram end"));
}
END_TEST

/* ---- Shutdown and sticky errors */

START_TEST(a_shutdown_allows_a_device_reset_and_a_new_start)
{
    given_settings("MOCK_GPUS=2x1G");
    assert_cuda(cudaSetDevice(1));
    for (size_t limit = 64 * MIB; limit < 256 * MIB; limit *= 2) {
        assert_ok(vram_set_limit(VRAM_ALL_GPUS, limit));
        make_pending_block(limit, cudaStreamLegacy);
        make_pending_block(limit, new_stream());
        assert_ok(vram_shutdown());
        ck_assert_uint_eq(mock_get_allocated_bytes(1) + mock_count_events(), 0);
        ck_assert_int_eq(mock_count_retained_contexts(), 0);
        assert_cuda(cudaDeviceReset());
    }
}
END_TEST

static void survive_a_sticky_error(void)
{
    cudaStream_t stream = new_stream();
    char *synchronous = malloc_block(KIB), *ordered = malloc_and_write(KIB, stream), *block;
    mock_set_sticky_error(cudaErrorIllegalAddress);
    assert_fails(vram_malloc(&block, GIB), VRAM_ERR_CUDA, "illegal memory access");

    mock_reset_calls();
    for (int i = 0; i < 100; i++) {
        ck_assert_int_eq(vram_malloc(&block, KIB), VRAM_ERR_CUDA);
        ck_assert_int_eq(vram_malloc_async(&block, KIB, NULL), VRAM_ERR_CUDA);
    }
    ck_assert_uint_eq(mock_count_calls(NULL), 0);
    assert_ok(vram_free(synchronous));
    assert_ok(vram_free_async(ordered, stream));
    assert_ok(vram_shutdown());
}

START_TEST(a_sticky_error_stops_allocations_but_not_frees)
{
    survive_a_sticky_error();
}
END_TEST

START_TEST(a_sticky_error_does_not_stop_frees_in_debug_modes)
{
    given_settings("VRAM_DEBUG=nan,guard", "VRAM_POOL=off", "VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    survive_a_sticky_error();
}
END_TEST

START_TEST(a_free_may_be_the_first_to_get_a_sticky_error)
{
    cudaStream_t stream = new_stream();
    char *block = malloc_and_write(KIB, stream);
    mock_set_sticky_error(cudaErrorAssert);
    assert_ok(vram_free_async(block, stream));
    ck_assert_int_eq(vram_malloc(&block, KIB), VRAM_ERR_CUDA);
    assert_ok(vram_shutdown());
}
END_TEST

static bool always_retry(vram_device *device, size_t bytes, void *calls)
{
    (void)device, (void)bytes;
    ++*(int *)calls;
    return true;
}

START_TEST(a_sticky_error_is_not_taken_for_a_lack_of_memory)
{
    int calls = 0;
    char *block;
    assert_ok(vram_set_oom_callback(always_retry, &calls));
    mock_fail_once("cudaMalloc", 1, cudaErrorLaunchFailure);
    assert_fails(vram_malloc(&block, MIB), VRAM_ERR_CUDA, "719");
    ck_assert_int_eq(calls, 0);
    ck_assert_uint_eq(mock_count_calls("cudaMalloc"), 1);
}
END_TEST

static void assert_error_is_sticky(void *code)
{
    char *block;
    malloc_block(KIB);
    mock_fail_once("cudaMalloc", 1, *(const int *)code);
    require(vram_malloc(&block, GIB) == VRAM_ERR_CUDA);
    require(vram_malloc(&block, KIB) == VRAM_ERR_CUDA);
}

START_TEST(every_sticky_error_is_remembered)
{
    static const int codes[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        ck_assert_msg(run_in_forked_child(assert_error_is_sticky, (void *)&codes[i]) == 0, "error %d", codes[i]);
}
END_TEST

START_TEST(a_sticky_error_is_not_taken_for_a_capture)
{
    given_settings("VRAM_LIMIT=64M", "VRAM_GROWTH=off");
    char *block;
    make_pending_block(64 * MIB, new_stream());
    mock_set_sticky_error(cudaErrorIllegalAddress);
    assert_fails(vram_malloc_async(&block, 64 * MIB, NULL), VRAM_ERR_CUDA, "illegal memory access");
}
END_TEST

int main(void)
{
    return RUN_TESTS("process", a_forked_child_is_rejected_even_what_the_pool_has_ready,
                     a_child_is_rejected_if_the_parent_only_looked_for_a_gpu,
                     a_child_is_rejected_if_only_the_program_had_called_cuda,
                     the_programs_fork_handler_may_wait_for_a_thread_that_allocates,
                     a_shutdown_does_not_make_a_fork_safe, a_child_forked_before_any_cuda_call_has_its_own_gpu,
                     a_child_keeps_host_memory_and_leaves_the_log_alone, a_child_inherits_no_held_lock,
                     the_driver_may_fork_inside_our_calls, the_log_callback_may_fork,
                     exit_handlers_can_free_whenever_they_were_registered, exit_handlers_can_free_in_every_mode,
                     a_block_outlives_its_thread, the_main_thread_ending_is_not_an_exit,
                     blocks_and_the_log_outlive_a_dlclose, a_shutdown_allows_a_device_reset_and_a_new_start,
                     a_sticky_error_stops_allocations_but_not_frees, a_sticky_error_does_not_stop_frees_in_debug_modes,
                     a_free_may_be_the_first_to_get_a_sticky_error, a_sticky_error_is_not_taken_for_a_lack_of_memory,
                     every_sticky_error_is_remembered, a_sticky_error_is_not_taken_for_a_capture);
}
