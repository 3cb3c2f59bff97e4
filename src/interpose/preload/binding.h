/* What the loader would have bound a reference to, if this library did not export that symbol. */
#pragma once

#include <stdatomic.h>

/* One for each symbol. Zero-initialized. */
struct vram_binding {
    _Atomic(void *) global; /* the next definition in the global scope */
    _Atomic(void *) in_driver;
    _Atomic(struct vram_call_site *) call_sites; /* that found no global definition */
};

/* Does the lookups that need the loader's lock ahead of the first call. */
void vram_prepare_binding(struct vram_binding *binding, const char *name);

/* For a call that returns to `caller`. NULL if nothing defines `name`. */
void *vram_bind(struct vram_binding *binding, const char *name, const void *caller);

/* Searches the caller's module and its dependencies. NULL if `name` is not there. */
void *vram_find_in_local_scope(const char *name, const void *caller);

/* Keeps the module that contains `address` loaded after its dlclose. */
void vram_keep_loaded(const void *address);
