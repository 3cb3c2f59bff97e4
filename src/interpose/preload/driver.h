/* Finds the driver that the program has loaded. */
#pragma once

#include <stdbool.h>

/* Its handle, or NULL if it is not loaded. */
void *vram_open_driver(void);
/* For a call to cuInit that nothing else defines. False if there is no driver. */
bool vram_load_driver(void);
/* True if `function`, the result of a lookup, is the driver's own definition of `name`. */
bool vram_driver_defines(const char *name, const void *function);
/* NULL if the driver is not loaded or has no such function. */
void *vram_find_in_driver(const char *name);
bool vram_driver_is_loaded(void);
bool vram_is_in_driver(const void *address);
