#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(const char *file, int line, const char *what, const char *why)
{
    printf("         %s:%d: %s\n         %s\n", file, line, what, why);
    exit(EXIT_FAILURE);
}

void skip(const char *why)
{
    printf("         %s\n", why);
    exit(EXIT_SKIPPED);
}

void expect_cuda_at(cudaError_t error, const char *call, const char *file, int line)
{
    if (error != cudaSuccess)
        fail(file, line, call, cudaGetErrorString(error));
}

int get_gpu_count(void)
{
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

void require_two_gpus(void)
{
    if (get_gpu_count() < 2)
        skip("This needs two GPUs.");
}

vram_device *find_device(const char *name)
{
    vram_device *device = NULL;
    expect_ok(vram_device_find(name, &device));
    return device;
}

vram_stats get_stats(void)
{
    vram_stats stats;
    expect_ok(vram_device_stats(NULL, &stats));
    return stats;
}

cudaStream_t create_stream(void)
{
    cudaStream_t stream = NULL;
    expect_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

bool is_filled_with(const void *memory, int byte, size_t bytes)
{
    unsigned char *copy = malloc(bytes);
    expect(copy);
    expect_cuda(cudaDeviceSynchronize());
    expect_cuda(cudaMemcpy(copy, memory, bytes, cudaMemcpyDeviceToHost));
    bool holds = copy[0] == byte && memcmp(copy, copy + 1, bytes - 1) == 0;
    free(copy);
    return holds;
}
