#include "kernels.h"

const bool kernels_are_real = true;

static __device__ unsigned long long get_time_ns()
{
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

static __global__ void delay_kernel(unsigned long long duration_ns)
{
    for (unsigned long long start = get_time_ns(); get_time_ns() - start < duration_ns;)
        continue;
}

static __global__ void fill_kernel(unsigned char *to, unsigned char byte, size_t bytes)
{
    size_t stride = (size_t)gridDim.x * blockDim.x;
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < bytes; i += stride)
        to[i] = byte;
}

/* The delay takes one thread, which leaves the GPU free for other streams' kernels to overtake it. */
cudaError_t queue_fill(void *to, int byte, size_t bytes, unsigned delay_ms, cudaStream_t stream)
{
    delay_kernel<<<1, 1, 0, stream>>>(delay_ms * 1000000ULL);
    fill_kernel<<<256, 256, 0, stream>>>(static_cast<unsigned char *>(to), static_cast<unsigned char>(byte), bytes);
    return cudaGetLastError();
}
