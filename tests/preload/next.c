/* Finds the driver's function with RTLD_NEXT, though it is no interposer. */
#include <cuda.h>
#include <dlfcn.h>

int run_plugin(void);
int run_plugin(void)
{
    CUcontext context;
    __typeof__(&cuMemAlloc) allocate = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || !allocate)
        return 1;
    return (int)allocate(&(CUdeviceptr){0}, 900 << 20);
}
