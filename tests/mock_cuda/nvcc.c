/* The private calls that nvcc writes into a program. Their declarations are in headers that only nvcc can read. */
#include "model.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

static _Thread_local struct launch {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} next_launch;

void **__cudaRegisterFatBinary(void *binary)
{
    return binary;
}

/* These ignore their arguments, which the caller removes. */
void __cudaRegisterFatBinaryEnd(void)
{
}

void __cudaUnregisterFatBinary(void)
{
}

void __cudaRegisterFunction(void)
{
}

void __cudaRegisterVar(void)
{
}

char __cudaInitModule(void)
{
    return 1;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
{
    next_launch = (struct launch){grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream)
{
    *grid = next_launch.grid;
    *block = next_launch.block;
    *shared_bytes = next_launch.shared_bytes;
    *stream = next_launch.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function)
{
    *kernel = function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                               cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t __cudaLaunchKernel_ptsz(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                                    cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, per_thread(stream));
}
