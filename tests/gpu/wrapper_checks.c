/* Capture-safe synchronization relies on cudaFree, of which CUDA documents only that it may synchronize. */
#include "check.h"
#include "vram_cuda.h"

enum { SLOW_MS = 200 };

static void expect_capture_safe_synchronization(cudaError_t (*allocate)(void **, size_t),
                                                cudaError_t (*release)(void *), size_t bytes)
{
    cudaStream_t slow = create_stream(), capturing = create_stream();
    cudaGraph_t graph = NULL;
    void *busy = NULL, *freed = NULL;
    expect_cuda(allocate(&busy, MIB));
    expect_cuda(allocate(&freed, bytes));
    expect_cuda(queue_fill(busy, 1, MIB, SLOW_MS, slow));
    expect_cuda(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed));
    expect(cudaStreamQuery(slow) == cudaErrorNotReady);
    expect_cuda(release(freed));
    expect_cuda(cudaStreamQuery(slow));
    expect_cuda(cudaStreamEndCapture(capturing, &graph));
}

static void check_cuda_free(void)
{
    expect_capture_safe_synchronization(cudaMalloc, cudaFree, 1);
}

static void check_wrapper_free(void)
{
    expect_capture_safe_synchronization(vram_cudaMalloc, vram_cudaFree, 8 * MIB);
}

CHECKS(wrapper, {"CUDA's free of one byte synchronizes every stream, and is capture-safe", check_cuda_free},
       {"vram_cudaFree synchronizes every stream, and is capture-safe", check_wrapper_free})
