/* Virtual memory. A handle's memory is allocated from its creation until it is both released and unmapped. */
#include "interpose/hooks/handlers.h"
#include "runtime/runtime.h"

#include <stdlib.h>

struct mapping {
    CUdeviceptr address;
    size_t bytes;
    struct vram_external *external; /* NULL for another process's memory */
    uint64_t sequence;
    UT_hash_handle hh;
};

static struct mapping *mappings;

CUresult vram_on_create_handle(const struct vram_hooked_call *call, CUmemGenericAllocationHandle *out, size_t bytes,
                               const CUmemAllocationProp *properties, unsigned long long flags)
{
    int device = properties ? vram_get_location_device(properties->location) : VRAM_NO_DEVICE;
    struct vram_hooked_allocation allocation = vram_describe_allocation(device, bytes, VRAM_KIND_MAPPED);
    ALLOCATE(&allocation, FORWARD(cuMemCreate)(out, bytes, properties, flags), VRAM_KEY_HANDLE, *out);
}

/* Needs the runtime's mutex. */
static struct vram_external *retain_handle(CUmemGenericAllocationHandle handle)
{
    struct vram_external *external = vram_external_table_find((struct vram_external_key){VRAM_KEY_HANDLE, handle});
    if (external)
        external->reference_count++;
    return external;
}

CUresult vram_on_retain_handle(const struct vram_hooked_call *call, CUmemGenericAllocationHandle *out, void *address)
{
    CUresult result = FORWARD(cuMemRetainAllocationHandle)(out, address);
    vram_external_lock();
    if (result == CUDA_SUCCESS)
        retain_handle(*out);
    vram_runtime_unlock();
    return result;
}

/* The allocation is retained first, because the driver may have reused its handle by the time it returns. */
CUresult vram_on_release_handle(const struct vram_hooked_call *call, CUmemGenericAllocationHandle handle)
{
    struct vram_external_free free_call = vram_external_begin_free(call->caller, VRAM_LOG_NO_STREAM);
    vram_external_lock();
    struct vram_external *external = retain_handle(handle);
    vram_runtime_unlock();
    CUresult result = FORWARD(cuMemRelease)(handle);
    if (!external)
        return result;
    vram_external_lock();
    external->reference_count -= result == CUDA_SUCCESS && external->reference_count > external->mapping_count + 1;
    vram_external_table_release(external, &free_call);
    vram_runtime_unlock();
    return result;
}

static struct mapping *find_mapping(CUdeviceptr address)
{
    struct mapping *mapping;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot follow a number read as bytes
    HASH_FIND(hh, mappings, &address, sizeof address, mapping);
    return mapping;
}

static void remove_mapping(struct mapping *mapping, const struct vram_external_free *free_call)
{
    HASH_DEL(mappings, mapping);
    if (mapping->external) {
        mapping->external->mapping_count--;
        vram_external_table_release(mapping->external, free_call);
    }
    free(mapping);
}

static void add_mapping(CUdeviceptr address, size_t bytes, CUmemGenericAllocationHandle handle)
{
    struct mapping *old = find_mapping(address), *mapping = malloc(sizeof *mapping);
    if (old)
        remove_mapping(old, &(struct vram_external_free){0});
    if (!mapping)
        return;
    *mapping = (struct mapping){.address = address, .bytes = bytes, .sequence = ++vram_external_sequence};
    HASH_ADD(hh, mappings, address, sizeof address, mapping);
    if (!mapping->hh.tbl)
        free(mapping);
    else if ((mapping->external = retain_handle(handle)))
        mapping->external->mapping_count++;
}

CUresult vram_on_map(const struct vram_hooked_call *call, CUdeviceptr address, size_t bytes, size_t offset,
                     CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    CUresult result = FORWARD(cuMemMap)(address, bytes, offset, handle, flags);
    vram_external_lock();
    if (result == CUDA_SUCCESS)
        add_mapping(address, bytes, handle);
    vram_runtime_unlock();
    return result;
}

/* A range may span several mappings. Only one with gaps in it needs a search. */
static void remove_mappings(CUdeviceptr start, CUdeviceptr end, const struct vram_external_free *free_call)
{
    struct mapping *mapping, *next;
    while (start < end && (mapping = find_mapping(start)) && mapping->sequence <= free_call->sequence) {
        start += mapping->bytes;
        remove_mapping(mapping, free_call);
    }
    if (start >= end)
        return;
    HASH_ITER (hh, mappings, mapping, next) {
        if (mapping->address >= start && mapping->address < end && mapping->sequence <= free_call->sequence)
            remove_mapping(mapping, free_call); // NOLINT(clang-analyzer-unix.Malloc): it loses track of uthash
    }
}

CUresult vram_on_unmap(const struct vram_hooked_call *call, CUdeviceptr address, size_t bytes)
{
    struct vram_external_free free_call = vram_external_begin_free(call->caller, VRAM_LOG_NO_STREAM);
    CUresult result = FORWARD(cuMemUnmap)(address, bytes);
    vram_external_lock();
    if (result == CUDA_SUCCESS)
        remove_mappings(address, address + bytes, &free_call);
    vram_runtime_unlock();
    return result;
}
