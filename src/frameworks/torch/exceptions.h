/* PyTorch's hooks can fail only by throwing. */
#pragma once

#include "vram.h"

/* Throws the last error as torch.OutOfMemoryError or RuntimeError. The caller must hold no lock and no memory.
 * It returns only in a process without PyTorch. */
void vram_torch_throw(vram_status status);
