/* In a static libvram, the linker's --wrap catches the library's own calls too, and would lead them back into it. With
 * this header they reach CUDA. Without --wrap, the weak names stay NULL. */
#pragma once

#include <cuda_runtime_api.h>

#define VRAM_DECLARE_REAL(name) extern __typeof__(name) __real_##name __attribute__((weak))
#define VRAM_REAL(name) (__real_##name ? __real_##name : (name))

VRAM_DECLARE_REAL(cudaMalloc);
VRAM_DECLARE_REAL(cudaFree);
VRAM_DECLARE_REAL(cudaMemGetInfo);
VRAM_DECLARE_REAL(cudaMallocManaged);
VRAM_DECLARE_REAL(cudaMallocHost);
VRAM_DECLARE_REAL(cudaHostAlloc);
VRAM_DECLARE_REAL(cudaFreeHost);

#define cudaMalloc(...) VRAM_REAL(cudaMalloc)(__VA_ARGS__)
#define cudaFree(...) VRAM_REAL(cudaFree)(__VA_ARGS__)
#define cudaMemGetInfo(...) VRAM_REAL(cudaMemGetInfo)(__VA_ARGS__)
#define cudaMallocManaged(...) VRAM_REAL(cudaMallocManaged)(__VA_ARGS__)
#define cudaMallocHost(...) VRAM_REAL(cudaMallocHost)(__VA_ARGS__)
#define cudaHostAlloc(...) VRAM_REAL(cudaHostAlloc)(__VA_ARGS__)
#define cudaFreeHost(...) VRAM_REAL(cudaFreeHost)(__VA_ARGS__)
