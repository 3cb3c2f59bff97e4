/* Calls that only the benchmark's peers make. PyTorch imports more, but never reaches them. */
#include <cuda_runtime_api.h>

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}
