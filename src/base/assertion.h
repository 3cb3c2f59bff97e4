/* Assertions, compiled in by -Dassertions=true. In other builds the condition is compiled but not evaluated. */
#pragma once

#include "base/compiler.h"

#ifndef VRAM_ASSERTIONS
#define VRAM_ASSERTIONS 0
#endif

_Noreturn void vram_abort_on_assertion(const char *condition, const char *file, int line) VRAM_COLD;

#define VRAM_ASSERT(condition) \
    (!VRAM_ASSERTIONS || (condition) ? (void)0 : vram_abort_on_assertion(#condition, __FILE__, __LINE__))
