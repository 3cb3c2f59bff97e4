/* The defaults: no synchronization where CUDA has none, no invalidated capture, and no early reuse. */
#include "check.h"

#include <pthread.h>

#define BLOCK (8 * MIB)

enum { SLOW_MS = 500, OLD = 1, NEW = 2 };

/* Loading a kernel may synchronize, so that happens here. */
static char *allocate_and_load_kernels(void)
{
    char *block = NULL;
    expect_ok(vram_malloc(&block, BLOCK));
    expect_cuda(queue_fill(block, 0, BLOCK, 0, NULL));
    expect_cuda(cudaDeviceSynchronize());
    return block;
}

static void check_growth_beside_a_kernel(void)
{
    cudaStream_t busy = create_stream(), stream = create_stream();
    char *freed = allocate_and_load_kernels(), *written = allocate_and_load_kernels(), *block = NULL;
    expect_ok(vram_free(freed));
    expect_cuda(queue_fill(written, OLD, BLOCK, 4 * SLOW_MS, busy));
    for (size_t bytes = BLOCK; bytes <= 512 * MIB; bytes *= 2) {
        expect_ok(vram_malloc_async(&block, bytes, stream));
        expect_ok(vram_free_async(block, stream));
    }
    expect_ok(vram_malloc(&block, BLOCK));
    expect(cudaStreamQuery(busy) == cudaErrorNotReady);
}

static void check_legacy_barrier(void)
{
    cudaStream_t first = NULL, second = NULL;
    char *old_block = NULL, *new_block = NULL;
    expect_cuda(cudaStreamCreate(&first));
    expect_cuda(cudaStreamCreate(&second));
    allocate_and_load_kernels();
    expect_ok(vram_malloc_async(&old_block, BLOCK, cudaStreamLegacy));
    expect_cuda(queue_fill(old_block, OLD, BLOCK, SLOW_MS, first));
    expect_ok(vram_free_async(old_block, cudaStreamLegacy));
    expect_ok(vram_malloc_async(&new_block, BLOCK, cudaStreamLegacy));
    expect_cuda(queue_fill(new_block, NEW, BLOCK, 0, second));
    expect(is_filled_with(new_block, NEW, BLOCK));
}

static void *allocate_free_and_trim(void *unused)
{
    for (int i = 0; i < 8; i++) {
        char *block = NULL;
        expect_ok(vram_malloc(&block, BLOCK));
        expect_ok(vram_free(block));
    }
    expect_ok(vram_trim(NULL));
    expect(get_stats().device_waits > 0);
    return unused;
}

static void check_capture_on_another_thread(void)
{
    char *block = allocate_and_load_kernels();
    for (int mode = cudaStreamCaptureModeGlobal; mode <= cudaStreamCaptureModeRelaxed; mode++) {
        cudaStream_t capturing = NULL;
        cudaGraph_t graph = NULL;
        pthread_t thread;
        expect_cuda(cudaStreamCreate(&capturing));
        expect_cuda(cudaStreamBeginCapture(capturing, (enum cudaStreamCaptureMode)mode));
        expect_cuda(queue_fill(block, NEW, BLOCK, 0, capturing));
        expect(pthread_create(&thread, NULL, allocate_free_and_trim, NULL) == 0 && pthread_join(thread, NULL) == 0);
        expect_cuda(cudaStreamEndCapture(capturing, &graph));
    }
}

/* After a reset CUDA allocates the same addresses again. */
static void check_device_reset(void)
{
    expect_ok(vram_set_limit(VRAM_ALL_GPUS, 4 * BLOCK));
    for (int round = 0; round < 6; round++) {
        char *from_cuda = NULL, *pooled = NULL;
        expect_cuda(cudaMalloc((void **)&from_cuda, 4 * BLOCK));
        expect_ok(round % 2 ? vram_malloc(&pooled, BLOCK) : vram_malloc_async(&pooled, BLOCK, NULL));
        expect_cuda(queue_fill(from_cuda, OLD, 4 * BLOCK, 0, NULL));
        expect_cuda(queue_fill(pooled, NEW, BLOCK, 0, NULL));
        expect(is_filled_with(from_cuda, OLD, 4 * BLOCK) && is_filled_with(pooled, NEW, BLOCK));
        allocate_and_load_kernels(); /* live at the reset */
        expect_ok(vram_free_async(pooled, NULL));
        expect_cuda(cudaDeviceReset());
    }
}

CHECKS(safety, {"the pool grows beside a running kernel without synchronizing", check_growth_beside_a_kernel},
       {"the async pair on the legacy stream orders two blocking streams", check_legacy_barrier},
       {"a synchronization does not invalidate another thread's capture", check_capture_on_another_thread},
       {"blocks are valid after a device reset, and the limit is free again", check_device_reset})
