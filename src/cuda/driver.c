#include "cuda/driver.h"

#include <dlfcn.h>
#include <stdatomic.h>

static CUresult report_missing_function(void)
{
    return CUDA_ERROR_NOT_FOUND;
}

#define INITIALIZE(name, version, suffix) .name = (PFN_##name##_v##version)(void (*)(void))report_missing_function,
struct vram_driver vram_driver = {VRAM_DRIVER_FUNCTIONS(INITIALIZE)};

static atomic_bool is_loaded;

static void *find_function(void *library, const char *symbol)
{
    void *function = dlsym(library, symbol);
    return function ? function : (void *)report_missing_function;
}

/* The handle stays open, since the table keeps the driver's addresses. */
bool vram_driver_load(void *library)
{
    if (is_loaded)
        return true;
    if (!library)
        library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD); /* NULL is RTLD_DEFAULT: a driver of another name */
    if (dlsym(library, "cuInit")) {
#define LOAD(name, version, suffix) vram_driver.name = (PFN_##name##_v##version)find_function(library, #name suffix);
        VRAM_DRIVER_FUNCTIONS(LOAD)
        is_loaded = true;
    }
    dlerror();
    return is_loaded;
}

bool vram_driver_table_is_loaded(void)
{
    return is_loaded;
}
