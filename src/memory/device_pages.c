/* A real GPU's memory through the driver's virtual memory calls. A chunk's handle is released as soon as it is mapped,
 * so the mapping alone keeps the memory, and unmapping it releases the memory. */
#include "cuda/cuda_call.h"
#include "cuda/driver.h"
#include "memory/provider.h"

static bool has_attribute(const struct vram_provider *self, CUdevice_attribute attribute)
{
    int value = 0;
    return vram_driver.cuDeviceGetAttribute(&value, attribute, self->gpu->info.cuda_ordinal) == CUDA_SUCCESS && value;
}

static CUmemAllocationProp get_chunk_properties(const struct vram_provider *self)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = self->gpu->info.cuda_ordinal}};
}

static size_t get_page_bytes(struct vram_provider *self)
{
    CUmemAllocationProp properties = get_chunk_properties(self);
    size_t bytes = 0;
    bool is_supported = has_attribute(self, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
                        vram_driver.cuMemGetAllocationGranularity(&bytes, &properties,
                                                                  CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS;
    return is_supported ? bytes : 0;
}

static cudaError_t reserve_aligned(size_t bytes, size_t alignment, void **base)
{
    CUdeviceptr start = 0;
    CUresult result = vram_driver.cuMemAddressReserve(&start, bytes, alignment, 0, 0);
    *base = (void *)(uintptr_t)start;
    return (cudaError_t)result;
}

static vram_status reserve_addresses(struct vram_provider *self, size_t bytes, void **base)
{
    RETURN_RELAXED_CALL(self->gpu, "cuMemAddressReserve", reserve_aligned(bytes, self->page_bytes, base));
}

/* If this fails too, it is tried again before anything else is done with the addresses. */
static CUresult undo_unfinished(struct vram_provider *self)
{
    CUresult result =
        self->unfinished.bytes ? vram_driver.cuMemUnmap(self->unfinished.start, self->unfinished.bytes) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        self->unfinished.bytes = 0;
    return result;
}

static cudaError_t free_unmapped(struct vram_provider *self, CUdeviceptr start, size_t bytes)
{
    CUresult result = undo_unfinished(self);
    return (cudaError_t)(result == CUDA_SUCCESS ? vram_driver.cuMemAddressFree(start, bytes) : result);
}

static vram_status free_addresses(struct vram_provider *self, void *base, size_t bytes)
{
    RETURN_RELAXED_CALL(self->gpu, "cuMemAddressFree", free_unmapped(self, (uintptr_t)base, bytes));
}

static CUresult map_chunk(struct vram_provider *self, CUdeviceptr start, size_t bytes,
                          const CUmemAllocationProp *properties)
{
    CUmemGenericAllocationHandle chunk = 0;
    CUresult result = undo_unfinished(self);
    if (result != CUDA_SUCCESS || (result = vram_driver.cuMemCreate(&chunk, bytes, properties, 0)) != CUDA_SUCCESS)
        return result;
    result = vram_driver.cuMemMap(start, bytes, 0, chunk, 0);
    vram_driver.cuMemRelease(chunk);
    if (result != CUDA_SUCCESS)
        return result;
    result = vram_driver.cuMemSetAccess(
        start, bytes, &(CUmemAccessDesc){properties->location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
    if (result != CUDA_SUCCESS) {
        self->unfinished.start = start;
        self->unfinished.bytes = bytes;
        undo_unfinished(self);
    }
    return result;
}

/* Network adapters can reach cudaMalloc's memory, so they should reach this. Some drivers offer that and then fail. */
static cudaError_t map_for_rdma_if_possible(struct vram_provider *self, CUdeviceptr start, size_t bytes)
{
    CUmemAllocationProp properties = get_chunk_properties(self);
    properties.allocFlags.gpuDirectRDMACapable =
        has_attribute(self, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    CUresult result = map_chunk(self, start, bytes, &properties);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY || !properties.allocFlags.gpuDirectRDMACapable)
        return (cudaError_t)result;
    properties.allocFlags.gpuDirectRDMACapable = false;
    return (cudaError_t)map_chunk(self, start, bytes, &properties);
}

static vram_status commit(struct vram_provider *self, void *start, size_t bytes)
{
    RETURN_RELAXED_CALL(self->gpu, "Mapping memory", map_for_rdma_if_possible(self, (uintptr_t)start, bytes));
}

static vram_status decommit(struct vram_provider *self, void *start, size_t bytes)
{
    RETURN_RELAXED_CALL(self->gpu, "cuMemUnmap", (cudaError_t)vram_driver.cuMemUnmap((uintptr_t)start, bytes));
}

const struct vram_provider_ops vram_device_paging = {.get_page_bytes = get_page_bytes,
                                                     .reserve = reserve_addresses,
                                                     .release = free_addresses,
                                                     .commit = commit,
                                                     .decommit = decommit};
