/* Untraced, a warm async call under the hooks goes straight to the pool. It must differ from the full path in nothing
 * but its cost. */
#include "fixture.h"

#include "support/streams.h"

#include <pthread.h>
#include <string.h>

enum { WARM_PAIR_COUNT = 4 };

static vram_pointer_info allocate_and_describe(cudaStream_t stream)
{
    void *block = NULL;
    vram_pointer_info info;
    assert_cuda(cudaMallocAsync(&block, 4 * KIB, stream));
    assert_ok(vram_pointer_describe(block, &info));
    assert_cuda(cudaFreeAsync(block, stream));
    return info;
}

static vram_pointer_info run_warm_pairs(cudaStream_t stream)
{
    for (int i = 1; i < WARM_PAIR_COUNT; i++)
        allocate_and_describe(stream);
    return allocate_and_describe(stream);
}

static void start_untraced(const char *setting)
{
    given_settings("LD_PRELOAD=libvram_preload.so", "VRAM_POOL=on", setting);
    run_warm_pairs(NULL);
}

static vram_device *find_device(const char *name)
{
    vram_device *device = NULL;
    assert_ok(vram_device_find(name, &device));
    return device;
}

static const char *get_site_of_other_caller(void)
{
    void *block = NULL;
    vram_pointer_info info;
    assert_cuda(cudaMallocAsync(&block, KIB, NULL));
    assert_ok(vram_pointer_describe(block, &info));
    return info.site;
}

START_TEST(site_is_the_caller_of_the_runtime)
{
    start_untraced("MOCK_GPUS=16G");
    const char *first_other_site = get_site_of_other_caller();
    for (int i = 0; i < WARM_PAIR_COUNT; i++) {
        const char *site = allocate_and_describe(NULL).site;
        ck_assert_ptr_nonnull(strstr(site, "/test_fast_path+0x"));
        ck_assert_str_ne(site, first_other_site);
        ck_assert_ptr_nonnull(strstr(get_site_of_other_caller(), "/test_fast_path+0x"));
    }
}
END_TEST

START_TEST(block_is_on_the_gpu_of_the_stream)
{
    start_untraced("MOCK_GPUS=2x16G");
    cudaStream_t first_stream = new_stream();
    assert_cuda(cudaSetDevice(1));
    cudaStream_t second_stream = new_stream();
    ck_assert(run_warm_pairs(NULL).device == find_device("gpu:1"));
    ck_assert(run_warm_pairs(cudaStreamPerThread).device == find_device("gpu:1"));
    ck_assert(run_warm_pairs(first_stream).device == find_device("gpu:0"));
    assert_cuda(cudaSetDevice(0));
    ck_assert(run_warm_pairs(NULL).device == find_device("gpu:0"));
    ck_assert(run_warm_pairs(second_stream).device == find_device("gpu:1"));
}
END_TEST

START_TEST(pushed_tag_and_partition_apply)
{
    start_untraced("VRAM_PARTITIONS=1G,1G");
    assert_ok(vram_tag_push("assembly"));
    ck_assert_pstr_eq(run_warm_pairs(NULL).tag, "assembly");
    assert_ok(vram_tag_pop());
    assert_ok(vram_device_push(find_device("gpu:1")));
    ck_assert(run_warm_pairs(NULL).device == find_device("gpu:1"));
}
END_TEST

START_TEST(caller_that_links_driver_is_not_pooled)
{
    start_untraced("MOCK_GPUS=16G");
    for (int i = 0; i < WARM_PAIR_COUNT; i++) {
        CUdeviceptr block = 0;
        assert_driver(cuMemAllocAsync(&block, 4 * KIB, NULL));
        ck_assert(!vram_in_pool((void *)block));
        assert_driver(cuMemFreeAsync(block, NULL));
    }
}
END_TEST

START_TEST(captured_allocation_belongs_to_the_graph)
{
    start_untraced("MOCK_GPUS=16G");
    cudaStream_t stream = new_stream();
    void *block = NULL;
    run_warm_pairs(stream);
    assert_cuda(cudaMallocAsync(&block, 4 * KIB, capturing(stream)));
    ck_assert(!vram_in_pool(block));
    assert_cuda(cudaFreeAsync(block, stream));
    end_capture(stream);
}
END_TEST

static void *allocate_and_free_repeatedly(void *unused)
{
    for (int i = 0; i < 2000; i++) {
        void *block = NULL;
        assert_cuda(cudaMallocAsync(&block, 4 * KIB, NULL));
        assert_cuda(cudaFreeAsync(block, NULL));
        assert_cuda(cudaFreeAsync(NULL, NULL));
    }
    return unused;
}

START_TEST(shutdown_may_race_with_it)
{
    pthread_t thread;
    start_untraced("MOCK_GPUS=16G");
    pthread_create(&thread, NULL, allocate_and_free_repeatedly, NULL);
    for (int i = 0; i < 200; i++) {
        vram_status status = vram_shutdown();
        ck_assert(status == VRAM_OK || status == VRAM_ERR_BUSY);
        sched_yield();
    }
    pthread_join(thread, NULL);
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("the hooks' fast path", site_is_the_caller_of_the_runtime, block_is_on_the_gpu_of_the_stream,
                     pushed_tag_and_partition_apply, caller_that_links_driver_is_not_pooled,
                     captured_allocation_belongs_to_the_graph, shutdown_may_race_with_it);
}
