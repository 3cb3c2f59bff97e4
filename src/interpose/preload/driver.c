#include "interpose/preload/driver.h"

#include "interpose/preload/modules.h"
#include "interpose/preload/real_dlsym.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>

#define DRIVER_NAME "libcuda.so"

static _Atomic(void *) driver; /* never closed, because the hooks keep its addresses */

static bool has_driver_name(const char *path)
{
    return strncmp(basename(path), DRIVER_NAME, strlen(DRIVER_NAME)) == 0;
}

bool vram_is_in_driver(const void *address)
{
    struct dl_phdr_info module = vram_find_module(address);
    return module.dlpi_phdr && has_driver_name(module.dlpi_name);
}

static void *open_driver(const char *path)
{
    void *handle = driver ? driver : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        driver = handle;
    else
        dlerror();
    return handle;
}

void *vram_open_driver(void)
{
    return open_driver(DRIVER_NAME ".1");
}

bool vram_load_driver(void)
{
    if (dlopen(DRIVER_NAME ".1", RTLD_LAZY))
        return true;
    dlerror();
    return false;
}

static void *find_symbol(void *handle, const char *name)
{
    void *function = handle ? vram_real_dlsym(handle, name) : NULL;
    if (!function)
        dlerror();
    return function;
}

bool vram_driver_defines(const char *name, const void *function)
{
    Dl_info info;
    bool named = !driver && dladdr(function, &info) && has_driver_name(info.dli_fname);
    return function == find_symbol(open_driver(named ? info.dli_fname : DRIVER_NAME ".1"), name);
}

void *vram_find_in_driver(const char *name)
{
    void *handle = vram_open_driver();
    return find_symbol(handle ? handle : RTLD_NEXT, name);
}

static int match_driver(struct dl_phdr_info *module, size_t size, void *context)
{
    (void)size, (void)context;
    return has_driver_name(module->dlpi_name);
}

/* dlopen would search the library path in every process. */
bool vram_driver_is_loaded(void)
{
    return driver || dl_iterate_phdr(match_driver, NULL);
}
