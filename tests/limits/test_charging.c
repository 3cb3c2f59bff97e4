/* Under the preload, what the mock's GPU physically holds stays within the limit. */
#include "preload/fixture.h"

#include "base/compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define CONTEXT_BYTES (256 * MIB)
#define assert_out_of_memory(call) ck_assert_int_eq(call, CUDA_ERROR_OUT_OF_MEMORY)

static void start_with_limit(const char *limit)
{
    given_a_gpu("MOCK_RETENTION=1", "MOCK_NVML=1", "VRAM_TRACE=0", limit);
}

static size_t get_held_bytes(void)
{
    return mock_get_physical_bytes(0) - CONTEXT_BYTES;
}

static size_t query_free_bytes(void)
{
    size_t free_bytes = 0, total_bytes = 0;
    assert_driver(cuMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

static CUstream create_stream(void)
{
    CUstream stream;
    assert_driver(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static CUmemoryPool create_pool(void)
{
    CUmemoryPool pool;
    assert_driver(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                           .location.type = CU_MEM_LOCATION_TYPE_DEVICE}));
    return pool;
}

/* A graph that allocates `bytes`, and frees them unless `result` is given. */
static CUgraphExec create_graph(CUstream stream, size_t bytes, CUdeviceptr *result)
{
    CUgraph graph;
    CUgraphExec executable;
    CUdeviceptr block;
    assert_driver(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_driver(cuMemAllocAsync(result ? result : &block, bytes, stream));
    if (!result)
        assert_driver(cuMemFreeAsync(block, stream));
    assert_driver(cuStreamEndCapture(stream, &graph));
    assert_driver(cuGraphInstantiateWithFlags(&executable, graph, 0));
    mock_destroy_graph(graph);
    return executable;
}

/* ---- Rounding ---- */

START_TEST(a_block_is_charged_its_whole_pages)
{
    start_with_limit("VRAM_LIMIT=64M");
    CUdeviceptr block;
    int count = 0;
    while (cuMemAlloc(&block, MIB + 4 * KIB) == CUDA_SUCCESS)
        count++;
    ck_assert_int_eq(count, 32);
}
END_TEST

START_TEST(a_page_of_small_blocks_is_charged_until_its_last_block_is_freed)
{
    start_with_limit("VRAM_LIMIT=64M");
    CUdeviceptr blocks[64];
    for (int i = 0; i < 64; i++)
        blocks[i] = allocate(512 * KIB);
    for (int i = 0; i < 64; i++) {
        if (i % 4)
            assert_driver(cuMemFree(blocks[i]));
    }
    ck_assert_uint_eq(query_free_bytes(), 32 * MIB);
    for (int i = 0; i < 64; i += 4)
        assert_driver(cuMemFree(blocks[i]));
    ck_assert_uint_eq(query_free_bytes(), 64 * MIB);
}
END_TEST

START_TEST(a_fixed_reservation_of_an_odd_limit_is_whole_pages)
{
    given_a_gpu("VRAM_LIMIT=101M", "VRAM_GROWTH=off");
    void *block;
    assert_ok(vram_malloc(&block, 1));
    ck_assert_uint_eq(get_held_bytes(), 100 * MIB);
}
END_TEST

START_TEST(an_array_is_charged_its_padding)
{
    start_with_limit("VRAM_LIMIT=64M");
    CUarray array;
    int count = 0;
    while (cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){1, 32768, CU_AD_FORMAT_FLOAT, 1}) == CUDA_SUCCESS)
        count++;
    ck_assert(count == 4 && get_held_bytes() == 64 * MIB);
}
END_TEST

START_TEST(an_array_is_charged_by_its_format_if_the_driver_gives_no_size)
{
    given_a_gpu("VRAM_LIMIT=64M");
    CUarray array;
    enum { Y416 = 0xb1 };
    assert_driver(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){1020, 1000, (CUarray_format)Y416, 4}));
    ck_assert_uint_eq(query_free_bytes(), 56 * MIB);
    assert_driver(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){1, 32768, CU_AD_FORMAT_FLOAT, 1}));
    ck_assert_uint_eq(query_free_bytes(), 54 * MIB);
}
END_TEST

/* ---- CUDA's pools ---- */

START_TEST(idle_memory_of_one_pool_is_trimmed_for_another)
{
    start_with_limit("VRAM_LIMIT=1G");
    CUstream stream = create_stream();
    for (int i = 0; i < 4; i++) {
        CUdeviceptr block;
        assert_driver(cuMemAllocFromPoolAsync(&block, 896 * MIB, create_pool(), stream));
        ck_assert_uint_eq(get_held_bytes(), 896 * MIB);
        assert_driver(cuMemFreeAsync(block, stream));
        assert_driver(cuStreamSynchronize(stream));
    }
    allocate(GIB);
    ck_assert_uint_eq(get_held_bytes(), GIB);
}
END_TEST

START_TEST(a_queued_free_is_waited_for_before_another_stream_allocates)
{
    start_with_limit("VRAM_LIMIT=1G");
    for (int i = 0; i < 6; i++) {
        CUstream stream = create_stream();
        CUdeviceptr block;
        assert_driver(cuMemAllocAsync(&block, 768 * MIB, stream));
        ck_assert_uint_eq(get_held_bytes(), 768 * MIB);
        assert_driver(cuMemFreeAsync(block, stream));
    }
}
END_TEST

START_TEST(reuse_on_one_stream_near_the_limit_does_not_synchronize)
{
    start_with_limit("VRAM_LIMIT=1G");
    CUstream stream = create_stream();
    CUdeviceptr block;
    mock_launch_blocked_kernel(stream);
    for (size_t i = 0; i < 10; i++) {
        assert_driver(cuMemAllocAsync(&block, (900 + 10 * i) * MIB, stream));
        assert_driver(cuMemFreeAsync(block, stream));
    }
    mock_unblock_kernel();
    ck_assert_uint_le(get_held_bytes(), GIB);
}
END_TEST

START_TEST(a_pool_that_rounds_its_growth_past_the_limit_is_trimmed_back)
{
    start_with_limit("VRAM_LIMIT=100M");
    CUdeviceptr block;
    assert_out_of_memory(cuMemAllocAsync(&block, 98 * MIB, create_stream()));
    ck_assert(get_held_bytes() == 0 && query_free_bytes() == 100 * MIB);
}
END_TEST

START_TEST(default_host_and_managed_pools_are_not_charged_to_the_gpu)
{
    start_with_limit("VRAM_LIMIT=128M");
    enum { HOST_LOCATION = 2, MANAGED_TYPE = 2 };
    CUresult (*get_default_pool)(CUmemoryPool *, CUmemLocation *, int) = dlsym(RTLD_DEFAULT, "cuMemGetDefaultMemPool");
    CUmemoryPool host_pool, managed_pool;
    CUdeviceptr block;
    assert_driver(get_default_pool(&host_pool, &(CUmemLocation){.type = (CUmemLocationType)HOST_LOCATION},
                                   CU_MEM_ALLOCATION_TYPE_PINNED));
    assert_driver(get_default_pool(&managed_pool, &(CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE}, MANAGED_TYPE));
    assert_driver(cuMemAllocFromPoolAsync(&block, 256 * MIB, host_pool, create_stream()));
    assert_driver(cuMemAllocFromPoolAsync(&block, 256 * MIB, managed_pool, create_stream()));
    ck_assert_uint_eq(query_free_bytes(), 128 * MIB);
}
END_TEST

START_TEST(a_locality_domain_is_charged_to_its_gpu)
{
    start_with_limit("VRAM_LIMIT=1G");
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {.type = (CUmemLocationType)6, .id = 1 << 8}};
    assert_out_of_memory(cuMemCreate(&handle, 2 * GIB, &properties, 0));
}
END_TEST

/* ---- Graphs ---- */

START_TEST(a_graph_that_is_never_launched_is_not_charged)
{
    start_with_limit("VRAM_LIMIT=1G");
    CUdeviceptr result;
    CUgraphExec executable = create_graph(create_stream(), 600 * MIB, &result);
    ck_assert_uint_eq(query_free_bytes(), GIB);
    assert_driver(cuGraphExecDestroy(executable));
    allocate(GIB);
}
END_TEST

START_TEST(each_launch_is_charged_until_its_result_is_freed)
{
    start_with_limit("VRAM_LIMIT=1G");
    CUstream stream = create_stream();
    CUdeviceptr results[2];
    CUgraphExec first = create_graph(stream, 768 * MIB, &results[0]),
                second = create_graph(stream, 768 * MIB, &results[1]);
    for (int i = 0; i < 3; i++) {
        assert_driver(cuGraphLaunch(first, stream));
        assert_out_of_memory(cuGraphLaunch(second, stream));
        assert_driver(cuMemFreeAsync(results[0], stream));
        mock_reset_calls();
        assert_driver(cuGraphLaunch(second, stream));
        ck_assert(get_held_bytes() == 768 * MIB && mock_count_calls("cudaFreeOneByte") == 0);
        assert_driver(cuMemFree(results[1]));
    }
}
END_TEST

START_TEST(scratch_memory_of_graphs_is_charged_and_trimmed)
{
    start_with_limit("VRAM_LIMIT=1G");
    for (int i = 0; i < 4; i++) {
        CUstream stream = create_stream();
        assert_driver(cuGraphLaunch(create_graph(stream, 768 * MIB, NULL), stream));
        ck_assert_uint_eq(get_held_bytes(), 768 * MIB);
    }
    allocate(1000 * MIB);
    ck_assert_uint_eq(get_held_bytes(), 1000 * MIB);
}
END_TEST

/* ---- Contexts ---- */

START_TEST(the_stack_limit_and_the_heap_are_charged_until_a_reset)
{
    start_with_limit("VRAM_LIMIT=1G");
    assert_out_of_memory(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 48 * KIB));
    assert_driver(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4 * KIB));
    assert_driver(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 208 * MIB));
    ck_assert(get_held_bytes() == 848 * MIB && query_free_bytes() == 176 * MIB);
    assert_driver(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2 * KIB));
    ck_assert_uint_eq(query_free_bytes(), GIB - get_held_bytes());
    assert_driver(cuDevicePrimaryCtxReset(0));
    use_gpu(0);
    ck_assert_uint_eq(query_free_bytes(), GIB);
}
END_TEST

START_TEST(a_green_contexts_block_ends_with_the_primary_context)
{
    start_with_limit("VRAM_LIMIT=1G");
    assert_driver(cuCtxSetCurrent(mock_get_green_context(0)));
    allocate(700 * MIB);
    assert_driver(cuDevicePrimaryCtxReset(0));
    use_gpu(0);
    allocate(700 * MIB);
}
END_TEST

START_TEST(a_setting_of_the_pool_warns_once_while_the_preload_only_observes)
{
    given_a_gpu("VRAM_TRACE=0", "VRAM_PARTITIONS=1G,1G", "VRAM_FAIL_AT=1", "VRAM_LIMIT=4G");
    allocate(2 * GIB);
    allocate(MIB);
    const char *printed = captured_stderr();
    assert_contains(printed, "VRAM_PARTITIONS has no effect on the CUDA calls that the preload only observes");
    assert_contains(printed, "VRAM_FAIL_AT has no effect");
    ck_assert_uint_eq(count_of(printed, "\n"), 2);
}
END_TEST

START_TEST(a_simulation_warns_and_leaves_the_real_gpu_limited)
{
    given_a_gpu("VRAM_TRACE=0", "VRAM_SIMULATE=1G", "VRAM_LIMIT=4G");
    allocate(2 * GIB);
    assert_contains(captured_stderr(), "VRAM_SIMULATE has no effect on the program's own CUDA calls");
    CUdeviceptr block;
    assert_out_of_memory(cuMemAlloc(&block, 3 * GIB));
}
END_TEST

/* ---- NVML ---- */

START_TEST(nvml_shows_the_limit_before_and_after_an_allocation)
{
    start_with_limit("VRAM_LIMIT=25%");
    CUuuid uuid;
    assert_driver(cuDeviceGetUuid_v2(&uuid, 0));
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY), *device = NULL;
    int (*initialize)(void) = dlsym(nvml, "nvmlInit_v2");
    int (*find_device)(const char *, void **) = dlsym(nvml, "nvmlDeviceGetHandleByUUID");
    int (*query)(void *, unsigned long long *) = dlsym(nvml, "nvmlDeviceGetMemoryInfo");
    int (*query_v2)(void *, unsigned long long *) = dlsym(nvml, "nvmlDeviceGetMemoryInfo_v2");
    char name[48] = "GPU";
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        snprintf(name + strlen(name), 4, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                 (unsigned char)uuid.bytes[i]);
    unsigned long long memory[5] = {0};
    ck_assert(initialize() == 0 && find_device(name, &device) == 0 && query(device, memory) == 0);
    ck_assert(memory[0] == 4 * GIB && memory[1] == 4 * GIB && memory[2] == 0);
    allocate(GIB);
    ck_assert(query_v2(device, memory) == 0 && memory[1] == 4 * GIB && memory[3] == 3 * GIB && memory[4] == GIB);
}
END_TEST

/* ---- Every allocating call ---- */

enum kind {
    EMPTY,
    PLAIN,
    POOLED,
    PITCHED,
    ASYNC,
    FROM_POOL,
    ARRAY,
    MIPMAPS,
    HANDLE,
    GRAPH_RESULT,
    GRAPH_SCRATCH,
    STACK,
    HEAP,
    KIND_COUNT
};
enum { SLOT_COUNT = 24, STREAM_COUNT = 3, POOL_COUNT = 2, STEP_COUNT = 1500 };

struct program {
    uint64_t seed;
    CUstream streams[STREAM_COUNT];
    CUmemoryPool pools[POOL_COUNT];
    struct slot {
        enum kind kind;
        CUdeviceptr value; /* an address or a handle */
        CUstream stream;
    } slots[SLOT_COUNT];
};

static CUresult launch_new_graph(struct slot *slot, size_t bytes, bool has_result)
{
    CUgraphExec executable = create_graph(slot->stream, bytes, has_result ? &slot->value : NULL);
    CUresult result = cuGraphLaunch(executable, slot->stream);
    assert_driver(cuGraphExecDestroy(executable));
    return result;
}

static CUresult allocate_slot(struct program *program, struct slot *slot)
{
    size_t bytes = 2 + next_random(&program->seed) % ((size_t)1 << (12 + next_random(&program->seed) % 16)), pitch;
    size_t width = 1 + next_random(&program->seed) % 1000;
    /* Small arrays are left out: a page that they share has no address by which to charge it. */
    CUDA_ARRAY3D_DESCRIPTOR shape = {
        .Width = width, .Height = 2049 + bytes / 4 / (width + 128), .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 1};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    switch (slot->kind) {
    case PLAIN:
        return cuMemAlloc(&slot->value, bytes);
    case POOLED:
        return vram_allocate((void **)&slot->value, &(vram_request){.bytes = bytes, .flags = VRAM_QUIET}) == VRAM_OK
                   ? CUDA_SUCCESS
                   : CUDA_ERROR_OUT_OF_MEMORY;
    case PITCHED:
        return cuMemAllocPitch(&slot->value, &pitch, width, 1 + bytes / 1024, 4);
    case ASYNC:
        return cuMemAllocAsync(&slot->value, bytes, slot->stream);
    case FROM_POOL:
        return cuMemAllocFromPoolAsync(&slot->value, bytes, program->pools[width % POOL_COUNT], slot->stream);
    case ARRAY:
        return cuArray3DCreate((CUarray *)&slot->value, &shape);
    case MIPMAPS:
        return cuMipmappedArrayCreate((CUmipmappedArray *)&slot->value, &shape, 3);
    case HANDLE:
        return cuMemCreate(&slot->value, vram_round_up(bytes, 2 * MIB), &properties, 0);
    case STACK:
        return cuCtxSetLimit(CU_LIMIT_STACK_SIZE, KIB + width / 4);
    case HEAP:
        return cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, bytes);
    default:
        return launch_new_graph(slot, bytes, slot->kind == GRAPH_RESULT);
    }
}

static void free_slot(struct slot *slot)
{
    if (slot->kind == PLAIN || slot->kind == PITCHED)
        assert_driver(cuMemFree(slot->value));
    else if (slot->kind == ASYNC || slot->kind == FROM_POOL || slot->kind == GRAPH_RESULT)
        assert_driver(cuMemFreeAsync(slot->value, slot->stream));
    else if (slot->kind == POOLED)
        assert_ok(vram_free((void *)slot->value));
    else if (slot->kind == ARRAY)
        assert_driver(cuArrayDestroy((CUarray)slot->value));
    else if (slot->kind == MIPMAPS)
        assert_driver(cuMipmappedArrayDestroy((CUmipmappedArray)slot->value));
    else if (slot->kind == HANDLE)
        assert_driver(cuMemRelease(slot->value));
    slot->kind = EMPTY;
}

static void run_random_program(struct program *program, size_t limit_bytes)
{
    uint64_t first_seed = program->seed;
    size_t failure_count = 0;
    for (int step = 0; step < STEP_COUNT; step++) {
        struct slot *slot = &program->slots[next_random(&program->seed) % SLOT_COUNT];
        free_slot(slot);
        slot->stream = program->streams[next_random(&program->seed) % STREAM_COUNT];
        if (next_random(&program->seed) % 8 == 0)
            assert_driver(cuStreamSynchronize(slot->stream));
        enum kind kind = slot->kind = PLAIN + next_random(&program->seed) % (KIND_COUNT - PLAIN);
        CUresult result = allocate_slot(program, slot);
        slot->kind = result == CUDA_SUCCESS ? kind : EMPTY;
        failure_count += result != CUDA_SUCCESS;
        if ((result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY) || get_held_bytes() > limit_bytes)
            ck_abort_msg("seed %lu, step %d, kind %d: result %d, %zu bytes held", first_seed, step, kind, result,
                         get_held_bytes());
    }
    ck_assert(failure_count > 0 && failure_count < STEP_COUNT / 2);

    for (struct slot *slot = program->slots; slot < program->slots + SLOT_COUNT; slot++)
        free_slot(slot);
    assert_driver(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, KIB));
    assert_driver(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, MIB));
    assert_driver(cuMemFree(allocate(limit_bytes)));
}

START_TEST(no_sequence_of_calls_takes_more_than_the_limit)
{
    start_with_limit("VRAM_LIMIT=300M");
    struct program program = {.streams = {create_stream(), create_stream(), create_stream()},
                              .pools = {create_pool(), create_pool()}};
    const char *seed_count = getenv("TEST_SEED_COUNT");
    for (uint64_t seed = 1; seed <= (seed_count ? strtoull(seed_count, NULL, 10) : 12); seed++) {
        program.seed = seed;
        run_random_program(&program, 300 * MIB);
    }
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "charging", a_block_is_charged_its_whole_pages, a_fixed_reservation_of_an_odd_limit_is_whole_pages,
        a_setting_of_the_pool_warns_once_while_the_preload_only_observes,
        a_simulation_warns_and_leaves_the_real_gpu_limited,
        a_page_of_small_blocks_is_charged_until_its_last_block_is_freed, an_array_is_charged_its_padding,
        an_array_is_charged_by_its_format_if_the_driver_gives_no_size, idle_memory_of_one_pool_is_trimmed_for_another,
        a_queued_free_is_waited_for_before_another_stream_allocates,
        reuse_on_one_stream_near_the_limit_does_not_synchronize,
        a_pool_that_rounds_its_growth_past_the_limit_is_trimmed_back,
        default_host_and_managed_pools_are_not_charged_to_the_gpu, a_locality_domain_is_charged_to_its_gpu,
        a_graph_that_is_never_launched_is_not_charged, each_launch_is_charged_until_its_result_is_freed,
        scratch_memory_of_graphs_is_charged_and_trimmed, the_stack_limit_and_the_heap_are_charged_until_a_reset,
        a_green_contexts_block_ends_with_the_primary_context, nvml_shows_the_limit_before_and_after_an_allocation,
        no_sequence_of_calls_takes_more_than_the_limit);
}
