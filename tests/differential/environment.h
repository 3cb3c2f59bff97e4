/* The library, the second process and the green context of a run on the mock. */
#pragma once

#include "program.h"

/* Forks the second process, so it must come before CUDA is initialized. That process opens handles through `allocator`,
 * and ends with the caller. `has_hooks` lets the library free the program's blocks. */
const struct environment *start_environment(const struct allocator *allocator, bool has_hooks);
