#include "interpose/preload/library.h"

#include "base/copies.h"
#include "interpose/preload/binding.h"
#include "interpose/preload/driver.h"
#include "interpose/preload/real_dlsym.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED extern const char vram_preload_marker;
const char vram_preload_marker = 0;

_Atomic(const struct vram_hook_table *) vram_attached_hooks;

static _Atomic(const struct vram_hook_table *) loaded_hooks;
static atomic_bool preloaded;

/* A copy in a module that another thread is loading can be read only after vram_keep_loaded has waited for it. */
static const struct vram_hook_table *adopt_first_copy(void)
{
    const struct vram_copy *copy = vram_find_first_copy();
    if (!copy)
        return NULL;
    vram_keep_loaded(copy);
    return copy->hooks && copy->hooks->size == sizeof *copy->hooks ? copy->hooks : NULL;
}

/* Takes no lock: a thread that holds the loader's lock could otherwise wait for one that needs it. Threads that race
 * find the same copy. Not by dlopen, which sanitizers intercept, so that it would ignore this library's RPATH. */
static const struct vram_hook_table *load_library(void)
{
    static atomic_bool failed;
    const struct vram_hook_table *hooks = loaded_hooks;
    if (hooks || failed)
        return hooks;
    const char *error = vram_find_first_copy() || dlmopen(LM_ID_BASE, VRAM_SONAME, RTLD_LAZY) ? NULL : dlerror();
    if (!error && (hooks = adopt_first_copy())) {
        loaded_hooks = hooks;
        return hooks;
    }
    if (!atomic_exchange(&failed, true))
        fprintf(stderr, "vram: libvram_preload.so cannot use libvram, so driver calls are not logged or limited: %s\n",
                error ? error : "the two libraries are from different builds");
    return NULL;
}

/* A program may clear the variable for its children, so the constructor reads it first. */
static void detect_preloading(void)
{
    const char *libraries = getenv("LD_PRELOAD");
    if (libraries && strstr(libraries, "libvram_preload"))
        preloaded = true;
}

void vram_attach_library(void)
{
    const struct vram_hook_table *hooks = load_library();
    if (!hooks)
        return;
    detect_preloading();
    hooks->attach(vram_open_driver(), preloaded);
    vram_attached_hooks = hooks;
}

const struct vram_hook_table *vram_load_library_if_preloaded(void)
{
    detect_preloading();
    return preloaded ? load_library() : NULL;
}

bool vram_is_interposing(void)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    bool found = program && vram_real_dlsym(program, "vram_preload_marker") &&
                 vram_real_dlsym(program, "dlsym") != (void *)vram_get_real_dlsym();
    dlerror();
    return found;
}

/* NVTX calls it once for each module that uses NVTX, after its own dlopen of this library. */
EXPORTED int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t id));
int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t id))
{
    const struct vram_hook_table *hooks = load_library();
    return hooks ? hooks->initialize_nvtx(get_export_table) : 0;
}

EXPORTED int InitializeInjectionNvtxExtension(void *module_info);
int InitializeInjectionNvtxExtension(void *module_info)
{
    const struct vram_hook_table *hooks = load_library();
    return hooks ? hooks->initialize_nvtx_extension(module_info) : 0;
}

/* Kokkos finds these after its own dlopen of this library. There is no callback for kernels, which it would fence. */
struct kokkos_space {
    char name[64];
};

EXPORTED void kokkosp_allocate_data(struct kokkos_space space, const char *label, const void *pointer, uint64_t bytes);
void kokkosp_allocate_data(struct kokkos_space space, const char *label, const void *pointer, uint64_t bytes)
{
    (void)space, (void)bytes;
    const struct vram_hook_table *hooks = load_library();
    if (hooks)
        hooks->kokkos_label_allocation(pointer, label);
}

EXPORTED void kokkosp_push_profile_region(const char *name);
void kokkosp_push_profile_region(const char *name)
{
    const struct vram_hook_table *hooks = load_library();
    if (hooks)
        hooks->kokkos_push_region(name);
}

EXPORTED void kokkosp_pop_profile_region(void);
void kokkosp_pop_profile_region(void)
{
    const struct vram_hook_table *hooks = load_library();
    if (hooks)
        hooks->kokkos_pop_region();
}

static void forward_before_fork(void)
{
    const struct vram_hook_table *hooks = loaded_hooks;
    if (hooks)
        hooks->before_fork();
}

static void forward_after_fork_in_parent(void)
{
    const struct vram_hook_table *hooks = loaded_hooks;
    if (hooks)
        hooks->after_fork(false);
}

static void forward_after_fork_in_child(void)
{
    const struct vram_hook_table *hooks = loaded_hooks;
    if (hooks)
        hooks->after_fork(true);
}

/* The earlier a prepare handler is registered, the later it runs. libvram must lock after the program's own handlers,
 * which may wait for a thread that is in a hook, and it is loaded too late to register before them. */
__attribute__((constructor(101))) static void register_fork_handlers(void)
{
    detect_preloading();
    pthread_atfork(forward_before_fork, forward_after_fork_in_parent, forward_after_fork_in_child);
}
