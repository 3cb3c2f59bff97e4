#include "interpose/preload/binding.h"

#include "interpose/preload/driver.h"
#include "interpose/preload/modules.h"
#include "interpose/preload/real_dlsym.h"

#include <dlfcn.h>
#include <stdlib.h>

struct vram_call_site {
    const void *caller;
    void *function;
    struct vram_call_site *next;
};

/* The main program's name is empty, which dlopen accepts. */
static void *open_module_of(const void *address)
{
    struct dl_phdr_info module = vram_find_module(address);
    return module.dlpi_phdr ? dlopen(module.dlpi_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

void vram_keep_loaded(const void *address)
{
    if (!open_module_of(address))
        dlerror();
}

void *vram_find_in_local_scope(const char *name, const void *caller)
{
    void *module = open_module_of(caller);
    void *function = module ? vram_real_dlsym(module, name) : NULL;
    if (module)
        dlclose(module);
    dlerror();
    return function && !vram_in_same_module(vram_bind, function) ? function : NULL;
}

void vram_prepare_binding(struct vram_binding *binding, const char *name)
{
    void *global = vram_real_dlsym(RTLD_NEXT, name);
    if (global) {
        vram_keep_loaded(global);
        binding->global = global;
    }
    dlerror();
    binding->in_driver = vram_find_in_driver(name);
}

static void cache_call_site(struct vram_binding *binding, const void *caller, void *function)
{
    struct vram_call_site *site = malloc(sizeof *site);
    if (!site)
        return;
    *site = (struct vram_call_site){caller, function, binding->call_sites};
    while (!atomic_compare_exchange_weak(&binding->call_sites, &site->next, site))
        continue;
}

/* A plug-in may have a wrapper of its own, or have loaded the driver as its dependency. Neither is in the global scope.
 * After a tail call the caller is some other module, and the driver is the fallback. */
static void *resolve_with_loader(struct vram_binding *binding, const char *name, const void *caller)
{
    vram_prepare_binding(binding, name);
    void *function = binding->global;
    if (!function && (function = vram_find_in_local_scope(name, caller)))
        vram_keep_loaded(function);
    return function ? function : binding->in_driver;
}

void *vram_bind(struct vram_binding *binding, const char *name, const void *caller)
{
    for (const struct vram_call_site *site = binding->call_sites; site; site = site->next) {
        if (site->caller == caller)
            return site->function;
    }
    void *function = binding->global;
    if (function)
        return function;
    function = binding->in_driver;
    if (!function || vram_other_module_exports(name, function))
        function = resolve_with_loader(binding, name, caller);
    if (function)
        cache_call_site(binding, caller, function);
    return function;
}
