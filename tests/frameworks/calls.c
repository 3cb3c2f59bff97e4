/* The calls that only PyTorch and CuPy make, and that must do more than return 0. */
#include "mock.h"

#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* ---- The runtime */

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority)
{
    (void)priority;
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    *canAccessPeer = device != peerDevice;
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    (void)flags;
    return cudaEventRecord(event, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args)
{
    return cudaLaunchKernel(func, config->gridDim, config->blockDim, args, config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
    (void)func;
    *attr = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .binaryVersion = 80, .ptxVersion = 80};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *func, int blockSize,
                                                                   size_t dynamicSMemSize, unsigned flags)
{
    (void)func, (void)blockSize, (void)dynamicSMemSize, (void)flags;
    *numBlocks = 1;
    return cudaSuccess;
}

/* CUDA 12's struct ends sooner. */
cudaError_t old_cudaPointerGetAttributes(void *attributes, const void *ptr)
{
    struct cudaPointerAttributes all;
    cudaError_t error = cudaPointerGetAttributes(&all, ptr);
    memcpy(attributes, &all, offsetof(struct cudaPointerAttributes, hostPointer) + sizeof all.hostPointer);
    return error;
}

/* ---- cuBLAS and cuDNN, whose headers a toolkit may lack */

/* PyTorch keeps a workspace for each handle, so they must differ. */
int cublasCreate_v2(void **handle)
{
    *handle = malloc(1);
    return 0;
}

int cublasLtCreate(void **handle)
{
    return cublasCreate_v2(handle);
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
                                   int requested_count, void *results, int *found)
{
    (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d, (void)preference, (void)requested_count,
        (void)results;
    *found = 1;
    return 0;
}

/* That of the pinned PyTorch. */
size_t cudnnGetVersion(void)
{
    return 92801;
}
