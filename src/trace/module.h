/* The program and its libraries, as the loader lists them, and the log's `module` lines. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vram_module {
    const char *path;         /* "?" for an address that is in no module */
    const char *escaped_path; /* for the log */
    uintptr_t load_bias;
    bool permanent; /* it was loaded with the program, so no other module can get its addresses */
};

/* These three need vram_site_lock, which also keeps a fork from copying the loader's lock while it is held. */

/* The number of modules that the loader has unloaded. Call it before the other two: it invalidates their cache, and
 * their earlier results, when that number changes. */
uint64_t vram_module_count_unloads(void);
const struct vram_module *vram_module_find(const void *address);
/* As vram_module_find, for an address that the log will show: it also adds the module's line to the list below. */
const struct vram_module *vram_module_register(const void *address);

struct vram_module_line {
    _Atomic(struct vram_module_line *) next;
    size_t length;
    char text[];
};

/* Iterates over the registered modules in order; NULL gives the first. Needs no lock. */
const struct vram_module_line *vram_module_get_next_line(const struct vram_module_line *previous);
