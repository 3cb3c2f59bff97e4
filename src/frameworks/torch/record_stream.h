/* Tensor.record_stream: the streams that use a block besides its own. They defer its free (pool/deferred.h). */
#pragma once

#include "vram.h"

/* Completes the deferred frees whose streams have finished. */
void vram_torch_complete_deferred_frees(void);
