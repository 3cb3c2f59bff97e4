/* The one table of driver functions. It is filled without cudart and never loads or initializes the driver, so it works
 * under the preload on a driver that is older than the toolkit. */
#pragma once

#include "base/compiler.h"

#include <cudaTypedefs.h>
#include <stdbool.h>

#if CUDA_VERSION < 12040
struct CUgreenCtx_st;
typedef CUresult (*PFN_cuStreamGetGreenCtx_v12040)(CUstream stream, struct CUgreenCtx_st **green_context);
#endif

/* X(name, the CUDA version of the signature, the suffix of the exported symbol that has that signature) */
#define VRAM_DRIVER_FUNCTIONS(X) \
    X(cuInit, 2000, "") \
    X(cuDriverGetVersion, 2020, "") \
    X(cuDeviceGet, 2000, "") \
    X(cuDeviceGetAttribute, 2000, "") \
    X(cuDeviceGetCount, 2000, "") \
    X(cuDeviceGetDefaultMemPool, 11020, "") \
    X(cuDeviceGetMemPool, 11020, "") \
    X(cuDeviceGetName, 2000, "") \
    X(cuDeviceGetPCIBusId, 4010, "") \
    X(cuDeviceGetUuid, 11040, "_v2") \
    X(cuDeviceTotalMem, 3020, "_v2") \
    X(cuDevicePrimaryCtxGetState, 7000, "") \
    X(cuDevicePrimaryCtxRelease, 11000, "_v2") \
    X(cuDevicePrimaryCtxRetain, 7000, "") \
    X(cuCtxEnablePeerAccess, 4000, "") \
    X(cuCtxGetCurrent, 4000, "") \
    X(cuCtxGetDevice, 2000, "") \
    X(cuCtxGetId, 12000, "") \
    X(cuCtxPopCurrent, 4000, "_v2") \
    X(cuCtxPushCurrent, 4000, "_v2") \
    X(cuCtxSetCurrent, 4000, "") \
    X(cuCtxSynchronize, 2000, "") \
    X(cuCtxGetLimit, 3010, "") \
    X(cuArray3DCreate, 3020, "_v2") \
    X(cuArrayDestroy, 2000, "") \
    X(cuArrayGetMemoryRequirements, 11060, "") \
    X(cuMipmappedArrayCreate, 5000, "") \
    X(cuMipmappedArrayDestroy, 5000, "") \
    X(cuMipmappedArrayGetMemoryRequirements, 11060, "") \
    X(cuDeviceGetGraphMemAttribute, 11040, "") \
    X(cuDeviceGraphMemTrim, 11040, "") \
    X(cuGraphChildGraphNodeGetGraph, 10000, "") \
    X(cuGraphGetNodes, 10000, "") \
    X(cuGraphMemAllocNodeGetParams, 11040, "") \
    X(cuGraphMemFreeNodeGetParams, 11040, "") \
    X(cuGraphNodeGetType, 10000, "") \
    X(cuMemFreeAsync, 11020, "") \
    X(cuStreamGetGreenCtx, 12040, "") \
    X(cuEventCreate, 2000, "") \
    X(cuEventDestroy, 4000, "_v2") \
    X(cuEventQuery, 2000, "") \
    X(cuEventRecord, 2000, "") \
    X(cuMemAddressFree, 10020, "") \
    X(cuMemAddressReserve, 10020, "") \
    X(cuMemAdvise, 8000, "") \
    X(cuMemAlloc, 3020, "_v2") \
    X(cuMemAllocHost, 3020, "_v2") \
    X(cuMemCreate, 10020, "") \
    X(cuMemFree, 3020, "_v2") \
    X(cuMemFreeHost, 2000, "") \
    X(cuMemGetAddressRange, 3020, "_v2") \
    X(cuMemGetAllocationGranularity, 10020, "") \
    X(cuMemGetInfo, 3020, "_v2") \
    X(cuMemMap, 10020, "") \
    X(cuMemPoolGetAccess, 11020, "") \
    X(cuMemPoolGetAttribute, 11020, "") \
    X(cuMemPoolTrimTo, 11020, "") \
    X(cuMemRelease, 10020, "") \
    X(cuMemSetAccess, 10020, "") \
    X(cuMemUnmap, 10020, "") \
    X(cuPointerGetAttribute, 4000, "") \
    X(cuStreamGetCtx, 9020, "") \
    X(cuStreamGetId, 12000, "") \
    X(cuStreamIsCapturing, 10000, "") \
    X(cuStreamQuery, 2000, "") \
    X(cuStreamWaitEvent, 3020, "") \
    X(cuThreadExchangeStreamCaptureMode, 10010, "")

#define VRAM_DRIVER_MEMBER(name, version, suffix) _Atomic PFN_##name##_v##version name;
struct vram_driver {
    VRAM_DRIVER_FUNCTIONS(VRAM_DRIVER_MEMBER)
};

/* No entry is NULL: a function that is not loaded, or that the driver lacks, returns CUDA_ERROR_NOT_FOUND. An entry may
 * be one of the preload's hooks, so a call that the hooks handle needs VRAM_RECURSION_GUARD. */
extern VRAM_HIDDEN struct vram_driver vram_driver;

/* Fills the table from `library`, a handle of the driver, or with NULL from the driver that the process has loaded.
 * Returns false if there is none. Idempotent and lock-free; after a success it no longer calls the dynamic loader. */
bool vram_driver_load(void *library);
bool vram_driver_table_is_loaded(void);
