/* Tensor-level events from PyTorch's own allocator. It reports each block to the profiler through a function that it
 * imports from another library, so redirecting that import gives every event as it happens, with no GIL and no buffer,
 * and leaves the memory history to the program. */
#pragma once

#include "runtime/external.h"

/* Is it a request of PyTorch's caching allocator, whose tensors are traced? The first such request starts that. */
bool vram_torch_is_traced_segment(const struct vram_external_request *request);
