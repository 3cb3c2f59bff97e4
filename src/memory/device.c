/* A real GPU's own memory, from cudaMalloc. */
#include "cuda/cuda_call.h"
#include "cuda/unwrapped.h"
#include "memory/cgroups.h"
#include "memory/provider.h"

static vram_status reserve(struct vram_provider *self, size_t bytes, void **base)
{
    RETURN_RELAXED_CALL(self->gpu, "cudaMalloc", vram_cuda_malloc(base, bytes));
}

static vram_status release(struct vram_provider *self, void *base, size_t bytes)
{
    (void)bytes;
    RETURN_RELAXED_CALL(self->gpu, "cudaFree", cudaFree(base));
}

/* On an integrated GPU, CUDA counts the page cache as used, though the kernel gives it up on demand. */
static cudaError_t query_free_bytes(const struct vram_gpu *gpu, size_t *bytes)
{
    size_t total = 0;
    cudaError_t error = cudaMemGetInfo(bytes, &total);
    if (error == cudaSuccess && vram_cuda_is_integrated(gpu))
        *bytes = vram_max(*bytes, vram_min(vram_read_host_capacity("").available_bytes, total));
    return error;
}

static vram_status get_free_bytes(struct vram_provider *self, size_t *bytes)
{
    RETURN_CALL(self->gpu, "cudaMemGetInfo", query_free_bytes(self->gpu, bytes));
}

static vram_status get_free_bytes_in_context(struct vram_provider *self, size_t *bytes)
{
    CUdevice current = 0, own = 0;
    bool is_current = vram_driver.cuCtxGetDevice(&current) == CUDA_SUCCESS &&
                      vram_driver.cuDeviceGet(&own, self->gpu->info.cuda_ordinal) == CUDA_SUCCESS && current == own;
    return is_current && vram_driver.cuMemGetInfo(bytes, &(size_t){0}) == CUDA_SUCCESS ? VRAM_OK : VRAM_ERR_CUDA;
}

const struct vram_provider_ops vram_device_memory = {.reserve = reserve,
                                                     .release = release,
                                                     .get_free_bytes = get_free_bytes,
                                                     .get_free_bytes_in_context = get_free_bytes_in_context};
