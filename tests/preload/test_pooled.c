/* With VRAM_POOL=on, the hooks serve an unmodified program's allocations from the pool. */
#include "fixture.h"

#include "support/streams.h"

#include <pthread.h>
#include <stdlib.h>

#define given_a_pooled_gpu(...) given_a_gpu("VRAM_POOL=on", __VA_ARGS__)

static void *allocate_in_runtime(size_t bytes)
{
    void *block;
    assert_cuda(cudaMalloc(&block, bytes));
    return block;
}

START_TEST(repeated_pairs_make_one_driver_allocation)
{
    given_a_pooled_gpu("VRAM_TRACE=0");
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 100; i++) {
        void *block = allocate_in_runtime(4 * KIB);
        size_t pitch;
        ck_assert(vram_owns(block));
        assert_cuda(cudaFree(block));
        assert_cuda(cudaMallocAsync(&block, 4 * KIB, stream));
        assert_cuda(cudaFreeAsync(block, stream));
        assert_cuda(cudaMallocPitch(&block, &pitch, 600, 4));
        ck_assert(pitch == 1024 && vram_owns(block));
        assert_cuda(cudaFree(block));
    }
    ck_assert_uint_eq(mock_count_calls("cudaMalloc"), 1);
    ck_assert_uint_eq(mock_count_calls("cudaMallocAsync") + mock_count_calls("cudaMallocPitch"), 0);
}
END_TEST

/* The tracker of streams and captures starts only with a runtime's own cuInit. */
static void start_through_runtime(const char *setting)
{
    given_settings("LD_PRELOAD=libvram_preload.so", "VRAM_POOL=on", "MOCK_GPUS=2x16G", setting);
    assert_cuda(cudaFree(allocate_in_runtime(KIB)));
    mock_reset_calls();
}

static uint64_t count_synchronizations(void)
{
    return mock_count_calls("cudaDeviceSynchronize") + mock_count_calls("cudaFreeOneByte") +
           mock_count_calls("cudaFree");
}

/* Returns the last block, which is freed with a kernel on the legacy stream still writing it. */
static void *run_kernels_between_pairs(int count)
{
    void *block = NULL;
    for (int i = 0; i < count; i++) {
        block = allocate_in_runtime(4 * KIB);
        mock_launch_write(NULL, block, 4 * KIB);
        assert_cuda(cudaFree(block));
    }
    return block;
}

START_TEST(free_costs_one_synchronization_and_no_driver_allocation)
{
    start_through_runtime("VRAM_FREE_SYNC=on");
    run_kernels_between_pairs(100);
    ck_assert_uint_eq(count_synchronizations(), 100);
    ck_assert_uint_eq(mock_count_calls("cudaMalloc") + mock_count_calls("cudaMallocOneByte"), 0);
}
END_TEST

START_TEST(without_free_sync_legacy_stream_never_synchronizes_until_a_stream_is_created)
{
    start_through_runtime("VRAM_FREE_SYNC=off");
    void *block = run_kernels_between_pairs(100);
    ck_assert_uint_eq(count_synchronizations(), 0);
    ck_assert(allocate_in_runtime(4 * KIB) == block && mock_is_pending(block, 4 * KIB));

    cudaStream_t streams[] = {new_stream(), new_stream()};
    mock_launch_write(streams[0], block, 4 * KIB); /* a violation if it can race with the block's last owner */
    for (int i = 0; i < 100; i++) {
        assert_cuda(cudaFree(block));
        block = allocate_in_runtime(4 * KIB);
        mock_launch_write(streams[i % 2], block, 4 * KIB);
    }
    ck_assert_uint_lt(count_synchronizations(), 100);
}
END_TEST

static void *allocate_pending_block(void)
{
    start_through_runtime("VRAM_FREE_SYNC=off");
    run_kernels_between_pairs(2);
    void *block = allocate_in_runtime(4 * KIB);
    ck_assert(mock_is_pending(block, 4 * KIB));
    return block;
}

START_TEST(without_free_sync_an_export_synchronizes)
{
    void *block = allocate_pending_block();
    assert_cuda(cudaIpcGetMemHandle(&(cudaIpcMemHandle_t){0}, block));
    ck_assert(!mock_is_pending(block, 4 * KIB));
}
END_TEST

START_TEST(without_free_sync_a_second_gpu_synchronizes)
{
    void *block = allocate_pending_block();
    use_gpu(0);
    ck_assert(mock_is_pending(block, 4 * KIB));
    use_gpu(1);
    ck_assert(!mock_is_pending(block, 4 * KIB));
}
END_TEST

START_TEST(nothing_is_pooled_unless_requested)
{
    given_a_gpu("VRAM_POOL=");
    ck_assert(!vram_in_pool(allocate_in_runtime(KIB)));
}
END_TEST

START_TEST(caller_that_links_driver_is_logged_and_not_pooled)
{
    given_a_pooled_gpu("VRAM_LIMIT=");
    allocate_in_runtime(100);
    assert_logged("Allocated DeviceData", "Bytes = 100; ", "/test_pooled+0x");
    ck_assert(!vram_in_pool((void *)allocate(20)));
    assert_logged("Allocated DeviceData", "Kind = driver", "Live = 120; ");
}
END_TEST

START_TEST(free_synchronizes_and_frees_only_its_block)
{
    given_a_pooled_gpu("VRAM_TRACE=0");
    void *first = allocate_in_runtime(KIB), *second = allocate_in_runtime(KIB);
    mock_launch_write(new_stream(), second, KIB);
    assert_driver(cuMemFree((CUdeviceptr)first));
    ck_assert(!mock_is_pending(second, KIB) && !vram_owns(first));
    ck_assert_int_eq(cudaFree(first), cudaErrorInvalidValue);
    assert_cuda(cudaMemset(second, 0, KIB));
}
END_TEST

START_TEST(fixed_reservation_of_fraction_is_what_size_queries_show)
{
    size_t free_bytes, total_bytes;
    given_a_pooled_gpu("VRAM_FRACTION=0.25", "VRAM_GROWTH=off");
    allocate_in_runtime(GIB);
    ck_assert_uint_eq(mock_get_allocated_bytes(0) / MIB, 4096);
    assert_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
    ck_assert(free_bytes == 3 * GIB && total_bytes == 4 * GIB);
    allocate_in_runtime(free_bytes);
    ck_assert_int_eq(cudaMalloc(&(void *){NULL}, 1), cudaErrorMemoryAllocation);
}
END_TEST

static void exceed_limit(void)
{
    given_a_pooled_gpu("VRAM_LIMIT=100M");
    ck_assert_int_eq(cudaMalloc(&(void *){NULL}, 101 * MIB), cudaErrorMemoryAllocation);
}

START_TEST(pooled_failure_is_explained_only_if_it_was_fatal)
{
    assert_contains(run_in_child(exceed_limit, 1), "vram: gpu:0 is out of memory");
    const char *text = run_in_child(exceed_limit, 0);
    ck_assert(count_of(text, "Failed DeviceId") == 1 && !strstr(text, "vram: ") && !strstr(text, "Quiet"));
}
END_TEST

START_TEST(hidden_gpu_and_pushed_cpu_do_not_change_the_device)
{
    given_a_pooled_gpu("MOCK_GPUS=2x16G", "VRAM_VISIBLE_GPUS=1");
    void *hidden = allocate_in_runtime(KIB);
    ck_assert(!vram_in_pool(hidden) && mock_get_device(hidden) == 0);
    assert_ok(vram_device_push(device_named("cpu:0")));
    assert_cuda(cudaSetDevice(1));
    void *visible = allocate_in_runtime(KIB);
    ck_assert(vram_owns(visible) && mock_get_device(visible) == 1);
}
END_TEST

static bool free_cache(vram_device *device, size_t bytes, void *cache)
{
    (void)device, (void)bytes;
    return cudaFree(cache) == cudaSuccess;
}

START_TEST(oom_callback_may_free_through_the_runtime)
{
    given_a_pooled_gpu("VRAM_LIMIT=100M");
    void *cache = allocate_in_runtime(60 * MIB);
    assert_ok(vram_set_oom_callback(free_cache, cache));
    assert_cuda(cudaMemset(allocate_in_runtime(60 * MIB), 0, KIB));
}
END_TEST

static void *allocate_and_free_repeatedly(void *unused)
{
    for (int i = 0; i < 300; i++)
        assert_cuda(cudaFree(allocate_in_runtime(MIB)));
    return unused;
}

START_TEST(shutdown_may_race_with_other_libraries_calls)
{
    pthread_t threads[2];
    given_a_pooled_gpu("VRAM_TRACE_FILE=run.log");
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, allocate_and_free_repeatedly, NULL);
    for (int i = 0; i < 100; i++) {
        vram_status status = vram_shutdown();
        ck_assert(status == VRAM_OK || status == VRAM_ERR_BUSY);
        sched_yield();
    }
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("pooled under the preload", repeated_pairs_make_one_driver_allocation,
                     nothing_is_pooled_unless_requested, free_costs_one_synchronization_and_no_driver_allocation,
                     without_free_sync_legacy_stream_never_synchronizes_until_a_stream_is_created,
                     without_free_sync_an_export_synchronizes, without_free_sync_a_second_gpu_synchronizes,
                     caller_that_links_driver_is_logged_and_not_pooled, free_synchronizes_and_frees_only_its_block,
                     fixed_reservation_of_fraction_is_what_size_queries_show,
                     pooled_failure_is_explained_only_if_it_was_fatal,
                     hidden_gpu_and_pushed_cpu_do_not_change_the_device, oom_callback_may_free_through_the_runtime,
                     shutdown_may_race_with_other_libraries_calls);
}
