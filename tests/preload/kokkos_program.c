/* Calls its tool as Kokkos does: three steps, each of which leaks a View. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

struct space {
    char name[64];
};

int main(void)
{
    CUcontext context;
    void *tool = dlopen(getenv("KOKKOS_TOOLS_LIBS"), RTLD_NOW | RTLD_GLOBAL);
    if (!tool || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return EXIT_FAILURE;
    void (*allocate_data)(struct space, const char *, const void *, uint64_t) = dlsym(tool, "kokkosp_allocate_data");
    void (*push_region)(const char *) = dlsym(tool, "kokkosp_push_profile_region");
    void (*pop_region)(void) = dlsym(tool, "kokkosp_pop_profile_region");
    for (int step = 0; step < 3; step++) {
        CUdeviceptr view, scratch;
        push_region("timestep");
        if (cuMemAlloc(&view, 4096))
            return EXIT_FAILURE;
        allocate_data((struct space){"Cuda"}, "density", (const void *)(view + (step ? 128 : 0)), 4096 - 128);
        push_region("KokkosBlas::dot");
        if (cuMemAlloc(&scratch, 512))
            return EXIT_FAILURE;
        allocate_data((struct space){"Host"}, "mirror", &step, sizeof step);
        pop_region();
        pop_region();
    }
    return EXIT_SUCCESS;
}
