/* Preloaded for PyTorch's expandable segments. Like the real runtime, it gets driver functions from cuGetProcAddress,
 * which libvram hooks. PyTorch also requires functions that the mock lacks. */
#include "mock.h"

#include <cuda.h>
#include <dlfcn.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

static CUresult return_not_supported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned cudaVersion,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    __typeof__(&cuGetProcAddress) get_address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    if (get_address(symbol, funcPtr, (int)cudaVersion, flags, NULL) != CUDA_SUCCESS || !*funcPtr)
        *funcPtr = return_not_supported;
    *driverStatus = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}
