/* A prebuilt library that links the driver. The link wrapper does not reach it. */
#pragma once

#include <cuda_runtime_api.h>

cudaError_t library_use_scratch(size_t bytes);
cudaError_t library_free(void *block);
cudaError_t library_reset(int gpu);
cudaError_t library_export(cudaIpcMemHandle_t *handle, size_t *offset, void *block);
