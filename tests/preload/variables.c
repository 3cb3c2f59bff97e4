/* Loads the driver at run time, and keeps each function in an exported variable of the same name. */
#include <dlfcn.h>
#include <stddef.h>

int (*cuInit)(unsigned flags);
int (*cuDevicePrimaryCtxRetain)(void **context, int device);
int (*cuCtxSetCurrent)(void *context);
int (*cuMemAlloc_v2)(unsigned long long *address, size_t bytes);

#define LOAD(name) *(void **)&(name) = dlsym(driver, #name)

int run_plugin(void);
int run_plugin(void)
{
    void *context;
    if (cuMemAlloc_v2)
        return 1;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    LOAD(cuInit), LOAD(cuDevicePrimaryCtxRetain), LOAD(cuCtxSetCurrent), LOAD(cuMemAlloc_v2);
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
           cuMemAlloc_v2(&(unsigned long long){0}, 1000);
}
