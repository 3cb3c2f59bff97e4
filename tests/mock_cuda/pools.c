/* CUDA's own memory pools, which hold nothing beyond their blocks unless MOCK_RETENTION=1, and peers' access to memory.
 */
#include "driver.h"

enum { MAX_POOLS = 256 };

static struct CUmemPoolHandle_st default_pools[MAX_GPUS], created_pools[MAX_POOLS];
static int created_count;
static cudaMemPool_t selected_pools[MAX_GPUS];
static uint32_t enabled_owners[MAX_GPUS]; /* a bit for each GPU whose cudaMalloc memory this one may use */

static cudaMemPool_t default_pool(int ordinal)
{
    default_pools[ordinal].ordinal = ordinal;
    return &default_pools[ordinal];
}

cudaMemPool_t get_current_pool(int ordinal)
{
    return selected_pools[ordinal] ? selected_pools[ordinal] : default_pool(ordinal);
}

bool has_peer_access(int ordinal, int owner)
{
    return enabled_owners[ordinal] >> owner & 1;
}

static cudaError_t get_pool(cudaMemPool_t *out, int ordinal, cudaMemPool_t (*which)(int ordinal))
{
    if (!is_ordinal(ordinal))
        return cudaErrorInvalidDevice;
    *out = which(ordinal);
    return cudaSuccess;
}

static cudaError_t select_pool(int ordinal, cudaMemPool_t pool)
{
    if (!pool || pool->ordinal != ordinal)
        return cudaErrorInvalidValue;
    selected_pools[ordinal] = pool;
    return cudaSuccess;
}

static cudaError_t create(cudaMemPool_t *out, int ordinal)
{
    if (!is_ordinal(ordinal) || created_count == MAX_POOLS)
        return cudaErrorInvalidValue;
    *out = &created_pools[created_count++];
    (*out)->ordinal = ordinal;
    return cudaSuccess;
}

static cudaError_t set_access(cudaMemPool_t pool, const struct cudaMemAccessDesc *list, size_t count)
{
    for (; count--; list++) {
        if (!is_ordinal(list->location.id))
            return cudaErrorInvalidDevice;
        pool->peers &= ~(1U << list->location.id);
        pool->peers |= (uint32_t)(list->flags != cudaMemAccessFlagsProtNone) << list->location.id;
    }
    return cudaSuccess;
}

static cudaError_t get_access(CUmemAccess_flags *out, cudaMemPool_t pool, int ordinal)
{
    bool may = ordinal == pool->ordinal || pool->peers >> ordinal & 1;
    *out = may ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return cudaSuccess;
}

static cudaError_t get_attribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, uint64_t *out)
{
    if (attribute != cudaMemPoolAttrUsedMemCurrent && attribute != cudaMemPoolAttrReservedMemCurrent)
        return cudaErrorNotSupported;
    *out = pool->used_bytes + (attribute == cudaMemPoolAttrReservedMemCurrent ? pool->idle_bytes : 0);
    return cudaSuccess;
}

static cudaError_t enable(int owner)
{
    if (!is_ordinal(owner) || owner == get_current_ordinal())
        return cudaErrorInvalidDevice;
    if (has_peer_access(get_current_ordinal(), owner))
        return cudaErrorPeerAccessAlreadyEnabled;
    enabled_owners[get_current_ordinal()] |= 1U << owner;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *memPool, int device)
{
    RUN(cudaDeviceGetMemPool, get_pool(memPool, device, default_pool));
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *memPool, int device)
{
    RUN(cudaDeviceGetMemPool, get_pool(memPool, device, get_current_pool));
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t memPool)
{
    RUN(cudaDeviceSetMemPool, select_pool(device, memPool));
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *memPool, const struct cudaMemPoolProps *poolProps)
{
    RUN(cudaMemPoolCreate, create(memPool, poolProps->location.id));
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t memPool)
{
    return memPool ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t memPool, const struct cudaMemAccessDesc *descList, size_t count)
{
    RUN(cudaMemPoolSetAccess, set_access(memPool, descList, count));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value)
{
    RUN(cudaMemPoolGetAttribute, get_attribute(memPool, attr, value));
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
    RUN(cudaDeviceEnablePeerAccess, flags ? cudaErrorInvalidValue : enable(peerDevice));
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool_out, CUdevice dev)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaDeviceGetDefaultMemPool(pool_out, dev));
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice dev)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaDeviceGetMemPool(pool, dev));
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaMemPoolCreate(pool, (const struct cudaMemPoolProps *)poolProps));
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaMemPoolGetAttribute(pool, (enum cudaMemPoolAttr)attr, value));
}

/* The default pools of host and managed memory, and of each GPU. */
#if CUDA_VERSION < 13000
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location, CUmemAllocationType type);
#endif
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location, CUmemAllocationType type)
{
    static struct CUmemPoolHandle_st host_pools[2] = {{.is_host = true}, {.is_host = true}};
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE && type == CU_MEM_ALLOCATION_TYPE_PINNED)
        return cuDeviceGetDefaultMemPool(pool_out, location->id);
    *pool_out = &host_pools[type == CU_MEM_ALLOCATION_TYPE_PINNED];
    return CUDA_SUCCESS;
}

/* Half of what is idle lies between blocks, and stays. */
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    (void)minBytesToKeep;
    lock();
    if (machine.retains_memory)
        trim_pool(pool);
    else
        pool->idle_bytes /= 2;
    unlock();
    return CUDA_SUCCESS;
}

void mock_set_idle_bytes(cudaMemPool_t pool, size_t bytes)
{
    lock();
    pool->idle_bytes = bytes;
    unlock();
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool memPool, CUmemLocation *location)
{
    RUN_DRIVER(cuMemPoolGetAccess, get_access(flags, memPool, location->id));
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    AS_DRIVER(cudaDeviceEnablePeerAccess(peerContext->ordinal, Flags));
}

CUresult cuDeviceSetMemPool(CUdevice dev, CUmemoryPool pool)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaDeviceSetMemPool(dev, pool));
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *map, size_t count)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaMemPoolSetAccess(pool, (const struct cudaMemAccessDesc *)map, count));
}
