/* The exported driver symbols, and the lookups that return hooks in place of the driver's functions. */
#pragma once

#include <stdbool.h>

/* True if `*result` is the result of this dlsym call. Otherwise the call goes to the C library's dlsym. */
bool vram_intercept_dlsym(void *handle, const char *name, const void *caller, void **result);
