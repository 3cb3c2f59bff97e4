/* The driver's calls that allocate, free and describe memory. */
#include "allocations.h"
#include "driver.h"

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    AS_DRIVER(cudaMemGetInfo(free, total));
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    AS_DRIVER(bytesize ? cudaMalloc((void **)dptr, bytesize) : cudaErrorInvalidValue);
}

CUresult cuMemAllocPitch(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                         unsigned ElementSizeBytes)
{
    (void)ElementSizeBytes;
    AS_DRIVER(cudaMallocPitch((void **)dptr, pPitch, WidthInBytes, Height));
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    AS_DRIVER(cudaMallocManaged((void **)dptr, bytesize, flags));
}

/* Any context will do. */
static cudaError_t free_on_owner(void *ptr)
{
    int owner = machine.zero_cost ? -1 : mock_get_device(ptr);
    CUcontext current = NULL;
    cuCtxGetCurrent(&current);
    if (owner >= 0 && owner != current->ordinal)
        set_current(get_context(owner));
    cudaError_t error = cudaFree(ptr);
    set_current(current);
    return error;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    AS_DRIVER(free_on_owner((void *)dptr));
}

/* ---- Pinned memory */

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    AS_DRIVER(cudaHostAlloc(pp, bytesize, Flags));
}

CUresult cuMemAllocHost(void **pp, size_t bytesize)
{
    return cuMemHostAlloc(pp, bytesize, 0);
}

CUresult cuMemFreeHost(void *p)
{
    AS_DRIVER(cudaFreeHost(p));
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    AS_DRIVER(cudaHostRegister(p, bytesize, Flags));
}

CUresult cuMemHostUnregister(void *p)
{
    AS_DRIVER(cudaHostUnregister(p));
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags)
{
    *pdptr = (CUdeviceptr)p;
    AS_DRIVER(Flags ? cudaErrorInvalidValue : cudaSuccess);
}

/* ---- Stream-ordered memory */

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    AS_DRIVER(cudaMallocAsync((void **)dptr, bytesize, hStream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    AS_DRIVER(pool ? allocate_from_pool((void **)dptr, bytesize, pool, hStream) : cudaErrorInvalidValue);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    AS_DRIVER(cudaFreeAsync((void *)dptr, hStream));
}

DRIVER_FORM(cuMemAllocAsync_ptsz, (CUdeviceptr * out, size_t bytes, CUstream stream),
            cuMemAllocAsync(out, bytes, per_thread(stream)))
DRIVER_FORM(cuMemAllocFromPoolAsync_ptsz, (CUdeviceptr * out, size_t bytes, CUmemoryPool pool, CUstream stream),
            cuMemAllocFromPoolAsync(out, bytes, pool, per_thread(stream)))
DRIVER_FORM(cuMemFreeAsync_ptsz, (CUdeviceptr ptr, CUstream stream), cuMemFreeAsync(ptr, per_thread(stream)))

/* ---- Arrays. One is an allocation of four bytes to a channel, and its handle is the address. With MOCK_RETENTION=1,
 * it is padded to tiles of 512 bytes by 16 rows. The handle of one whose mapping is deferred is its size, made odd. */

CUresult cuArray3DCreate(CUarray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    const CUDA_ARRAY3D_DESCRIPTOR *shape = pAllocateArray;
    size_t row_bytes =
        round_up(shape->Width * shape->NumChannels * sizeof(float), machine.retains_memory ? ALIGNMENT : 1);
    size_t row_count = round_up(shape->Height ? shape->Height : 1, machine.retains_memory ? 16 : 1);
    size_t bytes = row_bytes * row_count * (shape->Depth ? shape->Depth : 1);
    if (!(shape->Flags & CUDA_ARRAY3D_DEFERRED_MAPPING))
        return cuMemAlloc((CUdeviceptr *)pHandle, bytes);
    *pHandle = (CUarray)(bytes | 1);
    return machine.retains_memory ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *memoryRequirements, CUarray array,
                                      CUdevice device)
{
    (void)device;
    *memoryRequirements = (CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = (uintptr_t)array - 1, .alignment = ALIGNMENT};
    return (uintptr_t)array & 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *memoryRequirements,
                                               CUmipmappedArray mipmap, CUdevice device)
{
    return cuArrayGetMemoryRequirements(memoryRequirements, (CUarray)mipmap, device);
}

CUresult cuArrayCreate(CUarray *pHandle, const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    const CUDA_ARRAY_DESCRIPTOR *shape = pAllocateArray;
    return cuArray3DCreate(
        pHandle,
        &(CUDA_ARRAY3D_DESCRIPTOR){.Width = shape->Width, .Height = shape->Height, .NumChannels = shape->NumChannels});
}

CUresult cuArrayDestroy(CUarray hArray)
{
    return (uintptr_t)hArray & 1 ? CUDA_SUCCESS : cuMemFree((CUdeviceptr)hArray);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc,
                                unsigned numMipmapLevels)
{
    return numMipmapLevels ? cuArray3DCreate((CUarray *)pHandle, pMipmappedArrayDesc) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray hMipmappedArray)
{
    return cuArrayDestroy((CUarray)hMipmappedArray);
}

/* ---- Queries */

static cudaError_t describe(void *out, CUpointer_attribute attribute, void *ptr)
{
    struct cudaPointerAttributes known;
    cudaError_t error = cudaPointerGetAttributes(&known, ptr);
    if (error || known.type == cudaMemoryTypeUnregistered)
        return error ? error : cudaErrorInvalidValue;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)out = get_context(known.device);
        return cudaSuccess;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)out = known.type == cudaMemoryTypeHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return cudaSuccess;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(void **)out = known.devicePointer;
        return known.type != cudaMemoryTypeDevice || mock_can_access(get_current_ordinal(), ptr)
                   ? cudaSuccess
                   : cudaErrorInvalidValue;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        lock();
        *(unsigned long long *)out = find_allocation(ptr) ? find_allocation(ptr)->buffer_id : 0;
        unlock();
        return cudaSuccess;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(bool *)out = known.type == cudaMemoryTypeManaged;
        return cudaSuccess;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)out = known.device;
        return cudaSuccess;
    default:
        return cudaErrorInvalidValue;
    }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    AS_DRIVER_WITHOUT_CONTEXT(describe(data, attribute, (void *)ptr));
}

/* ---- The form of before CUDA 3.2, whose addresses have 32 bits. As on a 64-bit driver, no context can use it. */

#undef cuMemAlloc
DRIVER_FORM(cuMemAlloc, (unsigned *out, unsigned bytes), ((void)out, (void)bytes, CUDA_ERROR_INVALID_CONTEXT))
