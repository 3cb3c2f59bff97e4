/* Changes which function a loaded library calls for one of its imports. */
#pragma once

#include <stdbool.h>

/* Points the global offset table of `library`, a handle from dlopen, to `function` for the import whose name starts
 * with `prefix`. It first sets `*original`. False if there is no such import. */
bool vram_redirect_import(void *library, const char *prefix, void *function, void **original);
