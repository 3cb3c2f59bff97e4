/* Virtual, pinned and managed memory, and graphs. A slow kernel shows any range that is unmapped or reused too soon. */
#include "check.h"

#define BLOCK (4 * MIB)

enum { SLOW_MS = 200, OLD = 1, NEW = 2, BLOCKS = 16 };

static char *allocate_and_write(vram_request request, int byte, unsigned delay_ms)
{
    char *block = NULL;
    request.flags |= VRAM_ASYNC;
    expect_ok(vram_allocate(&block, &request));
    expect_cuda(queue_fill(block, byte, request.bytes, delay_ms, request.stream));
    return block;
}

static void check_remapping(void)
{
    char *blocks[BLOCKS];
    cudaStream_t stream = create_stream();
    expect_ok(vram_set_option("VRAM_VIRTUAL", "on"));
    expect_ok(vram_set_limit(VRAM_ALL_GPUS, BLOCKS * BLOCK));
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] =
            allocate_and_write((vram_request){.bytes = BLOCK, .stream = stream}, i, i == BLOCKS - 2 ? SLOW_MS : 0);
    expect(get_stats().device_waits == 0);
    for (int i = 0; i < BLOCKS; i += 2)
        expect_ok(vram_free_async(blocks[i], stream));
    char *large = allocate_and_write((vram_request){.bytes = BLOCKS / 2 * BLOCK, .stream = stream}, NEW, 0);
    expect(is_filled_with(large, NEW, BLOCKS / 2 * BLOCK));
    expect_ok(vram_free(large));
    for (int i = 1; i < BLOCKS; i += 2) {
        expect(is_filled_with(blocks[i], i, BLOCK));
        expect_ok(vram_free(blocks[i]));
    }
    expect_ok(vram_trim(NULL));
    expect(get_stats().reserved_bytes == 0 && get_stats().peak_reserved_bytes == BLOCKS * BLOCK);
}

static void check_virtual_peer_copy(void)
{
    char *copy = NULL;
    require_two_gpus();
    expect_ok(vram_set_option("VRAM_VIRTUAL", "on"));
    expect_ok(
        vram_copy_to(&copy, allocate_and_write((vram_request){.bytes = 3 * BLOCK}, NEW, 0), find_device("gpu:1")));
    expect(is_filled_with(copy, NEW, 3 * BLOCK));
}

static void check_reuse_by_the_cpu(const char *limit, const char *device)
{
    vram_request request = {.bytes = BLOCK, .stream = create_stream()};
    expect_ok(vram_set_option(limit, "4M"));
    request.device = find_device(device);
    for (int plain = 0; plain < 2; plain++) {
        char *block = allocate_and_write(request, OLD, SLOW_MS);
        expect_ok(plain ? vram_free(block) : vram_free_async(block, request.stream));
        expect_ok(vram_allocate(&block, &(vram_request){.bytes = BLOCK, .device = request.device, .flags = VRAM_ZERO}));
        expect(cudaStreamQuery(request.stream) == cudaSuccess && block[BLOCK - 1] == 0 &&
               is_filled_with(block, 0, BLOCK));
        expect_ok(vram_free(block));
    }
}

static void check_pinned_reuse(void)
{
    check_reuse_by_the_cpu("VRAM_PINNED_LIMIT", "pinned:0");
}

static void check_managed_reuse(void)
{
    check_reuse_by_the_cpu("VRAM_MANAGED_LIMIT", "managed:0");
}

static int get_advice(const void *block, enum cudaMemRangeAttribute attribute)
{
    int value = 0;
    expect_cuda(cudaMemRangeGetAttribute(&value, sizeof value, attribute, block, 1));
    return value;
}

static void check_advice(void)
{
#if CUDART_VERSION >= 13000
    const struct cudaMemLocation cpu = {.type = cudaMemLocationTypeHost};
#else
    const int cpu = cudaCpuDeviceId;
#endif
    char *block = NULL, *next = NULL;
    expect_ok(vram_set_option("VRAM_MANAGED_LIMIT", "4M"));
    expect_ok(vram_malloc_managed(&block, BLOCK));
    expect_cuda(cudaMemAdvise(block, BLOCK, cudaMemAdviseSetReadMostly, cpu));
    expect_cuda(cudaMemAdvise(block, BLOCK, cudaMemAdviseSetPreferredLocation, cpu));
    expect_cuda(cudaMemAdvise(block, BLOCK, cudaMemAdviseSetAccessedBy, cpu));
    expect_ok(vram_free(block));
    expect_ok(vram_malloc_managed(&next, BLOCK));
    expect(next == block && get_advice(next, cudaMemRangeAttributeReadMostly) == 0);
    expect(get_advice(next, cudaMemRangeAttributePreferredLocation) == cudaInvalidDeviceId);
    expect(get_advice(next, cudaMemRangeAttributeAccessedBy) == cudaInvalidDeviceId);
}

/* Reuse must not add edges: CUDA launches a straight line fastest. */
static bool is_linear(cudaGraph_t graph)
{
    cudaGraphNode_t nodes[BLOCKS];
    size_t count = BLOCKS, edges = 0;
    if (!kernels_are_real)
        return true;
    expect_cuda(cudaGraphGetNodes(graph, nodes, &count));
    for (size_t i = 0, before = 0; i < count; i++, edges += before) {
#if CUDART_VERSION >= 13000
        expect_cuda(cudaGraphNodeGetDependencies(nodes[i], NULL, NULL, &before));
#else
        expect_cuda(cudaGraphNodeGetDependencies(nodes[i], NULL, &before));
#endif
    }
    return edges == count - 1;
}

/* The limit has room for one graph's blocks and one more, so each round needs the last one's memory back. */
static void capture_and_replay(int rounds)
{
    cudaStream_t stream = create_stream();
    const vram_request request = {.bytes = BLOCK, .stream = stream, .flags = VRAM_GRAPH};
    expect_ok(vram_set_limit(VRAM_ALL_GPUS, 3 * BLOCK));
    for (int round = 0; round < rounds; round++) {
        cudaGraph_t graph = NULL;
        cudaGraphExec_t executable = NULL;
        expect_ok(vram_free(allocate_and_write(request, OLD, round ? 0 : SLOW_MS)));
        expect_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        for (int i = 0; i < 3; i++)
            expect_ok(vram_free_async(allocate_and_write(request, OLD, 0), stream));
        char *scratch = allocate_and_write(request, NEW, 0), *output = allocate_and_write(request, OLD, 0);
        expect_cuda(cudaMemcpyAsync(output, scratch, BLOCK, cudaMemcpyDefault, stream));
        expect_ok(vram_free_async(scratch, stream));
        if (kernels_are_real && round % 7 == 6) {
            expect(cudaStreamSynchronize(stream) != cudaSuccess);
            expect_ok(vram_free_async(output, stream));
            expect(cudaStreamEndCapture(stream, &graph) != cudaSuccess && cudaGetLastError() != cudaSuccess);
            continue;
        }
        expect_cuda(cudaStreamEndCapture(stream, &graph));
        expect(is_linear(graph));
        expect_cuda(cudaGraphInstantiate(&executable, graph, 0));
        expect_cuda(cudaGraphDestroy(graph));
        char *unrelated = allocate_and_write(request, 0, 0);
        expect_cuda(cudaGraphLaunch(executable, stream));
        expect_cuda(cudaStreamSynchronize(stream));
        expect(round > 2 || (is_filled_with(output, NEW, BLOCK) && is_filled_with(unrelated, 0, BLOCK)));
        expect_ok(vram_free_async(unrelated, stream));
        expect_ok(vram_free_async(output, stream));
        expect_cuda(cudaGraphExecDestroy(executable));
    }
    expect_ok(vram_shutdown());
}

static void check_graphs(void)
{
    capture_and_replay(kernels_are_real ? 1000 : 4);
}

static void check_graphs_in_a_fixed_pool(void)
{
    expect_ok(vram_set_growth(VRAM_ALL_GPUS, false));
    capture_and_replay(10);
}

static void check_graphs_in_virtual_memory(void)
{
    expect_ok(vram_set_option("VRAM_VIRTUAL", "on"));
    capture_and_replay(10);
}

CHECKS(kinds, {"virtual memory remaps free pages once their work has finished", check_remapping},
       {"virtual memory is copied between GPUs", check_virtual_peer_copy},
       {"a pinned block is not reused under pending work", check_pinned_reuse},
       {"a managed block is not reused under pending work", check_managed_reuse},
       {"a managed block has no advice left", check_advice},
       {"graphs keep their blocks, and leave nothing", check_graphs},
       {"graphs keep their blocks in a fixed pool", check_graphs_in_a_fixed_pool},
       {"graphs keep their blocks in virtual memory", check_graphs_in_virtual_memory})
