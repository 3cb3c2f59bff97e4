/* A plug-in whose constructor joins a thread that makes the first driver calls. dlopen holds the loader's lock. */
#include <cuda.h>
#include <pthread.h>

static int failure_count;

static void *allocate_workspace(void *unused)
{
    CUcontext context = NULL;
    CUdeviceptr address;
    failure_count += cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0);
    failure_count += cuCtxSetCurrent(context) || cuMemAlloc(&address, 1000) || cuMemFree(address) ||
                     cuMemAllocHost(&(void *){NULL}, 10) || cuMemGetInfo(&(size_t){0}, &(size_t){0});
    failure_count += cuMemAlloc(&address, (size_t)1 << 40) != CUDA_ERROR_OUT_OF_MEMORY;
    return unused;
}

__attribute__((constructor)) static void initialize_plugin(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, allocate_workspace, NULL) || pthread_join(thread, NULL))
        failure_count++;
}

int run_plugin(void);
int run_plugin(void)
{
    return failure_count;
}
