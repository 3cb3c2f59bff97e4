/* The limit holds for every kind of GPU memory and any number of threads, and programs are told of it. */
#include "fixture.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define assert_out_of_memory(call) ck_assert_int_eq(call, CUDA_ERROR_OUT_OF_MEMORY)

START_TEST(request_over_limit_returns_driver_error_and_is_logged)
{
    given_a_gpu("VRAM_LIMIT=100M");
    CUdeviceptr held = allocate(60 * MIB), untouched = 7;
    captured_stderr();
    mock_reset_calls();
    assert_out_of_memory(cuMemAlloc(&untouched, 40 * MIB + 1));
    ck_assert(untouched == 7 && mock_count_calls("cudaMalloc") == 0);
    const char *text = captured_stderr();
    assert_contains(text, "Cause = limit; Used = 62914560");
    ck_assert_ptr_null(strstr(text, "vram: "));

    allocate(40 * MIB);
    assert_driver(cuMemFree(held));
    allocate(60 * MIB);
}
END_TEST

static void exceed_limit(void)
{
    given_a_gpu("VRAM_LIMIT=100M");
    allocate(60 * MIB);
    assert_out_of_memory(cuMemAlloc(&(CUdeviceptr){0}, 40 * MIB + 1));
}

static void exceed_limit_and_abort(void)
{
    exceed_limit();
    abort();
}

static void exceed_limit_and_recover(void)
{
    given_a_gpu("VRAM_LIMIT=100M");
    CUdeviceptr cache = allocate(60 * MIB);
    assert_out_of_memory(cuMemAlloc(&(CUdeviceptr){0}, 50 * MIB));
    assert_driver(cuMemFree(cache));
    allocate(50 * MIB);
}

START_TEST(failure_is_explained_only_if_it_was_fatal)
{
    const char *text = run_in_child(exceed_limit, 1);
    assert_contains(text, "vram: gpu:0 is out of memory");
    assert_contains(text, " MiB in 1 block from ");
    assert_contains(text, "Memory: live 60 MiB, reserved 60 MiB, limit 100 MiB, GPU 16 GiB\n");
    assert_contains(text, " less, or set VRAM_LIMIT=");
    assert_contains(run_in_child(exceed_limit_and_abort, 128 + SIGABRT), "vram: gpu:0 is out of memory");
    ck_assert_ptr_null(strstr(run_in_child(exceed_limit, 0), "vram: "));
    ck_assert_ptr_null(strstr(run_in_child(exceed_limit_and_recover, 1), "vram: "));
}
END_TEST

START_TEST(limit_covers_every_kind_of_gpu_memory_and_no_other)
{
    given_a_gpu("VRAM_LIMIT=8M", "MOCK_GPUS=2x16G");
    CUdeviceptr address;
    CUarray array;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp on_gpu = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUDA_ARRAY_DESCRIPTOR shape = {1024, 512, CU_AD_FORMAT_FLOAT, 1};
    for (int round = 0; round < 2; round++) {
        CUresult expected = round ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
        ck_assert_int_eq(cuMemAllocPitch(&address, &(size_t){0}, 1000, 2048, 4), expected);
        ck_assert_int_eq(cuMemAllocAsync(&address, 2 * MIB, NULL), expected);
        ck_assert_int_eq(cuArrayCreate(&array, &shape), expected);
        ck_assert_int_eq(cuMemCreate(&handle, 2 * MIB, &on_gpu, 0), expected);
    }
    assert_out_of_memory(cuMemAlloc(&address, 1));
    assert_out_of_memory(cuMemAlloc(&address, SIZE_MAX));
    assert_driver(cuMemAllocManaged(&address, 64 * MIB, CU_MEM_ATTACH_GLOBAL));
    assert_driver(cuMemAllocHost(&(void *){NULL}, 64 * MIB));
    use_gpu(1);
    allocate(8 * MIB);
}
END_TEST

START_TEST(what_the_drivers_pools_keep_counts_until_it_is_trimmed)
{
    given_a_gpu("VRAM_LIMIT=100M");
    CUmemoryPool pool;
    CUdeviceptr address;
    assert_driver(cuDeviceGetDefaultMemPool(&pool, 0));
    assert_driver(cuMemAllocAsync(&address, 10 * MIB, NULL));
    mock_set_idle_bytes(pool, 80 * MIB);
    assert_driver(cuMemFree(allocate(50 * MIB)));
    mock_set_idle_bytes(pool, 80 * MIB);
    assert_out_of_memory(cuMemAlloc(&address, 81 * MIB));
}
END_TEST

START_TEST(a_block_from_a_pool_counts_on_the_pools_gpu)
{
    given_a_gpu("VRAM_LIMIT=10M", "MOCK_GPUS=3x16G");
    CUmemoryPool created, by_default;
    CUdeviceptr address;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 1}};
    assert_driver(cuMemPoolCreate(&created, &properties));
    assert_driver(cuDeviceGetDefaultMemPool(&by_default, 2));
    allocate(10 * MIB);
    captured_stderr();
    assert_driver(cuMemAllocFromPoolAsync(&address, 10 * MIB, created, NULL));
    assert_logged("Allocated DeviceData", "DeviceId = 1");
    assert_driver(cuMemAllocFromPoolAsync(&address, 10 * MIB, by_default, NULL));
    assert_logged("Allocated DeviceData", "DeviceId = 2");
    assert_out_of_memory(cuMemAllocFromPoolAsync(&address, 1, created, NULL));
}
END_TEST

START_TEST(pinned_and_managed_memory_have_separate_limits)
{
    given_a_gpu("VRAM_PINNED_LIMIT=1M", "VRAM_MANAGED_LIMIT=2M");
    assert_driver(cuMemAllocHost(&(void *){NULL}, MIB));
    assert_out_of_memory(cuMemHostAlloc(&(void *){NULL}, 1, 0));
    assert_logged("Failed", "DeviceId = -2", "Cause = limit");
    assert_driver(cuMemAllocManaged(&(CUdeviceptr){0}, 2 * MIB, CU_MEM_ATTACH_GLOBAL));
    assert_out_of_memory(cuMemAllocManaged(&(CUdeviceptr){0}, 1, CU_MEM_ATTACH_GLOBAL));
    allocate(GIB);
}
END_TEST

START_TEST(size_queries_show_the_limit)
{
    given_a_gpu("VRAM_FRACTION=0.25", "VRAM_TRACE=0");
    size_t free_bytes, total_bytes;
    allocate(GIB);
    assert_driver(cuDeviceTotalMem(&total_bytes, 0));
    ck_assert_uint_eq(total_bytes, 4 * GIB);
    assert_driver(cuMemGetInfo(&free_bytes, &total_bytes));
    ck_assert(free_bytes == 3 * GIB && total_bytes == 4 * GIB);
    mock_set_other_process(0, 77, 14 * GIB, "rival");
    assert_driver(cuMemGetInfo(&free_bytes, &total_bytes));
    ck_assert_uint_eq(free_bytes, 768 * MIB);
    ck_assert_str_eq(captured_stderr(), "");
}
END_TEST

START_TEST(failed_driver_call_is_not_charged)
{
    given_a_gpu("VRAM_LIMIT=10M");
    mock_fail_once("cudaMalloc", 1, cudaErrorMemoryAllocation);
    assert_out_of_memory(cuMemAlloc(&(CUdeviceptr){0}, 10 * MIB));
    allocate(10 * MIB);
    assert_driver(cuDevicePrimaryCtxReset(0));
    use_gpu(0);
    allocate(10 * MIB);
}
END_TEST

START_TEST(a_bad_setting_is_named_and_never_ignored)
{
    given_a_gpu("VRAM_LIMIT=4096", "VRAM_FRACTON=0.5");
    ck_assert_int_eq(cuMemAlloc(&(CUdeviceptr){0}, 1), CUDA_ERROR_INVALID_VALUE);
    ck_assert_int_eq(cuMemAlloc(&(CUdeviceptr){0}, 1), CUDA_ERROR_INVALID_VALUE);
    const char *text = captured_stderr();
    ck_assert_uint_eq(count_of(text, "VRAM_LIMIT=\"4096\" has no unit"), 1);
    assert_contains(text, "Did you mean VRAM_FRACTION?");
}
END_TEST

enum { THREADS = 4, ROUNDS = 500 };
static atomic_int success_count;

static void *allocate_concurrently(void *seed)
{
    uint64_t state = (uintptr_t)seed;
    use_gpu(0);
    for (int round = 0; round < ROUNDS; round++) {
        CUdeviceptr address;
        if (cuMemAlloc(&address, (1 + next_random(&state) % 5) * MIB) == CUDA_SUCCESS && ++success_count)
            assert_driver(cuMemFree(address));
    }
    return NULL;
}

static void yield_to_other_threads(const char *call, bool returning, void *context)
{
    (void)call, (void)returning, (void)context;
    sched_yield();
}

START_TEST(threads_cannot_exceed_the_limit_together)
{
    given_a_gpu("VRAM_LIMIT=8M", "VRAM_TRACE_FILE=run.log");
    pthread_t threads[THREADS];
    mock_on_blocking_call(yield_to_other_threads, NULL);
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, allocate_concurrently, (void *)(i + 1));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_gt(success_count, 0);
    ck_assert_uint_le(mock_get_peak_bytes(0), 8 * MIB);
    allocate(8 * MIB);
}
END_TEST

static atomic_bool forks_are_done;

static void *ask_the_pools_for_their_idle_bytes(void *unused)
{
    use_gpu(0);
    while (!forks_are_done)
        cuMemFree(allocate(MIB));
    return unused;
}

START_TEST(a_forked_child_gets_the_drivers_error_whatever_its_parents_threads_were_doing)
{
    given_a_gpu("VRAM_LIMIT=100M", "VRAM_TRACE=0");
    CUmemoryPool pool;
    CUdeviceptr address;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    for (int i = 0; i < 8; i++)
        assert_driver(cuMemPoolCreate(&pool, &properties));
    assert_driver(cuMemAllocFromPoolAsync(&address, MIB, pool, NULL));
    pthread_t thread;
    pthread_create(&thread, NULL, ask_the_pools_for_their_idle_bytes, NULL);
    for (int i = 0, status; i < 50; i++) {
        if (fork() == 0) {
            alarm(30);
            _exit(cuMemAllocFromPoolAsync(&address, MIB, pool, NULL));
        }
        ck_assert(wait(&status) > 0 && WEXITSTATUS(status) == CUDA_ERROR_NOT_INITIALIZED);
    }
    forks_are_done = true;
    pthread_join(thread, NULL);
}
END_TEST

int main(void)
{
    return RUN_TESTS("preloaded limit", request_over_limit_returns_driver_error_and_is_logged,
                     failure_is_explained_only_if_it_was_fatal, limit_covers_every_kind_of_gpu_memory_and_no_other,
                     what_the_drivers_pools_keep_counts_until_it_is_trimmed,
                     a_block_from_a_pool_counts_on_the_pools_gpu, pinned_and_managed_memory_have_separate_limits,
                     size_queries_show_the_limit, failed_driver_call_is_not_charged,
                     a_bad_setting_is_named_and_never_ignored, threads_cannot_exceed_the_limit_together,
                     a_forked_child_gets_the_drivers_error_whatever_its_parents_threads_were_doing);
}
