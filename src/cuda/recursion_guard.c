#include "cuda/recursion_guard.h"

_Thread_local int vram_recursion_depth;
