/* NVML's memory queries, which show the limit as the driver's do. */
#pragma once

#include <stdbool.h>

/* True if `*result` is the result of dlsym(handle, name). */
bool vram_intercept_nvml_dlsym(void *handle, const char *name, void **result);
