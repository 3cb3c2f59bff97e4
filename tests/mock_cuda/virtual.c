/* Virtual memory: addresses, and the physical chunks that are mapped into them. A reservation is one allocation to
 * allocations.c, which asks here whether a range of it may be touched. Unmapping waits for nothing. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

enum { POISON = 0xA5, POISONED_BYTES = 512 };

struct chunk {
    size_t bytes;
    int ordinal;
    int references, mappings;
    struct chunk *prev, *next;
};

struct page {
    struct chunk *chunk;
    uint32_t reachable_from; /* a bit for each ordinal */
    bool starts_mapping;
};

struct reservation {
    uintptr_t start, end;
    size_t mapped_bytes;
    struct reservation *next;
    struct page pages[];
};

static struct reservation *reservations;
static struct chunk *chunks;

static struct reservation *reservation_around(uintptr_t address, size_t bytes)
{
    struct reservation *each = reservations;
    while (each && (address < each->start || address >= each->end || bytes > each->end - address))
        each = each->next;
    return each;
}

static struct page *page_at(struct reservation *reservation, uintptr_t address)
{
    return &reservation->pages[address / DRIVER_PAGE - reservation->start / DRIVER_PAGE];
}

int get_mapped_owner(const void *ptr)
{
    struct reservation *reservation = reservation_around((uintptr_t)ptr, 1);
    const struct chunk *chunk = reservation ? page_at(reservation, (uintptr_t)ptr)->chunk : NULL;
    return chunk ? chunk->ordinal : -1;
}

cudaError_t check_mapped(const void *ptr, size_t bytes, int ordinal)
{
    uintptr_t start = (uintptr_t)ptr;
    struct reservation *reservation = bytes ? reservation_around(start, bytes) : NULL;
    if (!reservation)
        return cudaSuccess;
    for (struct page *page = page_at(reservation, start); page <= page_at(reservation, start + bytes - 1); page++) {
        if (!page->chunk)
            return violation(cudaErrorIllegalAddress, "touches unmapped memory: %zu bytes at %p", bytes, ptr);
        int user = ordinal == OWNING_GPU ? page->chunk->ordinal : ordinal;
        if (!(page->reachable_from >> user & 1))
            return violation(cudaErrorIllegalAddress, "touches %p, to which GPU %d was granted no access", ptr, user);
    }
    return cudaSuccess;
}

/* ---- Addresses */

static size_t reserved_bytes(void)
{
    size_t bytes = 0;
    for (const struct reservation *each = reservations; each; each = each->next)
        bytes += each->end - each->start;
    return bytes;
}

static cudaError_t reserve(CUdeviceptr *out, size_t bytes, size_t alignment, unsigned long long flags)
{
    size_t host_page = (size_t)sysconf(_SC_PAGESIZE);
    if (!machine.address_bytes)
        return cudaErrorNotSupported;
    if (!bytes || bytes % host_page || alignment & (alignment - 1) || flags)
        return cudaErrorInvalidValue;
    if (bytes > machine.address_bytes - reserved_bytes())
        return cudaErrorMemoryAllocation;
    alignment = alignment ? alignment : DRIVER_PAGE; /* PyTorch maps chunks into a range of the default alignment */
    struct reservation *made = calloc(1, sizeof *made + (bytes / DRIVER_PAGE + 2) * sizeof(struct page));
    if (!made || !(made->start = allocate_addresses(bytes, alignment > host_page ? alignment : host_page))) {
        free(made);
        return cudaErrorMemoryAllocation;
    }
    made->end = made->start + bytes;
    LL_PREPEND(reservations, made);
    *out = made->start;
    return cudaSuccess;
}

static cudaError_t unreserve(uintptr_t start, size_t bytes)
{
    struct reservation *reservation = reservation_around(start, bytes);
    if (!reservation || reservation->end - reservation->start != bytes || reservation->mapped_bytes)
        return violation(cudaErrorInvalidValue, "is given %p, which is not a whole, unmapped reservation",
                         (void *)start);
    free_addresses(start);
    LL_DELETE(reservations, reservation);
    free(reservation);
    return cudaSuccess;
}

/* ---- Chunks. Their memory goes back once they are released and no longer mapped. */

static cudaError_t check_properties(const CUmemAllocationProp *properties)
{
    if (!machine.address_bytes)
        return cudaErrorNotSupported;
    if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return cudaErrorInvalidValue;
    return is_ordinal(properties->location.id) ? cudaSuccess : cudaErrorInvalidDevice;
}

static cudaError_t create(CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *properties,
                          unsigned long long flags)
{
    cudaError_t error = check_properties(properties);
    if (error || !bytes || bytes % DRIVER_PAGE || flags)
        return error ? error : cudaErrorInvalidValue;
    struct chunk *chunk = malloc(sizeof *chunk);
    if (!chunk || !charge(properties->location.id, bytes)) {
        free(chunk);
        return cudaErrorMemoryAllocation;
    }
    *chunk = (struct chunk){.bytes = bytes, .ordinal = properties->location.id, .references = 1};
    DL_PREPEND(chunks, chunk);
    *out = (uintptr_t)chunk;
    return cudaSuccess;
}

static struct chunk *find_chunk(CUmemGenericAllocationHandle handle)
{
    struct chunk *chunk = chunks;
    while (chunk && (uintptr_t)chunk != handle)
        chunk = chunk->next;
    if (chunk && chunk->references)
        return chunk;
    violation(cudaErrorInvalidValue, "uses a released handle");
    return NULL;
}

static void drop_if_unused(struct chunk *chunk)
{
    if (chunk->references || chunk->mappings)
        return;
    uncharge(chunk->ordinal, chunk->bytes);
    DL_DELETE(chunks, chunk);
    free(chunk);
}

static cudaError_t release(CUmemGenericAllocationHandle handle)
{
    struct chunk *chunk = find_chunk(handle);
    if (!chunk)
        return cudaErrorInvalidValue;
    chunk->references--;
    drop_if_unused(chunk);
    return cudaSuccess;
}

static cudaError_t retain(CUmemGenericAllocationHandle *out, uintptr_t address)
{
    struct reservation *reservation = reservation_around(address, 1);
    struct chunk *chunk = reservation ? page_at(reservation, address)->chunk : NULL;
    if (!chunk)
        return cudaErrorInvalidValue;
    chunk->references++;
    *out = (uintptr_t)chunk;
    return cudaSuccess;
}

/* ---- Mappings */

static struct reservation *reservation_of_pages(uintptr_t start, size_t bytes)
{
    return !bytes || (start | bytes) % DRIVER_PAGE ? NULL : reservation_around(start, bytes);
}

/* A chunk's bytes do not move with it: whatever is mapped starts as garbage. */
static cudaError_t map(uintptr_t start, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle)
{
    struct reservation *reservation = reservation_of_pages(start, bytes);
    struct chunk *chunk = find_chunk(handle);
    if (!reservation || !chunk || offset || bytes != chunk->bytes)
        return violation(cudaErrorInvalidValue, "needs a whole chunk, and reserved, aligned addresses for it");
    struct page *first = page_at(reservation, start), *end = first + bytes / DRIVER_PAGE;
    for (const struct page *page = first; page < end; page++)
        if (page->chunk)
            return violation(cudaErrorInvalidValue, "maps over a mapping, near %p", (void *)start);
    for (struct page *page = first; page < end; page++)
        *page = (struct page){.chunk = chunk, .starts_mapping = page == first};
    chunk->mappings++;
    reservation->mapped_bytes += bytes;
    if (!machine.zero_cost)
        memset(get_contents((void *)start), POISON, POISONED_BYTES);
    return cudaSuccess;
}

/* The first page of a range that is made of whole mappings. */
static struct page *whole_mappings(uintptr_t start, size_t bytes)
{
    struct reservation *reservation = reservation_of_pages(start, bytes);
    size_t covered = 0;
    while (reservation && covered < bytes && page_at(reservation, start + covered)->starts_mapping)
        covered += page_at(reservation, start + covered)->chunk->bytes;
    if (reservation && covered == bytes)
        return page_at(reservation, start);
    violation(cudaErrorInvalidValue, "is given %zu bytes at %p, which are not whole mappings", bytes, (void *)start);
    return NULL;
}

static cudaError_t set_access(uintptr_t start, size_t bytes, const CUmemAccessDesc *descriptors, size_t count)
{
    struct page *first = whole_mappings(start, bytes);
    if (!first)
        return cudaErrorInvalidValue;
    for (const CUmemAccessDesc *each = descriptors; each < descriptors + count; each++) {
        if (each->location.type != CU_MEM_LOCATION_TYPE_DEVICE || !is_ordinal(each->location.id))
            return cudaErrorInvalidDevice;
        uint32_t bit = UINT32_C(1) << each->location.id;
        for (struct page *page = first; page < first + bytes / DRIVER_PAGE; page++)
            page->reachable_from = each->flags ? page->reachable_from | bit : page->reachable_from & ~bit;
    }
    return cudaSuccess;
}

static cudaError_t unmap(uintptr_t start, size_t bytes)
{
    struct page *page = whole_mappings(start, bytes);
    if (!page)
        return cudaErrorInvalidValue;
    if (has_pending_work((void *)start, bytes))
        return violation(cudaErrorIllegalAddress, "unmaps %zu bytes at %p, which work may still use", bytes,
                         (void *)start);
    for (const struct page *end = page + bytes / DRIVER_PAGE; page < end;) {
        struct chunk *chunk = page->chunk;
        memset(page, 0, chunk->bytes / DRIVER_PAGE * sizeof *page);
        page += chunk->bytes / DRIVER_PAGE;
        chunk->mappings--;
        drop_if_unused(chunk);
    }
    reservation_around(start, bytes)->mapped_bytes -= bytes;
    discard_contents((void *)start, bytes);
    return cudaSuccess;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    *granularity = DRIVER_PAGE;
    RUN_DRIVER(cuMemGetAllocationGranularity, check_properties(prop));
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    (void)addr;
    RUN_DRIVER(cuMemAddressReserve, reserve(ptr, size, alignment, flags));
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    RUN_DRIVER(cuMemAddressFree, unreserve(ptr, size));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                     unsigned long long flags)
{
    RUN_DRIVER(cuMemCreate, create(handle, size, prop, flags));
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    RUN_DRIVER(cuMemRelease, release(handle));
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    RUN_DRIVER(cuMemRetainAllocationHandle, retain(handle, (uintptr_t)addr));
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    RUN_DRIVER(cuMemMap, flags ? cudaErrorInvalidValue : map(ptr, size, offset, handle));
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    RUN_DRIVER(cuMemSetAccess, set_access(ptr, size, desc, count));
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    RUN_DRIVER(cuMemUnmap, unmap(ptr, size));
}

size_t mock_get_reserved_address_bytes(void)
{
    lock();
    size_t bytes = reserved_bytes();
    unlock();
    return bytes;
}
