/* Each adapter, called through a pointer of the type that its framework declares. */
#include "mock.h"
#include "support/streams.h"
#include "support/support.h"
#include "vram_adapters.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma GCC diagnostic error "-Wincompatible-pointer-types"

/* torch/csrc/cuda/CUDAPluggableAllocator.h */
static void *(*const torch_alloc)(size_t, int, cudaStream_t) = vram_torch_alloc_or_throw;
static void (*const torch_free)(void *, size_t, int, cudaStream_t) = vram_torch_free;
static void (*const torch_free_async)(void *, size_t, int, cudaStream_t) = vram_torch_free_async;
static void (*const torch_record_stream)(void *, cudaStream_t) = vram_torch_record_stream;
static void (*const torch_reset)(void) = vram_torch_empty_cache;
static void (*const torch_set_fraction)(double, int) = vram_torch_set_fraction;

/* hypre's utilities/memory.h */
static void (*const hypre_alloc)(void **, size_t) = vram_hypre_alloc;
static void (*const hypre_free)(void *) = vram_hypre_free;

/* cudss.h */
static const struct {
    void *ctx;
    int (*device_alloc)(void *, void **, size_t, cudaStream_t);
    int (*device_free)(void *, void *, size_t, cudaStream_t);
    char name[64];
} cudss = {NULL, vram_cudss_alloc, vram_cudss_free, "libvram"};

START_TEST(torch_allocates_on_the_requested_gpu)
{
    given_settings("MOCK_GPUS=2x8G");
    void *block = torch_alloc(MIB, 1, NULL);
    ck_assert_int_eq(mock_get_device(block), 1);
    torch_free(block, 0, 1, NULL); /* its size can be wrong */
    ck_assert(!vram_owns(block));
    ck_assert_ptr_null(torch_alloc(0, 1, NULL));
    torch_free(NULL, 0, 1, NULL);
}
END_TEST

START_TEST(a_tensor_used_on_another_stream_is_not_reused_early)
{
    given_settings("VRAM_LIMIT=4M");
    cudaStream_t own = new_stream();
    void *block = torch_alloc(4 * MIB, 0, own);
    mock_launch_write(new_stream(), block, 4 * MIB);
    torch_free(block, 4 * MIB, 0, own);
    ck_assert_ptr_eq(torch_alloc(4 * MIB, 0, own), block);
    mock_launch_write(own, block, 4 * MIB); /* aborts if the two are not ordered */
}
END_TEST

START_TEST(async_free_does_not_synchronize)
{
    cudaStream_t stream = new_stream();
    void *block = torch_alloc(4 * MIB, 0, stream);
    mock_launch_write(stream, block, 4 * MIB);
    torch_free_async(block, 4 * MIB, 0, stream);
    ck_assert_ptr_eq(torch_alloc(4 * MIB, 0, stream), block);
    ck_assert(mock_is_pending(block, 4 * MIB));
}
END_TEST

/* A tensor of `own` that `other` is still writing, freed. */
static void *free_block_in_use(size_t bytes, cudaStream_t own, cudaStream_t other)
{
    void *block = torch_alloc(bytes, 0, own);
    ck_assert_ptr_nonnull(block);
    mock_launch_write(other, block, bytes);
    torch_record_stream(block, other);
    torch_free_async(block, bytes, 0, own);
    return block;
}

/* Each allocation completes the deferred frees that are ready. */
static bool is_still_live(const void *block)
{
    torch_alloc(0, 0, NULL);
    return vram_owns(block);
}

static vram_stats get_stats(void)
{
    vram_stats stats;
    assert_ok(vram_device_stats(NULL, &stats));
    return stats;
}

START_TEST(a_recorded_block_is_reused_once_its_stream_has_finished)
{
    cudaStream_t own = new_stream();
    void *block = free_block_in_use(64 * MIB, own, new_stream());
    mock_launch_write(own, torch_alloc(64 * MIB, 0, own), 64 * MIB);
    ck_assert(mock_is_pending(block, 64 * MIB));
    mock_finish_work();
    ck_assert_ptr_eq(torch_alloc(64 * MIB, 0, own), block);
    ck_assert_uint_eq(get_stats().device_waits + get_stats().stream_waits, 0);
}
END_TEST

START_TEST(block_waits_for_each_of_its_recorded_streams_only)
{
    cudaStream_t own = new_stream(), slow = new_stream(), fast = new_stream();
    char *both = torch_alloc(MIB, 0, own);
    mock_launch_write(slow, both, 1);
    mock_launch_write(fast, both + 1, 1);
    torch_record_stream(both, fast);
    torch_record_stream(both + 1, slow); /* as a tensor made from a part of another */
    torch_record_stream(both, fast);
    torch_free_async(both, MIB, 0, own);
    void *one = free_block_in_use(MIB, own, fast);

    cudaStreamSynchronize(fast);
    ck_assert(is_still_live(both) && !is_still_live(one));
    cudaStreamSynchronize(slow);
    ck_assert(!is_still_live(both));
}
END_TEST

/* The kernel writes `result` on its own GPU, and is taken to read the block. */
static void *free_block_read_by_peer(cudaStream_t own, cudaStream_t peer, void *result)
{
    void *block = torch_alloc(4 * MIB, 0, own);
    mock_launch_write(peer, result, MIB);
    torch_record_stream(block, peer);
    torch_free_async(block, 4 * MIB, 0, own);
    return block;
}

START_TEST(a_recorded_stream_may_be_another_gpus)
{
    given_settings("MOCK_GPUS=2x8G", "VRAM_LIMIT=4M");
    cudaStream_t own = new_stream();
    ck_assert_int_eq(cudaSetDevice(1), cudaSuccess);
    cudaStream_t peer = new_stream();
    void *result = torch_alloc(MIB, 1, peer), *block = free_block_read_by_peer(own, peer, result);
    ck_assert(is_still_live(block));
    cudaStreamSynchronize(peer);
    ck_assert(!is_still_live(block));

    free_block_read_by_peer(own, peer, result);
    ck_assert_ptr_eq(torch_alloc(4 * MIB, 0, own), block); /* under pressure */
    ck_assert(!mock_is_pending(result, MIB));
}
END_TEST

START_TEST(recorded_default_stream_may_belong_to_another_gpu)
{
    given_settings("MOCK_GPUS=2x8G");
    void *result = torch_alloc(MIB, 1, NULL), *block = torch_alloc(4 * MIB, 0, NULL);
    ck_assert_int_eq(cudaSetDevice(1), cudaSuccess);
    mock_launch_write(NULL, result, MIB);
    ck_assert_int_eq(cudaSetDevice(0), cudaSuccess); /* record_stream does not make the stream's GPU current */
    torch_record_stream(block, NULL);
    torch_free_async(block, 4 * MIB, 0, NULL);
    ck_assert_int_eq(cudaDeviceSynchronize(), cudaSuccess);
    ck_assert(is_still_live(block));
    mock_finish_work();
    ck_assert(!is_still_live(block));
}
END_TEST

/* PyTorch's alternative to record_stream: the tensor's own stream waits for the other before its next allocation. */
START_TEST(freed_block_is_not_reused_by_a_third_stream)
{
    cudaStream_t own = new_stream(), side = new_stream(), third = new_stream();
    void *block = torch_alloc(200 * MIB, 0, own);
    mock_launch_write(side, block, 200 * MIB);
    torch_free_async(block, 200 * MIB, 0, own);
    ck_assert_int_eq(cudaStreamSynchronize(own), cudaSuccess);
    void *other = torch_alloc(200 * MIB, 0, third);
    ck_assert_ptr_ne(other, block);
    mock_launch_write(third, other, 200 * MIB);
    ck_assert_ptr_eq(torch_alloc(200 * MIB, 0, own), block);
}
END_TEST

START_TEST(stream_records_are_dropped_with_their_block_and_leak_no_event)
{
    cudaStream_t other = new_stream();
    int external;
    torch_record_stream(&external, other);
    torch_record_stream(NULL, other);
    ck_assert(!vram_owns(free_block_in_use(MIB, NULL, NULL)));

    void *block = torch_alloc(MIB, 0, NULL);
    torch_record_stream(block, other);
    torch_free(block, MIB, 0, NULL);
    torch_reset();
    block = torch_alloc(MIB, 0, NULL);
    torch_free_async(block, MIB, 0, NULL);
    ck_assert(!vram_owns(block));

    cudaDeviceSynchronize();
    size_t events = mock_count_events();
    for (int i = 0; i < 100; i++) {
        cudaDeviceSynchronize();
        free_block_in_use(MIB, NULL, other);
    }
    ck_assert_uint_le(mock_count_events(), events + 4);
}
END_TEST

START_TEST(no_event_is_recorded_on_a_capturing_stream)
{
    cudaGraph_t graph;
    cudaStream_t own = new_stream(), other = new_stream();
    void *block = torch_alloc(MIB, 0, own);
    mock_launch_write(other, block, MIB);
    torch_record_stream(block, other);
    ck_assert_int_eq(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal), cudaSuccess);
    torch_free_async(block, MIB, 0, own);
    ck_assert(is_still_live(block));
    ck_assert_int_eq(cudaStreamEndCapture(other, &graph), cudaSuccess);
    ck_assert(is_still_live(block));
    mock_finish_work();
    ck_assert(!is_still_live(block));
    cudaGraphDestroy(graph);
}
END_TEST

START_TEST(empty_cache_releases_blocks_with_deferred_frees)
{
    torch_reset();
    assert_ok(vram_set_growth(VRAM_ALL_GPUS, true)); /* that fixed no setting */
    free_block_in_use(MIB, NULL, new_stream());
    torch_reset();
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
}
END_TEST

START_TEST(memory_fraction_limits_one_gpu)
{
    given_settings("MOCK_GPUS=2x8G");
    torch_set_fraction(0.25, 1);
    capture_stderr();
    ck_assert_ptr_null(torch_alloc(3 * GIB, 1, NULL));
    assert_contains(captured_stderr(), "limit");
    ck_assert_ptr_nonnull(torch_alloc(3 * GIB, 0, NULL));
}
END_TEST

static void *allocate_on_named_thread(void *name)
{
    vram_pointer_info info;
    pthread_setname_np(pthread_self(), name);
    assert_ok(vram_pointer_describe(torch_alloc(1, 0, NULL), &info));
    return (void *)info.tag;
}

static const char *get_tag_on_thread(const char *thread_name)
{
    pthread_t thread;
    void *tag;
    ck_assert_int_eq(pthread_create(&thread, NULL, allocate_on_named_thread, (void *)thread_name), 0);
    pthread_join(thread, &tag);
    return tag;
}

START_TEST(only_autograd_threads_inherit_the_backward_tag)
{
    vram_torch_tag_backward("backward");
    ck_assert_pstr_eq(get_tag_on_thread("pt_autograd_0"), "backward");
    ck_assert_pstr_eq(get_tag_on_thread("loader"), NULL);
    vram_torch_tag_backward(NULL);
    ck_assert_pstr_eq(get_tag_on_thread("pt_autograd_0"), NULL);
}
END_TEST

static void *run_backward_passes(void *is_done)
{
    pthread_setname_np(pthread_self(), "pt_autograd_0");
    while (!*(atomic_bool *)is_done) {
        void *block = torch_alloc(4096, 0, NULL);
        torch_record_stream(block, cudaStreamPerThread);
        torch_free_async(block, 4096, 0, NULL);
    }
    return NULL;
}

START_TEST(forked_child_inherits_no_locked_mutex)
{
    enum { FORK_COUNT = 200, TAG_BYTES = 1 << 16 }; /* a long tag widens the critical section that copies it */
    static char tag[TAG_BYTES];
    pthread_t thread;
    atomic_bool is_done = false;
    given_settings("VRAM_SIMULATE=1G");
    vram_torch_tag_backward(memset(tag, 'x', sizeof tag - 1));
    ck_assert_int_eq(pthread_create(&thread, NULL, run_backward_passes, &is_done), 0);
    for (int i = 0; i < FORK_COUNT; i++) {
        int wait_status;
        pid_t child = fork();
        if (child == 0) {
            signal(SIGALRM, SIG_DFL);
            alarm(30);
            vram_torch_tag_backward("loader");
            torch_free_async(NULL, 0, 0, NULL);
            _exit(0);
        }
        ck_assert_int_eq(waitpid(child, &wait_status, 0), child);
        ck_assert_int_eq(wait_status, 0);
    }
    is_done = true;
    pthread_join(thread, NULL);
}
END_TEST

START_TEST(deferred_free_is_reclaimed_before_an_allocation_fails)
{
    given_settings("VRAM_LIMIT=4M");
    cudaStream_t own = new_stream();
    void *block = free_block_in_use(4 * MIB, own, new_stream());
    ck_assert_ptr_eq(torch_alloc(4 * MIB, 0, own), block);
    mock_launch_write(own, block, 4 * MIB);
    ck_assert_uint_eq(get_stats().failures, 0);
}
END_TEST

START_TEST(block_allocated_in_a_capture_is_retained_by_the_graph)
{
    cudaGraph_t graph;
    cudaStream_t stream = new_stream();
    ck_assert_int_eq(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    void *block = torch_alloc(MIB, 0, stream);
    ck_assert_ptr_nonnull(block);
    torch_free_async(block, MIB, 0, stream);
    ck_assert_int_eq(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    ck_assert_ptr_ne(torch_alloc(MIB, 0, stream), block);
    cudaGraphDestroy(graph);
}
END_TEST

START_TEST(synchronization_under_memory_pressure_is_capture_safe)
{
    cudaGraph_t graph;
    given_settings("VRAM_LIMIT=4M");
    cudaStream_t own = new_stream(), capturing = new_stream();
    free_block_in_use(4 * MIB, own, new_stream());
    ck_assert_int_eq(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed), cudaSuccess);
    ck_assert_ptr_nonnull(torch_alloc(4 * MIB, 0, own));
    ck_assert_int_eq(cudaStreamEndCapture(capturing, &graph), cudaSuccess);
    cudaGraphDestroy(graph);
}
END_TEST

START_TEST(hypre_hook_returns_a_block_or_null)
{
    void *block, *failed = &block;
    given_settings("VRAM_LIMIT=4M");
    capture_stderr();
    hypre_alloc(&block, 4 * MIB);
    ck_assert(vram_owns(block));
    hypre_alloc(&failed, 1);
    ck_assert_ptr_null(failed);
    assert_contains(captured_stderr(), "VRAM_LIMIT");
    hypre_free(block);
    ck_assert(!vram_owns(block));
}
END_TEST

START_TEST(cudss_hooks_are_stream_ordered)
{
    void *block, *again;
    cudaStream_t stream = new_stream();
    given_settings("VRAM_LIMIT=4M");
    ck_assert_int_eq(cudss.device_alloc(cudss.ctx, &block, 4 * MIB, stream), 0);
    ck_assert_uint_eq((uintptr_t)block % 256, 0);
    mock_launch_write(stream, block, 4 * MIB);
    ck_assert_int_eq(cudss.device_free(cudss.ctx, block, 4 * MIB, stream), 0);
    ck_assert_int_eq(cudss.device_alloc(cudss.ctx, &again, 4 * MIB, stream), 0);
    ck_assert(again == block && mock_is_pending(block, 4 * MIB));
    capture_stderr();
    ck_assert_int_ne(cudss.device_alloc(cudss.ctx, &again, 1, stream), 0);
}
END_TEST

START_TEST(negative_size_is_rejected)
{
    void *block = &block;
    assert_fails(vram_malloc_signed(&block, -1, 0, VRAM_FLOAT), VRAM_ERR_INVALID_ARGUMENT, "negative");
    ck_assert_ptr_null(block);
    assert_fails(vram_malloc_signed(&block, 1, INT64_MIN, VRAM_CHAR), VRAM_ERR_INVALID_ARGUMENT, "negative");
    assert_ok(vram_malloc_signed(&block, 2, 3, VRAM_FLOAT));
    ck_assert(vram_owns((char *)block + 23));
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "adapters", torch_allocates_on_the_requested_gpu, a_tensor_used_on_another_stream_is_not_reused_early,
        async_free_does_not_synchronize, a_recorded_block_is_reused_once_its_stream_has_finished,
        block_waits_for_each_of_its_recorded_streams_only, a_recorded_stream_may_be_another_gpus,
        stream_records_are_dropped_with_their_block_and_leak_no_event, no_event_is_recorded_on_a_capturing_stream,
        empty_cache_releases_blocks_with_deferred_frees, memory_fraction_limits_one_gpu,
        only_autograd_threads_inherit_the_backward_tag, deferred_free_is_reclaimed_before_an_allocation_fails,
        block_allocated_in_a_capture_is_retained_by_the_graph, synchronization_under_memory_pressure_is_capture_safe,
        hypre_hook_returns_a_block_or_null, cudss_hooks_are_stream_ordered, negative_size_is_rejected,
        recorded_default_stream_may_belong_to_another_gpu, forked_child_inherits_no_locked_mutex,
        freed_block_is_not_reused_by_a_third_stream);
}
