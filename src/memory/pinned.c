/* Page-locked host memory, which every GPU can reach at the same address. */
#include "cuda/cuda_call.h"
#include "cuda/unwrapped.h"
#include "memory/cgroups.h"
#include "memory/provider.h"

static vram_status get_free_bytes(struct vram_provider *self, size_t *bytes)
{
    (void)self;
    *bytes = vram_read_host_capacity("").spare_bytes;
    return VRAM_OK;
}

static vram_status reserve(struct vram_provider *self, size_t bytes, void **base)
{
    if (bytes > vram_read_host_capacity("").spare_bytes)
        return VRAM_ERR_OUT_OF_MEMORY;
    RETURN_RELAXED_CALL(self->gpu, "cudaHostAlloc", cudaHostAlloc(base, bytes, cudaHostAllocPortable));
}

static vram_status release(struct vram_provider *self, void *base, size_t bytes)
{
    (void)bytes;
    RETURN_RELAXED_CALL(self->gpu, "cudaFreeHost", cudaFreeHost(base));
}

const struct vram_provider_ops vram_pinned_memory = {
    .reserve = reserve, .release = release, .get_free_bytes = get_free_bytes, .is_host_memory = true};
