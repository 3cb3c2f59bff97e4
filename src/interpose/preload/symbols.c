/* A program reaches a driver function by linking, by dlsym or by cuGetProcAddress. Each leads to libvram's handler. */
#include "interpose/preload/symbols.h"

#include "base/copies.h"
#include "interpose/preload/binding.h"
#include "interpose/preload/driver.h"
#include "interpose/preload/library.h"
#include "interpose/preload/modules.h"
#include "interpose/preload/real_dlsym.h"

#include <dlfcn.h>
#include <string.h>

enum { NEWEST_KNOWN_VERSION = 13000 }; /* of cudaTypedefs.h, which hook_table.h follows */

/* As VRAM_HOOKS, for the calls that this file handles itself. */
// clang-format off
#define LOOKUP_HOOKS(X) \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000, get_address, \
      (const char *name, void **out, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status), \
      name, out, version, flags, status) \
    X(cuGetProcAddress, cuGetProcAddress, 11030, get_address_without_status, \
      (const char *name, void **out, int version, cuuint64_t flags), name, out, version, flags)
// clang-format on

#define HOOK_ID(symbol, ...) HOOK_##symbol,
enum hook_id { LOOKUP_HOOKS(HOOK_ID) VRAM_HOOKS(HOOK_ID) HOOK_COUNT };

/* Each call has two hooks, whose next functions differ when another library hooks the driver too. The assembler name
 * keeps cuda.h from renaming the older versions. */
#define DECLARE_HOOKS(symbol, name, since, handler, parameters, ...) \
    __attribute__((visibility("default"))) CUresult linked_##symbol parameters __asm__(#symbol); \
    static CUresult looked_up_##symbol parameters;
LOOKUP_HOOKS(DECLARE_HOOKS)
VRAM_HOOKS(DECLARE_HOOKS)

#define HOOK_ENTRY(symbol, name, since, ...) {#symbol, #name, since, linked_##symbol, looked_up_##symbol},
static const struct hook {
    const char *symbol;
    const char *name;
    int since;
    void *linked, *looked_up;
} hooks[] = {LOOKUP_HOOKS(HOOK_ENTRY) VRAM_HOOKS(HOOK_ENTRY)};

static struct vram_binding bindings[HOOK_COUNT];
static _Atomic(void *) next_when_looked_up[HOOK_COUNT];

static atomic_bool has_handled_driver_load;

/* Does all that needs the loader's lock, so that an allocation hook never does. */
static void handle_driver_load(void)
{
    static _Thread_local bool in_progress; /* libvram looks up driver functions as it attaches */
    if (has_handled_driver_load || in_progress)
        return;
    in_progress = true;
    for (int id = 0; id < HOOK_COUNT; id++)
        vram_prepare_binding(&bindings[id], hooks[id].symbol);
    if (vram_is_interposing()) /* otherwise the hooks would see only some of the calls */
        vram_attach_library();
    dlerror();
    has_handled_driver_load = true;
    in_progress = false;
}

static bool is_initialized;
static bool has_initialized_copy; /* of libvram. These two change only under the loader's lock */

__attribute__((constructor)) static void check_for_linked_driver(void)
{
    is_initialized = true;
    has_initialized_copy = vram_find_first_copy();
    if (vram_driver_is_loaded())
        handle_driver_load();
}

/* glibc's start-up code calls this profiling hook, if it is defined, before each module's constructors. That thread
 * holds the loader's lock, so a thread that a constructor joins could not handle the driver's load itself. Adopting a
 * copy whose module has yet to be initialized would run its constructors out of order. */
__attribute__((visibility("default"))) void __gmon_start__(void); // NOLINT(bugprone-reserved-identifier)
VRAM_UNSANITIZED void __gmon_start__(void)
{
    if (!is_initialized || has_handled_driver_load)
        return;
    const struct vram_copy *copy = vram_find_first_copy();
    const void *caller = __builtin_return_address(0);
    has_initialized_copy |= copy && vram_in_same_module(copy, caller);
    if ((!copy || has_initialized_copy) && vram_driver_is_loaded() && !vram_is_in_driver(caller))
        handle_driver_load();
}

/* ---- Lookups */

/* A function from a second module is chained to the first, and a hook on both would close the chain into a loop. */
static void *substitute_hook(const struct hook *hook, void *function)
{
    void *first = NULL;
    if (function == hook->linked || function == hook->looked_up)
        return function;
    handle_driver_load();
    bool is_first = atomic_compare_exchange_strong(&next_when_looked_up[hook - hooks], &first, function);
    if (is_first && !vram_in_same_module(bindings[HOOK_cuInit].in_driver, function))
        vram_keep_loaded(function);
    return is_first || first == function || vram_in_same_module(first, function) ? hook->looked_up : function;
}

/* An interposer must get the next definition in its chain. Any other caller is looking for the driver's. */
static void *find_next_for_caller(const char *name, const void *caller)
{
    void *function = vram_real_dlsym(RTLD_NEXT, name);
    if (!function)
        function = vram_find_in_local_scope(name, caller);
    return function && !vram_other_module_exports(name, function) ? function : NULL;
}

bool vram_intercept_dlsym(void *handle, const char *name, const void *caller, void **result)
{
    const struct hook *hook = hooks;
    while (hook < hooks + HOOK_COUNT && strcmp(hook->symbol, name) != 0)
        hook++;
    if (hook == hooks + HOOK_COUNT)
        return false;

    void *function = vram_real_dlsym(handle == RTLD_NEXT ? RTLD_DEFAULT : handle, name);
    if (function == hook->linked) {
        *result = NULL;
        /* In this order, so that dlerror has the usual text when nothing else defines the symbol. */
        if (!vram_find_in_local_scope(name, caller) && !vram_real_dlsym(RTLD_NEXT, name))
            return true;
        handle_driver_load();
    }
    if (handle == RTLD_NEXT)
        function = find_next_for_caller(name, caller);
    if (!function || !vram_driver_defines(name, function))
        return false;
    *result = substitute_hook(hook, function);
    return true;
}

static bool is_per_thread(const char *symbol)
{
    return strstr(symbol, "_ptsz");
}

static const struct hook *find_hook(const char *name, int version, cuuint64_t flags)
{
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    for (const struct hook *hook = hooks; hook < hooks + HOOK_COUNT; hook++) {
        if (strcmp(hook->name, name) == 0 && version >= hook->since && (per_thread || !is_per_thread(hook->symbol)))
            return hook;
    }
    return NULL;
}

/* A later CUDA version may change the parameters, and that function must not go through the older hook. */
static bool has_known_signature(const char *name, const void *function, int version, cuuint64_t flags)
{
    __typeof__(&linked_cuGetProcAddress_v2) get_address = bindings[HOOK_cuGetProcAddress_v2].in_driver;
    void *known_function = NULL;
    if (version <= NEWEST_KNOWN_VERSION)
        return true;
    if (get_address)
        get_address(name, &known_function, NEWEST_KNOWN_VERSION, flags, NULL);
    return known_function == function;
}

static CUresult substitute_result(CUresult result, const char *name, void **out, int version, cuuint64_t flags)
{
    const struct hook *hook = result == CUDA_SUCCESS && name && out && *out ? find_hook(name, version, flags) : NULL;
    if (hook && has_known_signature(name, *out, version, flags))
        *out = substitute_hook(hook, *out);
    return result;
}

/* ---- The hooks */

/* A plug-in that links the driver calls no dlsym, but it must call cuInit before it can allocate. */
static void *bind_linked_call(enum hook_id id, const void *caller)
{
    void *next = vram_bind(&bindings[id], hooks[id].symbol, caller);
    /* A linker drops the driver from a program that also links this library and calls only hooked functions. */
    if (!next && id == HOOK_cuInit && vram_load_driver())
        next = vram_bind(&bindings[id], hooks[id].symbol, caller);
    if (next && id <= HOOK_cuInit)
        handle_driver_load();
    return next;
}

#define CALLER __builtin_return_address(0)
#define CALLER_SLOT ((const void *const *)__builtin_dwarf_cfa() - 1)
#define CALL_NEXT(type, next, ...) ((next) ? ((type)(next))(__VA_ARGS__) : CUDA_ERROR_NOT_INITIALIZED)

#define LOOKUP_BODY(type, next_function, ...) \
    { \
        void *next = next_function; \
        return substitute_result(CALL_NEXT(type, next, __VA_ARGS__), name, out, version, flags); \
    }

#define HOOK_BODY(type, field, symbol, next_function, linked, ...) \
    { \
        struct vram_hooked_call call = {next_function, CALLER, CALLER_SLOT, is_per_thread(symbol), linked}; \
        const struct vram_hook_table *table = vram_attached_hooks; \
        return table && call.next ? table->field(&call, __VA_ARGS__) : CALL_NEXT(type, call.next, __VA_ARGS__); \
    }

// clang-format off
#define DEFINE_LOOKUP_HOOKS(symbol, name, since, handler, parameters, ...) \
    CUresult linked_##symbol parameters \
        LOOKUP_BODY(__typeof__(&linked_##symbol), bind_linked_call(HOOK_##symbol, CALLER), __VA_ARGS__) \
    static CUresult looked_up_##symbol parameters \
        LOOKUP_BODY(__typeof__(&linked_##symbol), next_when_looked_up[HOOK_##symbol], __VA_ARGS__)

#define DEFINE_HOOKS(symbol, name, since, handler, parameters, ...) \
    CUresult linked_##symbol parameters \
        HOOK_BODY(__typeof__(&linked_##symbol), on_##symbol, #symbol, bind_linked_call(HOOK_##symbol, CALLER), true, \
                  __VA_ARGS__) \
    static CUresult looked_up_##symbol parameters \
        HOOK_BODY(__typeof__(&linked_##symbol), on_##symbol, #symbol, next_when_looked_up[HOOK_##symbol], false, \
                  __VA_ARGS__)

LOOKUP_HOOKS(DEFINE_LOOKUP_HOOKS)
VRAM_HOOKS(DEFINE_HOOKS)
// clang-format on
