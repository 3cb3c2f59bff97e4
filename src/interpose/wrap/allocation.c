#include "wrap.h"

static cudaStream_t resolve_default_stream(cudaStream_t stream)
{
    return stream ? stream : cudaStreamPerThread;
}

WRAP(cudaMalloc, void **out, size_t bytes)
{
    /* That size is vram_cuda.h, in the program, setting the runtime's last error. */
    return bytes == VRAM_CUDA_TOO_MUCH_ ? cudaMalloc(out, bytes) : vram_cuda_malloc_(out, bytes, NULL, 0, CALLER);
}

WRAP(cudaMallocPitch, void **out, size_t *pitch, size_t width_bytes, size_t height)
{
    return vram_cuda_malloc_pitch_(out, pitch, width_bytes, height, NULL, 0, CALLER);
}

WRAP(cudaMalloc3D, struct cudaPitchedPtr *out, struct cudaExtent extent)
{
    size_t row_count;
    if (!out || __builtin_mul_overflow(extent.height, extent.depth, &row_count))
        return vram_cuda_error_(VRAM_PORT_INVALID);
    *out = (struct cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
    return vram_cuda_malloc_pitch_(&out->ptr, &out->pitch, extent.width, row_count, NULL, 0, CALLER);
}

WRAP(cudaMallocAsync, void **out, size_t bytes, cudaStream_t stream)
{
    return vram_cuda_malloc_async_(out, bytes, stream, NULL, 0, CALLER);
}

WRAP(cudaMallocAsync_ptsz, void **out, size_t bytes, cudaStream_t stream)
{
    return vram_cuda_malloc_async_(out, bytes, resolve_default_stream(stream), NULL, 0, CALLER);
}

WRAP(cudaFree, void *ptr)
{
    return vram_cuda_free_(ptr, NULL, 0, CALLER);
}

WRAP(cudaFreeAsync, void *ptr, cudaStream_t stream)
{
    return vram_cuda_free_async_(ptr, stream, NULL, 0, CALLER);
}

WRAP(cudaFreeAsync_ptsz, void *ptr, cudaStream_t stream)
{
    return vram_cuda_free_async_(ptr, resolve_default_stream(stream), NULL, 0, CALLER);
}

WRAP(cudaDeviceReset, void)
{
    return vram_cudaDeviceReset();
}
