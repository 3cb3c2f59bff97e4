/* Every call that allocates or frees is logged once, whichever way the program reaches it. */
#include "fixture.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device); /* exported, but no longer declared */
#endif

#define ALLOCATED "Allocated DeviceData"
#define FREED "Freed buffer"

static void *get_proc_address(const char *name, int version, cuuint64_t flags)
{
    void *function;
    assert_driver(cuGetProcAddress(name, &function, version, flags, NULL));
    return function;
}

static bool is_hook(void *function)
{
    Dl_info place;
    return dladdr(function, &place) && strstr(place.dli_fname, "libvram_preload");
}

START_TEST(linking_and_every_lookup_reach_the_hook)
{
    given_a_gpu("VRAM_LIMIT=");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found[4];
    __typeof__(&cuGetProcAddress) by_dlsym = dlsym(driver, "cuGetProcAddress_v2");
    __typeof__(&cuGetProcAddress) by_itself = get_proc_address("cuGetProcAddress", 12000, 0);
    CUresult (*older)(const char *, void **, int, cuuint64_t) = get_proc_address("cuGetProcAddress", 11030, 0);
    assert_driver(by_dlsym("cuMemAlloc", &found[0], 3020, 0, NULL));
    assert_driver(by_itself("cuMemAlloc", &found[1], 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    assert_driver(older("cuMemAlloc", &found[2], 11030, 0));
    assert_driver(by_dlsym("cuMemAlloc", &found[3], 99000, 0, NULL));
    void *ways[] = {cuMemAlloc,
                    dlsym(driver, "cuMemAlloc_v2"),
                    dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"),
                    dlsym(RTLD_NEXT, "cuMemAlloc_v2"),
                    found[0],
                    found[1],
                    found[2],
                    found[3]};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        CUdeviceptr address;
        assert_driver(((__typeof__(&cuMemAlloc))ways[i])(&address, 1000));
        assert_logged(ALLOCATED, "DeviceId = 0", "Bytes = 1000; ", "Live = 1000; ", "/test_calls+0x", "Stack = ");
        assert_driver(cuMemFree(address));
        assert_logged(FREED, "Live = 0; ", "/test_calls+0x");
    }
}
END_TEST

START_TEST(other_calls_and_versions_are_not_hooked)
{
    given_a_gpu("VRAM_LIMIT=");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    ck_assert(!is_hook(get_proc_address("cuMemAlloc", 2000, 0)) && !is_hook(dlsym(driver, "cuMemAlloc")));
    ck_assert(!is_hook(get_proc_address("cuMemcpy", 12000, 0)) && !is_hook(dlsym(driver, "cudaMalloc")));
    ck_assert_ptr_null(get_proc_address("", 12000, 0));
    ck_assert_ptr_null(dlsym(driver, "cuCtxDestroy")); /* hooked, but this driver has no such form */
    assert_contains(dlerror(), "cuCtxDestroy");
    ck_assert(is_hook(dlsym(driver, "cuMemFree_v2")) && !dlerror());
}
END_TEST

START_TEST(a_call_that_fails_changes_nothing)
{
    given_a_gpu("VRAM_LIMIT=");
    CUdeviceptr address = allocate(MIB), untouched = 7;
    captured_stderr();
    ck_assert_int_eq(cuMemAlloc(&untouched, 0), CUDA_ERROR_INVALID_VALUE);
    ck_assert_int_eq(cuMemAlloc(NULL, MIB), CUDA_ERROR_INVALID_VALUE);
    mock_fail_once("cudaFree", 1, cudaErrorUnknown);
    ck_assert_int_eq(cuMemFree(address), CUDA_ERROR_UNKNOWN);
    assert_driver(cuCtxSetCurrent(NULL));
    ck_assert_int_eq(cuMemAlloc(&untouched, MIB), CUDA_ERROR_INVALID_CONTEXT);
    assert_no_block_logged();
    ck_assert_uint_eq(untouched, 7);
}
END_TEST

START_TEST(driver_failure_is_logged_and_not_explained)
{
    given_a_gpu("MOCK_OTHER_PROCESSES=0:77:12G:rival");
    ck_assert_int_eq(cuMemAlloc(&(CUdeviceptr){0}, 8 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
    const char *text = captured_stderr();
    assert_contains(text, "Cause = outside");
    assert_contains(text, "Outside = 13153337344");
    ck_assert_ptr_null(strstr(text, "vram: "));
    ck_assert_int_eq(cuMemAlloc(&(CUdeviceptr){0}, 17 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
    assert_logged("Failed", "Cause = device");
}
END_TEST

START_TEST(each_kind_goes_to_its_device)
{
    given_a_gpu("MOCK_GPUS=2x16G");
    static char own[4096];
    CUdeviceptr pitched, managed;
    void *pinned, *flagged;
    size_t pitch;
    use_gpu(1);
    assert_driver(cuMemAllocPitch(&pitched, &pitch, 1000, 3, 4));
    assert_logged(ALLOCATED, "DeviceId = 1", "Rows = 3; Cols = 1000", "Bytes = 3072");
    assert_driver(cuMemAllocManaged(&managed, 500, CU_MEM_ATTACH_GLOBAL));
    assert_logged(ALLOCATED, "DeviceId = -4", "Live = 500; ");
    assert_driver(cuMemAllocHost(&pinned, 100));
    assert_driver(cuMemHostAlloc(&flagged, 20, 0));
    captured_stderr();
    assert_driver(cuMemHostRegister(own, 3, 0));
    assert_logged(ALLOCATED, "DeviceId = -2", "Kind = registered", "Live = 123; ");

    use_gpu(0);
    assert_driver(cuMemFree(pitched));
    assert_logged(FREED, "DeviceId = 1", "Live = 0; ");
    assert_driver(cuMemFree(managed));
    assert_logged(FREED, "DeviceId = -4", "Live = 0; ");
    assert_driver(cuMemFreeHost(pinned));
    assert_logged(FREED, "Live = 23; ");
    assert_driver(cuMemHostUnregister(own));
    assert_logged(FREED, "Live = 20; ");
}
END_TEST

START_TEST(an_arrays_size_comes_from_its_shape)
{
    given_a_gpu("VRAM_LIMIT=");
    CUarray array;
    CUmipmappedArray mipmaps;
    CUDA_ARRAY3D_DESCRIPTOR shape = {8, 4, 2, CU_AD_FORMAT_HALF, 2, 0};
    assert_driver(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){100, 0, CU_AD_FORMAT_FLOAT, 4}));
    assert_logged(ALLOCATED, "Bytes = 1600; ", "Kind = array");
    assert_driver(cuArrayDestroy(array));
    assert_logged(FREED, "Live = 0; ");
    assert_driver(cuMipmappedArrayCreate(&mipmaps, &shape, 99));
    assert_logged(ALLOCATED, "Bytes = 300; "); /* 64 + 8 + 2 + 1 elements */
    assert_driver(cuMipmappedArrayDestroy(mipmaps));
    assert_logged(FREED, "Live = 0; ");
    shape.Flags = CUDA_ARRAY3D_LAYERED;
    assert_driver(cuMipmappedArrayCreate(&mipmaps, &shape, 2));
    assert_logged(ALLOCATED, "Bytes = 320; ");
    shape.Flags = CUDA_ARRAY3D_SPARSE;
    assert_driver(cuArray3DCreate(&array, &shape));
    assert_no_block_logged();
}
END_TEST

START_TEST(an_async_block_has_its_stream_and_the_streams_gpu)
{
    given_a_gpu("MOCK_GPUS=2x16G");
    __typeof__(&cuMemAllocAsync) per_thread = get_proc_address("cuMemAllocAsync", 12000, 2);
    __typeof__(&cuMemAllocAsync) legacy = get_proc_address("cuMemAllocAsync", 12000, 0);
    CUdeviceptr address;
    CUstream stream;
    assert_driver(per_thread(&address, 10, NULL));
    assert_logged(ALLOCATED, "Kind = async", "Stream = per-thread");
    assert_driver(((__typeof__(&cuMemFreeAsync))get_proc_address("cuMemFreeAsync", 12000, 2))(address, NULL));
    assert_logged(FREED, "Stream = per-thread");
    assert_driver(legacy(&address, 10, NULL));
    assert_logged(ALLOCATED, "Stream = legacy");

    use_gpu(1);
    assert_driver(cuStreamCreate(&stream, 0));
    use_gpu(0);
    assert_driver(cuMemAllocAsync(&address, 10, stream));
    assert_logged(ALLOCATED, "DeviceId = 1", "Stream = 0x");
    ck_assert_int_eq(mock_get_context_depth(), 1);
}
END_TEST

START_TEST(hooks_do_not_invalidate_a_capture)
{
    given_a_gpu("VRAM_LIMIT=1G");
    CUdeviceptr address;
    CUstream stream;
    cudaGraph_t graph;
    assert_driver(cuStreamCreate(&stream, 0));
    assert_driver(cuMemAllocAsync(&address, MIB, stream));
    captured_stderr();
    ck_assert_int_eq(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    assert_driver(cuMemAllocAsync(&address, MIB, stream));
    assert_logged(ALLOCATED, "Kind = graph");
    create_handle(2 * MIB, CU_MEM_LOCATION_TYPE_DEVICE);
    ck_assert_int_eq(cudaStreamEndCapture(stream, &graph), cudaSuccess);
}
END_TEST

START_TEST(a_graphs_memory_nodes_are_blocks)
{
    given_a_gpu("VRAM_LIMIT=");
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS request = {.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE, .bytesize = 700};
    assert_driver(cuGraphAddMemAllocNode(&node, NULL, NULL, 0, &request));
    assert_logged(ALLOCATED, "Kind = graph", "Live = 700; ");
    assert_driver(cuGraphAddMemFreeNode(&node, NULL, &node, 1, request.dptr));
    assert_logged(FREED, "Live = 0; ");
}
END_TEST

START_TEST(handle_is_live_until_released_and_unmapped)
{
    given_a_gpu("VRAM_LIMIT=");
    CUdeviceptr range;
    CUmemGenericAllocationHandle first = create_handle(2 * MIB, CU_MEM_LOCATION_TYPE_DEVICE), again;
    assert_logged(ALLOCATED, "Kind = mapped", "Bytes = 2097152");
    CUmemGenericAllocationHandle second = create_handle(4 * MIB, CU_MEM_LOCATION_TYPE_DEVICE);
    captured_stderr();
    assert_driver(cuMemAddressReserve(&range, 16 * MIB, 2 * MIB, 0, 0));
    assert_driver(cuMemMap(range, 2 * MIB, 0, first, 0));
    assert_driver(cuMemMap(range + 2 * MIB, 4 * MIB, 0, second, 0));
    assert_driver(cuMemMap(range + 8 * MIB, 2 * MIB, 0, first, 0));
    assert_driver(cuMemRelease(first));
    assert_driver(cuMemRetainAllocationHandle(&again, (void *)(range + 3 * MIB)));
    assert_driver(cuMemRelease(second));
    assert_driver(cuMemUnmap(range, 6 * MIB));
    assert_no_block_logged();

    assert_driver(cuMemRelease(again));
    assert_logged(FREED, "Bytes = 4194304");
    assert_driver(cuMemUnmap(range + 8 * MIB, 2 * MIB));
    assert_logged(FREED, "Bytes = 2097152", "Live = 0; ");
}
END_TEST

START_TEST(destroying_a_context_frees_only_its_blocks)
{
    given_a_gpu("MOCK_GPUS=3x16G");
    CUcontext created;
    allocate(100);
    create_handle(2 * MIB, CU_MEM_LOCATION_TYPE_DEVICE);
    use_gpu(1);
    use_gpu(1);
    allocate(200);
    assert_driver(cuCtxCreate_v2(&created, 0, 2));
    allocate(300);
    captured_stderr();

    assert_driver(cuCtxDestroy(created));
    assert_logged(FREED, "Bytes = 300; ", "Reset = 1");
    assert_driver(cuDevicePrimaryCtxRelease(1));
    assert_no_block_logged();
    assert_driver(cuDevicePrimaryCtxRelease(1));
    assert_logged(FREED, "Bytes = 200; ");
    assert_driver(cuDevicePrimaryCtxReset(0));
    assert_logged(FREED, "Bytes = 100; ", "Live = 2097152; ", "Reset = 1");
    ck_assert_int_eq(mock_count_retained_contexts(), 1);
}
END_TEST

static CUdeviceptr reused_address;

static void *allocate_on_new_thread(void *unused)
{
    use_gpu(0);
    reused_address = allocate(4 * MIB);
    return unused;
}

static void reuse_the_address(const char *call, bool returning, void *unused)
{
    pthread_t thread;
    if (returning && strcmp(call, "cudaFree") == 0 &&
        pthread_create(&thread, NULL, allocate_on_new_thread, unused) == 0)
        pthread_join(thread, NULL);
}

START_TEST(an_address_that_is_reused_before_its_free_returns_stays_live)
{
    given_a_gpu("MOCK_ZERO_COST=0");
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_on_new_thread, NULL); /* so that the next finds a stack ready */
    pthread_join(thread, NULL);
    CUdeviceptr address = allocate(4 * MIB);
    captured_stderr();
    mock_on_blocking_call(reuse_the_address, NULL);
    assert_driver(cuMemFree(address));
    mock_on_blocking_call(NULL, NULL);
    ck_assert_uint_eq(count_of(captured_stderr(), FREED), 1);
    assert_driver(cuMemFree(reused_address));
    assert_logged(FREED, "Live = 4194304; ");
}
END_TEST

START_TEST(forked_child_does_not_write_to_parents_log)
{
    given_a_gpu("VRAM_LIMIT=");
    CUdeviceptr address = allocate(MIB);
    int status;
    captured_stderr();
    if (fork() == 0)
        exit(cuMemFree(address));
    wait(&status);
    ck_assert_int_eq(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
    ck_assert_ptr_null(strstr(captured_stderr(), "libvram"));
    assert_driver(cuMemFree(address));
    assert_logged(FREED, "Live = 0; ");
}
END_TEST

static pthread_mutex_t programs_mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t locked, forking;

static void lock_for_fork(void)
{
    sem_post(&forking);
    pthread_mutex_lock(&programs_mutex);
}

static void unlock_after_fork(void)
{
    pthread_mutex_unlock(&programs_mutex);
}

static void *allocate_under_the_mutex(void *unused)
{
    pthread_mutex_lock(&programs_mutex);
    sem_post(&locked);
    sem_wait(&forking);
    allocate_on_new_thread(NULL);
    pthread_mutex_unlock(&programs_mutex);
    return unused;
}

START_TEST(a_programs_fork_handler_may_wait_for_a_thread_that_allocates)
{
    ck_assert(sem_init(&locked, 0, 0) == 0 && sem_init(&forking, 0, 0) == 0);
    pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);
    given_a_gpu("VRAM_LIMIT=");
    allocate(MIB);
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_under_the_mutex, NULL);
    sem_wait(&locked);
    alarm(30);
    if (fork() == 0)
        _exit(0);
    pthread_join(thread, NULL);
    ck_assert_uint_eq(count_of(captured_stderr(), ALLOCATED), 2);
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "preloaded calls", linking_and_every_lookup_reach_the_hook, other_calls_and_versions_are_not_hooked,
        a_call_that_fails_changes_nothing, driver_failure_is_logged_and_not_explained, each_kind_goes_to_its_device,
        an_arrays_size_comes_from_its_shape, an_async_block_has_its_stream_and_the_streams_gpu,
        hooks_do_not_invalidate_a_capture, a_graphs_memory_nodes_are_blocks, handle_is_live_until_released_and_unmapped,
        destroying_a_context_frees_only_its_blocks, an_address_that_is_reused_before_its_free_returns_stays_live,
        forked_child_does_not_write_to_parents_log, a_programs_fork_handler_may_wait_for_a_thread_that_allocates);
}
