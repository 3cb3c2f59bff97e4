#include "library.h"

#include <cuda.h>

cudaError_t library_use_scratch(size_t bytes)
{
    CUdeviceptr scratch = 0;
    CUresult result = cuMemAlloc(&scratch, bytes);
    if (result == CUDA_SUCCESS && (result = cuMemsetD8(scratch, 0xEE, 1)) == CUDA_SUCCESS)
        result = cuMemFree(scratch);
    return (cudaError_t)result;
}

cudaError_t library_free(void *block)
{
    return cudaFree(block);
}

cudaError_t library_reset(int gpu)
{
    return (cudaError_t)cuDevicePrimaryCtxReset(gpu);
}

cudaError_t library_export(cudaIpcMemHandle_t *handle, size_t *offset, void *block)
{
    CUdeviceptr base = 0;
    CUresult result = cuMemGetAddressRange(&base, NULL, (CUdeviceptr)block);
    *offset = (CUdeviceptr)block - base;
    return (cudaError_t)(result == CUDA_SUCCESS ? cuIpcGetMemHandle((CUipcMemHandle *)handle, base) : result);
}
