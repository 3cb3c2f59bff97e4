/* libvram_wrap.a: what the linker's --wrap sends a program's CUDA calls to. The work is vram_cuda.h's, with its calls
 * into the runtime renamed so that they do not come back here.
 *
 * Its symbols are hidden, so each executable and shared library has its own copy, which reaches that module's runtime
 * and last error. */
#pragma once

#define cudaMalloc __real_cudaMalloc
#define cudaMallocPitch __real_cudaMallocPitch
#define cudaMallocAsync __real_cudaMallocAsync
#define cudaFree __real_cudaFree
#define cudaFreeAsync __real_cudaFreeAsync
#define cudaDeviceReset __real_cudaDeviceReset
#define cudaMemGetInfo __real_cudaMemGetInfo
#define cudaIpcGetMemHandle __real_cudaIpcGetMemHandle
#define cudaIpcOpenMemHandle __real_cudaIpcOpenMemHandle
#define cudaIpcCloseMemHandle __real_cudaIpcCloseMemHandle
#define cudaMemPoolSetAccess __real_cudaMemPoolSetAccess
#define cudaMallocHost __real_cudaMallocHost
#define cudaHostAlloc __real_cudaHostAlloc
#define cudaMallocManaged __real_cudaMallocManaged
#define cudaFreeHost __real_cudaFreeHost
#include "vram_cuda.h"

#define CALLER __builtin_return_address(0)

/* Begins the definition of a call's wrapper. */
#define WRAP(name, ...) \
    cudaError_t __wrap_##name(__VA_ARGS__); \
    cudaError_t __wrap_##name(__VA_ARGS__)
