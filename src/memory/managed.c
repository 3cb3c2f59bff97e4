/* Managed memory, which migrates between the host and the GPUs. Advice applies to pages, not to blocks, so blocks are
 * whole pages and lose their advice before they are allocated. */
#include "base/error.h"
#include "cuda/cuda_call.h"
#include "cuda/driver.h"
#include "cuda/unwrapped.h"
#include "memory/provider.h"

static vram_status reserve(struct vram_provider *self, size_t bytes, void **base)
{
    RETURN_RELAXED_CALL(self->gpu, "cudaMallocManaged", cudaMallocManaged(base, bytes, cudaMemAttachGlobal));
}

static vram_status release(struct vram_provider *self, void *base, size_t bytes)
{
    (void)bytes;
    RETURN_RELAXED_CALL(self->gpu, "cudaFree", cudaFree(base));
}

/* Only a GPU with concurrent access can be named in advice. */
static cudaError_t unset_advice(CUdeviceptr start, size_t bytes)
{
    static const CUmem_advise advice_kinds[] = {CU_MEM_ADVISE_UNSET_READ_MOSTLY, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
                                                CU_MEM_ADVISE_UNSET_ACCESSED_BY};
    int gpu_count = 0;
    cudaError_t result = cudaGetDeviceCount(&gpu_count);
    for (size_t i = 0; i < VRAM_COUNT(advice_kinds) && result == cudaSuccess; i++)
        result = (cudaError_t)vram_driver.cuMemAdvise(start, bytes, advice_kinds[i], CU_DEVICE_CPU);
    for (int ordinal = 0; ordinal < gpu_count && result == cudaSuccess; ordinal++) {
        int concurrent = 0;
        result = cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, ordinal);
        if (concurrent)
            result = (cudaError_t)vram_driver.cuMemAdvise(start, bytes, CU_MEM_ADVISE_UNSET_ACCESSED_BY, ordinal);
    }
    return result;
}

/* Through the driver, since the runtime's call has other arguments in CUDA 12 than in 13. */
static vram_status reset_block(struct vram_provider *self, void *start, size_t bytes)
{
    RETURN_RELAXED_CALL(self->gpu, "cuMemAdvise", unset_advice((uintptr_t)start, bytes));
}

const struct vram_provider_ops vram_managed_memory = {
    .reserve = reserve, .release = release, .reset_block = reset_block, .is_host_memory = true};
