/* Lazily committed host memory: cpu:0, and simulated GPUs. */
#include "memory/provider.h"

#include <sys/mman.h>

static vram_status reserve(struct vram_provider *self, size_t bytes, void **base)
{
    (void)self;
    *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *base == MAP_FAILED ? VRAM_ERR_OUT_OF_MEMORY : VRAM_OK;
}

static vram_status release(struct vram_provider *self, void *base, size_t bytes)
{
    (void)self;
    munmap(base, bytes);
    return VRAM_OK;
}

const struct vram_provider_ops vram_host_memory = {.reserve = reserve, .release = release, .is_host_memory = true};
