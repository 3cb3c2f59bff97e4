/* The GPU work of the checks: kernels.cu on a GPU, kernels_mock.c when the checks themselves are tested. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

extern const bool kernels_are_real;

/* Queues a delay, and then a kernel that sets every byte. */
cudaError_t queue_fill(void *to, int byte, size_t bytes, unsigned delay_ms, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
