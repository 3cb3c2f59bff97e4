/* A simulated GPU's virtual memory. Its pages are a real GPU's size, and what is not mapped faults. */
#include "memory/provider.h"

#include <sys/mman.h>

#define MAP_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static size_t get_page_bytes(struct vram_provider *self)
{
    (void)self;
    return VRAM_DRIVER_PAGE_BYTES;
}

static vram_status reserve_addresses(struct vram_provider *self, size_t bytes, void **base)
{
    (void)self;
    char *wider = mmap(NULL, bytes + VRAM_DRIVER_PAGE_BYTES, PROT_NONE, MAP_FLAGS, -1, 0);
    if (wider == MAP_FAILED)
        return VRAM_ERR_OUT_OF_MEMORY;
    size_t before = -(uintptr_t)wider % VRAM_DRIVER_PAGE_BYTES;
    if (before)
        munmap(wider, before);
    munmap(wider + before + bytes, VRAM_DRIVER_PAGE_BYTES - before);
    *base = wider + before;
    return VRAM_OK;
}

static vram_status free_addresses(struct vram_provider *self, void *base, size_t bytes)
{
    return vram_host_memory.release(self, base, bytes);
}

static vram_status commit(struct vram_provider *self, void *start, size_t bytes)
{
    (void)self;
    return mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0 ? VRAM_OK : VRAM_ERR_OUT_OF_MEMORY;
}

static vram_status decommit(struct vram_provider *self, void *start, size_t bytes)
{
    (void)self;
    madvise(start, bytes, MADV_DONTNEED);
    mprotect(start, bytes, PROT_NONE);
    return VRAM_OK;
}

const struct vram_provider_ops vram_host_paging = {.get_page_bytes = get_page_bytes,
                                                   .reserve = reserve_addresses,
                                                   .release = free_addresses,
                                                   .commit = commit,
                                                   .decommit = decommit};
