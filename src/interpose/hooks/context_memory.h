/* The memory that a context takes itself: its own size under a job limit, and what cuCtxSetLimit reserves. */
#pragma once

#include <cuda.h>

/* The context that is destroyed together with the current context's allocations. */
CUcontext vram_get_owning_context(void);

/* Call it after a context has ended. `primary_ordinal` is VRAM_NO_DEVICE unless it was a GPU's primary context. */
void vram_uncharge_context(CUcontext context, int primary_ordinal);
