/* Marks libvram's own CUDA calls, which the driver hooks forward unchanged: they are not logged, charged or pooled a
 * second time, and size queries return the GPU's real size. */
#pragma once

#include "base/compiler.h"

/* The hooks forward this thread's calls while it is above 0. */
extern VRAM_HIDDEN _Thread_local int vram_recursion_depth;

static inline void vram_restore_recursion_depth(const int *saved_depth)
{
    vram_recursion_depth = *saved_depth;
}

/* Raises the depth until the end of the scope. */
#define VRAM_RECURSION_GUARD \
    __attribute__((cleanup(vram_restore_recursion_depth), unused)) const int saved_recursion_depth = \
        vram_recursion_depth++
