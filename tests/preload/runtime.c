/* Goes in front of the mock runtime, and sends the calls that libvram hooks to the driver as the real runtime does:
 * through entry points that it has from dlsym and cuGetProcAddress. */
#include "mock.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static void *find_entry_point(const char *name)
{
    void *function = NULL, *driver = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(&cuGetProcAddress) get_address = driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
    if (!get_address || get_address(name, &function, 12000, 0, NULL) != CUDA_SUCCESS || !function)
        abort();
    return function;
}

#define FIND_ONCE(name, lookup) \
    ({ \
        static _Atomic(void *) function; \
        if (!function) \
            function = (lookup); \
        (__typeof__(name) *)atomic_load(&function); \
    })
#define DRIVER(name) FIND_ONCE(name, find_entry_point(#name))
#define STRING(text) #text
#define MOCK_RUNTIME(name) FIND_ONCE(name, dlsym(RTLD_NEXT, STRING(name)))

/* ---- Contexts */

/* The mock is about to make a context current, which the real runtime does through the driver. */
static void announce_context(void)
{
    static atomic_flag is_initialized = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&is_initialized))
        DRIVER(cuInit)(0);
    DRIVER(cuCtxSetCurrent)(NULL);
}

__attribute__((constructor)) static void register_with_mock(void)
{
    mock_on_first_context(announce_context);
}

static void reset_at_exit(void)
{
    DRIVER(cuDevicePrimaryCtxReset)(0);
}

/* The real runtime also destroys its context at exit. */
static cudaError_t bind_context(void)
{
    static atomic_bool has_exit_handler;
    cudaError_t error = mock_bind_context();
    if (!error && !has_exit_handler && !atomic_exchange(&has_exit_handler, true))
        atexit(reset_at_exit);
    return error;
}

static cudaError_t set_last_error(cudaError_t error)
{
    if (error)
        mock_set_last_error(error);
    return error;
}

/* No tail call, so that this library is on the stack. */
#define THROUGH_DRIVER(call) \
    volatile cudaError_t error = bind_context(); \
    error = error ? error : (cudaError_t)(call); \
    return set_last_error(error)

cudaError_t cudaDeviceReset(void)
{
    int ordinal = 0;
    cudaError_t error = cudaGetDevice(&ordinal);
    return set_last_error(error ? error : (cudaError_t)DRIVER(cuDevicePrimaryCtxReset)(ordinal));
}

/* ---- Memory */

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    if (!devPtr || !size)
        return MOCK_RUNTIME(cudaMalloc)(devPtr, size);
    *devPtr = NULL;
    THROUGH_DRIVER(DRIVER(cuMemAlloc)((CUdeviceptr *)devPtr, size));
}

cudaError_t cudaMallocPitch(void **devPtr, size_t *pitch, size_t width, size_t height)
{
    if (!devPtr || !pitch || !width || !height)
        return MOCK_RUNTIME(cudaMallocPitch)(devPtr, pitch, width, height);
    *devPtr = NULL;
    THROUGH_DRIVER(DRIVER(cuMemAllocPitch)((CUdeviceptr *)devPtr, pitch, width, height, sizeof(float)));
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
    if (devPtr)
        *devPtr = NULL;
    THROUGH_DRIVER(DRIVER(cuMemAllocAsync)((CUdeviceptr *)devPtr, size, hStream));
}

cudaError_t cudaMallocArray(cudaArray_t *array, const struct cudaChannelFormatDesc *desc, size_t width, size_t height,
                            unsigned flags)
{
    (void)desc, (void)flags;
    THROUGH_DRIVER(
        DRIVER(cuArrayCreate)((CUarray *)array, &(CUDA_ARRAY_DESCRIPTOR){width, height, CU_AD_FORMAT_FLOAT, 1}));
}

cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned flags)
{
    THROUGH_DRIVER(DRIVER(cuMemAllocManaged)((CUdeviceptr *)devPtr, size, flags));
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    THROUGH_DRIVER(DRIVER(cuMemHostAlloc)(pHost, size, flags));
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    THROUGH_DRIVER(DRIVER(cuMemHostAlloc)(ptr, size, 0));
}

cudaError_t cudaFree(void *devPtr)
{
    THROUGH_DRIVER(DRIVER(cuMemFree)((CUdeviceptr)devPtr));
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
    THROUGH_DRIVER(DRIVER(cuMemFreeAsync)((CUdeviceptr)devPtr, hStream));
}

cudaError_t cudaFreeHost(void *ptr)
{
    THROUGH_DRIVER(DRIVER(cuMemFreeHost)(ptr));
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    THROUGH_DRIVER(DRIVER(cuMemGetInfo)(free, total));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    cudaError_t error = MOCK_RUNTIME(cudaGetDeviceProperties)(prop, device);
    return error ? error : (cudaError_t)DRIVER(cuDeviceTotalMem)(&prop->totalGlobalMem, device);
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t memPool)
{
    THROUGH_DRIVER(DRIVER(cuDeviceSetMemPool)(device, memPool));
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t memPool, const struct cudaMemAccessDesc *descList, size_t count)
{
    THROUGH_DRIVER(DRIVER(cuMemPoolSetAccess)(memPool, (const CUmemAccessDesc *)descList, count));
}

/* ---- IPC */

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    THROUGH_DRIVER(DRIVER(cuIpcGetMemHandle)((CUipcMemHandle *)handle, (CUdeviceptr)devPtr));
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
    CUipcMemHandle driver_handle;
    memcpy(&driver_handle, &handle, sizeof handle);
    THROUGH_DRIVER(DRIVER(cuIpcOpenMemHandle)((CUdeviceptr *)devPtr, driver_handle, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
    THROUGH_DRIVER(DRIVER(cuIpcCloseMemHandle)((CUdeviceptr)devPtr));
}

/* ---- Streams and captures */

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    THROUGH_DRIVER(DRIVER(cuStreamCreate)(pStream, flags));
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    THROUGH_DRIVER(DRIVER(cuStreamCreate)(pStream, CU_STREAM_DEFAULT));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    THROUGH_DRIVER(DRIVER(cuStreamDestroy)(stream));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    THROUGH_DRIVER(DRIVER(cuStreamBeginCapture)(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    THROUGH_DRIVER(DRIVER(cuStreamEndCapture)(stream, pGraph));
}
