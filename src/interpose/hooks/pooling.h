/* Sends hooked calls to the link wrapper's policy. Each returns true if `*result` is the call's result, and false if
 * the call goes to the driver. */
#pragma once

#include "vram.h"

#include "interpose/hook_table.h"

/* Only under the preload with VRAM_POOL=on. `ordinal` is the GPU that CUDA would allocate on. */
bool vram_try_pooled_allocation(const struct vram_hooked_call *call, CUdeviceptr *out, vram_request request,
                                int ordinal, CUresult *result);

/* For any block of the pools, whoever allocated it: the driver would release its whole region. `stream` is NULL for a
 * synchronous free. */
bool vram_try_pooled_free(const struct vram_hooked_call *call, CUdeviceptr address, CUstream stream, CUresult *result);

/* The fast paths of the async pair. True if the call has succeeded; otherwise nothing has changed. */
bool vram_try_fast_allocation(const struct vram_hooked_call *call, CUdeviceptr *out, size_t bytes, CUstream stream);
bool vram_try_fast_free(CUdeviceptr address, CUstream stream);

/* Whether the pools serve hooked allocations. Starts the library provisionally. */
bool vram_is_pooling_hooked_calls(void);
