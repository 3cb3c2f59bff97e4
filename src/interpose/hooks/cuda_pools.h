/* Which device a CUDA memory pool allocates on. */
#pragma once

#include <cuda.h>

int vram_get_cuda_pool_device(CUmemoryPool handle, int stream_ordinal);
/* The pool that cuMemAllocAsync uses on that GPU, or NULL. */
CUmemoryPool vram_get_current_cuda_pool(int ordinal);
