/* A linked libvram and the preloaded library keep one log and one limit, and count no byte twice. */
#include "fixture.h"

#include <pthread.h>
#include <stdatomic.h>

#define ALLOCATED "Allocated DeviceData"

static void *allocate_from_pool(size_t bytes)
{
    void *block;
    assert_ok(vram_malloc(&block, bytes));
    return block;
}

START_TEST(counters_are_summed_and_regions_are_not_logged_as_blocks)
{
    given_a_gpu("VRAM_LIMIT=");
    CUdeviceptr early = allocate(1000);
    captured_stderr();
    allocate_from_pool(20);
    const char *text = captured_stderr();
    ck_assert(count_of(text, ALLOCATED) == 1 && count_of(text, "Live buffer") == 0 && !strstr(text, "libvram log"));
    assert_contains(text, "Live = 1020; ");
    assert_ok(vram_tag_push("solver"));
    allocate(300);
    assert_logged(ALLOCATED, "Kind = driver", "Live = 1320; ", "Tag = solver");
    assert_driver(cuMemFree(early));
    assert_logged("Freed", "Live = 320; ");

    vram_stats stats;
    assert_ok(vram_device_stats(NULL, &stats));
    ck_assert_uint_eq(stats.live_bytes, 20);
}
END_TEST

START_TEST(external_allocation_is_not_untracked_memory)
{
    given_a_gpu("MOCK_CONTEXT=100M");
    allocate_from_pool(MIB);
    allocate(GIB);
    captured_stderr();
    mock_set_other_process(0, 77, 50 * MIB, "rival");
    assert_ok(vram_mark("step"));
    assert_logged("libvram outside", "Bytes = 157286400");
}
END_TEST

static void assert_limit_is_shared(void)
{
    CUdeviceptr theirs = allocate(60 * MIB);
    assert_fails(vram_malloc(&(void *){NULL}, 50 * MIB), VRAM_ERR_OUT_OF_MEMORY, "with 60 MiB in use");
    assert_contains(vram_last_error(), "cause: limit");
    void *ours = allocate_from_pool(40 * MIB);
    captured_stderr();
    ck_assert_int_eq(cuMemAlloc(&(CUdeviceptr){0}, MIB), CUDA_ERROR_OUT_OF_MEMORY);
    const char *text = captured_stderr();
    ck_assert_uint_eq(count_of(text, "Failed DeviceId = 0"), 1);

    assert_ok(vram_free(ours));
    allocate(40 * MIB); /* for which the pool gives its region back */
    assert_driver(cuMemFree(theirs));
    allocate_from_pool(60 * MIB);
    ck_assert_uint_eq(mock_get_peak_bytes(0), 100 * MIB);
}

START_TEST(pool_and_driver_calls_share_one_limit)
{
    given_a_gpu("VRAM_LIMIT=100M");
    assert_limit_is_shared();
}
END_TEST

START_TEST(virtual_pool_and_driver_calls_share_one_limit)
{
    given_a_gpu("VRAM_LIMIT=100M", "VRAM_VIRTUAL=on");
    assert_limit_is_shared();
}
END_TEST

START_TEST(a_fraction_is_taken_once)
{
    given_a_gpu("VRAM_FRACTION=0.5");
    struct cudaDeviceProp properties;
    ck_assert_int_eq(cudaGetDeviceProperties(&properties, 0), cudaSuccess);
    ck_assert_uint_eq(properties.totalGlobalMem, 8 * GIB);
    allocate_from_pool(8 * GIB);
}
END_TEST

START_TEST(setters_work_after_external_allocations_and_limit_them)
{
    given_a_gpu("VRAM_TRACE=", "MOCK_GPUS=2x16G");
    use_gpu(1);
    allocate(3 * MIB);
    assert_driver(cuMemAllocHost(&(void *){NULL}, 70));
    assert_ok(vram_set_option("VRAM_VISIBLE_GPUS", "1"));
    assert_ok(vram_set_limit(0, 10 * MIB));
    allocate_from_pool(4 * MIB);
    ck_assert_int_eq(cuMemAlloc(&(CUdeviceptr){0}, 4 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    captured_stderr();

    assert_ok(vram_set_option("VRAM_TRACE", "2"));
    const char *text = captured_stderr();
    ck_assert_uint_eq(count_of(text, "Live buffer"), 3);
    assert_contains(text, "on DeviceId = -2");
    allocate(MIB);
    assert_logged(ALLOCATED, "DeviceId = 0", "Live = 8388608; ");
    use_gpu(0);
    allocate(GIB);
}
END_TEST

START_TEST(pinned_and_managed_memory_share_counters_and_limits)
{
    given_a_gpu("VRAM_PINNED_LIMIT=8M");
    void *pinned, *managed;
    assert_ok(vram_malloc_pinned(&pinned, 4 * MIB));
    assert_ok(vram_malloc_managed(&managed, 100));
    captured_stderr();
    assert_driver(cuMemAllocManaged(&(CUdeviceptr){0}, 20, CU_MEM_ATTACH_GLOBAL));
    assert_logged(ALLOCATED, "DeviceId = -3", "Live = 120; ");
    ck_assert_int_eq(cuMemAllocHost(&pinned, 5 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
}
END_TEST

static atomic_bool done;

static void *allocate_externally_until_done(void *unused)
{
    use_gpu(0);
    for (CUdeviceptr address; !done;) {
        if (cuMemAlloc(&address, 6 * MIB) == CUDA_SUCCESS)
            assert_driver(cuMemFree(address));
    }
    return unused;
}

START_TEST(another_thread_allocates_while_the_library_starts_grows_and_shuts_down)
{
    given_a_gpu("VRAM_LIMIT=10M", "VRAM_TRACE_FILE=run.log");
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_externally_until_done, NULL);
    for (int round = 0; round < 100; round++) {
        void *block;
        vram_status status = vram_malloc(&block, 6 * MIB);
        ck_assert(status == VRAM_OK || status == VRAM_ERR_OUT_OF_MEMORY);
        assert_ok(vram_free(block));
        assert_ok(round % 4 ? VRAM_OK : vram_shutdown());
    }
    done = true;
    pthread_join(thread, NULL);
    ck_assert_uint_le(mock_get_peak_bytes(0), 10 * MIB);
    allocate(10 * MIB);
}
END_TEST

int main(void)
{
    return RUN_TESTS("preloaded and linked", counters_are_summed_and_regions_are_not_logged_as_blocks,
                     external_allocation_is_not_untracked_memory, pool_and_driver_calls_share_one_limit,
                     virtual_pool_and_driver_calls_share_one_limit, a_fraction_is_taken_once,
                     setters_work_after_external_allocations_and_limit_them,
                     pinned_and_managed_memory_share_counters_and_limits,
                     another_thread_allocates_while_the_library_starts_grows_and_shuts_down);
}
