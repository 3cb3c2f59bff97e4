#include "interpose/preload/real_dlsym.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stddef.h>

VRAM_UNSANITIZED vram_dlsym_function *vram_get_real_dlsym(void)
{
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    static _Atomic(void *) cached;
    void *function = atomic_load_explicit(&cached, memory_order_relaxed);
    if (function)
        return (vram_dlsym_function *)function;
    for (size_t i = 0; !function && i < sizeof versions / sizeof *versions; i++)
        function = dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    /* The C library precedes this one if only a shared library of the program links it. */
    for (size_t i = 0; !function && i < sizeof versions / sizeof *versions; i++)
        function = dlvsym(RTLD_DEFAULT, "dlsym", versions[i]);
    atomic_store_explicit(&cached, function, memory_order_relaxed);
    return (vram_dlsym_function *)function;
}

void *vram_real_dlsym(void *handle, const char *name)
{
    void *volatile symbol = vram_get_real_dlsym()(handle, name); /* prevents a tail call, which changes the caller */
    return symbol;
}
