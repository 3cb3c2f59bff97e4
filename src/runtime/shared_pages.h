/* The driver packs small allocations into pages of its own, and keeps a page while any allocation is in it. So such a
 * page is charged once, for as long as it has one. These functions need the runtime's mutex. */
#pragma once

#include "memory/provider.h"

#include <stdbool.h>
#include <stdint.h>

/* Takes over the caller's charge of one page. False, with the charge left to the caller, if the host is out of memory.
 */
bool vram_retain_shared_page(int ordinal, uint64_t address);
void vram_release_shared_page(int ordinal, uint64_t address);
