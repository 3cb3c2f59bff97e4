#include "interpose/hooks/cuda_pools.h"

#include "interpose/hooks/handlers.h"
#include "memory/driver_pools.h"

enum { MANAGED_POOL = 2 }; /* CU_MEM_ALLOCATION_TYPE_MANAGED, of CUDA 13 */

static CUresult record_pool(CUresult result, const CUmemoryPool *handle, const CUmemLocation *location, int type)
{
    if (result != CUDA_SUCCESS)
        return result;
    int device = vram_get_location_device(*location);
    if (type == MANAGED_POOL)
        device = vram_get_managed_device(device >= 0 ? device : 0);
    vram_get_driver_pool(*handle, device);
    return result;
}

CUresult vram_on_create_pool(const struct vram_hooked_call *call, CUmemoryPool *out, const CUmemPoolProps *properties)
{
    CUresult result = FORWARD(cuMemPoolCreate)(out, properties);
    return properties ? record_pool(result, out, &properties->location, (int)properties->allocType) : result;
}

/* cuMemGetDefaultMemPool and cuMemGetMemPool of CUDA 13, which also return pools of host and managed memory. */
CUresult vram_on_get_pool(const struct vram_hooked_call *call, CUmemoryPool *out, CUmemLocation *location,
                          CUmemAllocationType type)
{
    CUresult (*next)(CUmemoryPool *, CUmemLocation *, CUmemAllocationType) = call->next;
    return record_pool(next(out, location, type), out, location, (int)type);
}

CUresult vram_on_destroy_pool(const struct vram_hooked_call *call, CUmemoryPool pool)
{
    vram_forget_driver_pool(pool);
    return FORWARD(cuMemPoolDestroy)(pool);
}

static CUmemoryPool get_gpu_pool(int ordinal, CUresult (*get_pool)(CUmemoryPool *, CUdevice))
{
    CUdevice device;
    CUmemoryPool pool = NULL;
    if (vram_driver.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS)
        get_pool(&pool, device);
    return pool;
}

CUmemoryPool vram_get_current_cuda_pool(int ordinal)
{
    return get_gpu_pool(ordinal, vram_driver.cuDeviceGetMemPool);
}

/* A pool that no hook has returned is some GPU's default pool. */
int vram_get_cuda_pool_device(CUmemoryPool handle, int stream_ordinal)
{
    int device = stream_ordinal;
    if (vram_find_driver_pool_device(handle, &device))
        return device;
    CUmemoryPool candidate = NULL;
    for (int ordinal = 0; (candidate = get_gpu_pool(ordinal, vram_driver.cuDeviceGetDefaultMemPool)); ordinal++) {
        if (candidate == handle)
            return ordinal;
    }
    return stream_ordinal;
}
