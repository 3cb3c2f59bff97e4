#pragma once

#include "base/copies.h"

/* True if this thread is under the recursion guard of this copy of libvram, or of one that has joined it. */
bool vram_any_copy_is_in_cuda_call(void);
