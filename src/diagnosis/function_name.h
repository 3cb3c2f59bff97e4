/* The function around a site that is only an address, from the symbol table in the module's file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* `site` is "module+0xoffset". False if the file has no name for it, or is no longer the one that was loaded. */
bool vram_find_function_name(const char *site, char *name, size_t capacity);
