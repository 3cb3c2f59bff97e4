/* Safe reuse. A slow kernel writes the old owner's byte, and a fast one the new owner's. If the pool has not ordered
 * them, the slow one comes last and its byte stays. */
#include "check.h"

#include <pthread.h>

#define BLOCK (2 * MIB)

enum { SLOW_MS = 250, OLD = 1, NEW = 2, MANY_STREAMS = 40 };

/* A kernel's first launch loads it, and a first cudaMalloc may wait too, so both are got out of the way. */
static void set_up_one_region(void)
{
    char *block = NULL;
    expect_ok(vram_set_limit(VRAM_ALL_GPUS, BLOCK));
    expect_ok(vram_set_growth(VRAM_ALL_GPUS, false));
    expect_ok(vram_malloc(&block, BLOCK));
    expect_cuda(queue_fill(block, 0, BLOCK, 0, NULL));
    expect_ok(vram_free(block));
    expect_ok(vram_malloc(&block, BLOCK)); /* clears the mark */
    expect_ok(vram_free_async(block, NULL));
}

static char *allocate_and_write(int byte, size_t bytes, unsigned delay_ms, cudaStream_t stream)
{
    char *block = NULL;
    expect_ok(vram_malloc_async(&block, bytes, stream));
    expect_cuda(queue_fill(block, byte, bytes, delay_ms, stream));
    return block;
}

static void free_with_pending_write(cudaStream_t stream)
{
    expect_ok(vram_free_async(allocate_and_write(OLD, BLOCK, SLOW_MS, stream), stream));
}

static bool is_busy(cudaStream_t stream)
{
    return cudaStreamQuery(stream) == cudaErrorNotReady;
}

static void expect_safe_reuse(cudaStream_t stream)
{
    char *block = allocate_and_write(NEW, BLOCK, 0, stream);
    expect(is_filled_with(block, NEW, BLOCK));
    expect_ok(vram_free_async(block, stream));
}

static void check_that_races_show(void)
{
    if (!kernels_are_real)
        skip("The mock would object to this race.");
    cudaStream_t slow = create_stream(), fast = create_stream();
    set_up_one_region();
    char *block = allocate_and_write(OLD, BLOCK, SLOW_MS, slow);
    expect_cuda(queue_fill(block, NEW, BLOCK, 0, fast));
    expect(is_filled_with(block, OLD, BLOCK));
}

static void check_plain_reuse(void)
{
    cudaStream_t slow = create_stream(), fast = create_stream();
    set_up_one_region();
    char *block = allocate_and_write(OLD, BLOCK, SLOW_MS, slow);
    expect_ok(vram_free(block));
    expect_ok(vram_malloc(&block, BLOCK));
    expect_cuda(queue_fill(block, NEW, BLOCK, 0, fast));
    expect(is_filled_with(block, NEW, BLOCK));
}

static void check_reuse_across_streams(void)
{
    cudaStream_t streams[] = {create_stream(), create_stream(), cudaStreamLegacy, create_stream(), cudaStreamPerThread};
    set_up_one_region();
    for (int i = 0; i < 5; i++) {
        cudaStream_t slow = streams[i], fast = streams[(i + 1) % 5];
        free_with_pending_write(slow);
        char *block = allocate_and_write(NEW, BLOCK, 0, fast);
        expect(is_busy(slow)); /* so the host was not blocked */
        expect(is_filled_with(block, NEW, BLOCK));
        expect_ok(vram_free_async(block, fast));
    }
}

static void check_merged_blocks(void)
{
    cudaStream_t streams[] = {create_stream(), create_stream()}, fast = create_stream();
    set_up_one_region();
    for (unsigned slower = 0; slower < 2; slower++) {
        char *halves[2];
        for (unsigned i = 0; i < 2; i++)
            halves[i] = allocate_and_write(OLD, BLOCK / 2, i == slower ? SLOW_MS : 0, streams[i]);
        for (unsigned i = 0; i < 2; i++)
            expect_ok(vram_free_async(halves[i], streams[i]));
        expect_safe_reuse(fast);
    }
}

static void check_destroyed_streams(void)
{
    set_up_one_region();
    cudaStream_t gone = create_stream();
    free_with_pending_write(gone);
    expect_cuda(cudaStreamDestroy(gone));
    expect_safe_reuse(create_stream()); /* which may have the same handle */
}

static void *reuse_on_own_stream(void *unused)
{
    expect_cuda(cudaSetDevice(0));
    expect_safe_reuse(cudaStreamPerThread);
    return unused;
}

static void check_per_thread_streams(void)
{
    pthread_t thread;
    set_up_one_region();
    free_with_pending_write(cudaStreamPerThread);
    expect(pthread_create(&thread, NULL, reuse_on_own_stream, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void check_capture(void)
{
    cudaStream_t capturing = NULL, others[MANY_STREAMS];
    cudaGraph_t graph = NULL;
    expect_cuda(cudaStreamCreate(&capturing)); /* a blocking one, which makes the legacy stream unusable */
    for (int i = 0; i < MANY_STREAMS; i++)
        others[i] = create_stream();
    set_up_one_region();
    char *kept = allocate_and_write(OLD, MIB, 0, capturing), *block = NULL;
    expect_ok(vram_free_async(allocate_and_write(OLD, BLOCK - MIB, 0, others[0]), others[0]));

    expect_cuda(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    expect_cuda(queue_fill(kept, NEW, MIB, 0, capturing));
    expect(vram_malloc_async(&block, MIB, capturing) == VRAM_ERR_CAPTURING);
    expect(vram_free_async(kept, capturing) == VRAM_ERR_CAPTURING);
    for (int i = 0; i < MANY_STREAMS; i++) /* enough that the pool looks for finished ones */
        expect_ok(vram_free_async(allocate_and_write(NEW, BLOCK - MIB, 0, others[i]), others[i]));
    expect_cuda(cudaStreamEndCapture(capturing, &graph));
    expect_cuda(cudaGraphDestroy(graph));
    expect(is_filled_with(kept, OLD, MIB));
}

CHECKS(stream, {"an unordered write does show on this GPU, so the checks below can fail", check_that_races_show},
       {"a block is not reused while work queued before vram_free may write it", check_plain_reuse},
       {"another stream's block is reused in order, without blocking the host", check_reuse_across_streams},
       {"merged blocks are ordered after both their streams", check_merged_blocks},
       {"a stream may be destroyed after the free", check_destroyed_streams},
       {"each thread's default stream is its own", check_per_thread_streams},
       {"a capture rejects the pair, and survives reuse on other streams", check_capture})
