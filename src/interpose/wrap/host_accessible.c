/* Pinned and managed memory stay CUDA's, with all their flags. The wrapper only puts them in the log. */
#include "wrap.h"

static cudaError_t record_allocation(cudaError_t error, vram_port_event event, void *const *out, size_t bytes,
                                     const void *caller)
{
    if (error == cudaSuccess)
        vram_port_note(event, *out, bytes, caller);
    return error;
}

WRAP(cudaMallocHost, void **out, size_t bytes)
{
    return record_allocation(cudaMallocHost(out, bytes), VRAM_PORT_GOT_PINNED, out, bytes, CALLER);
}

WRAP(cudaHostAlloc, void **out, size_t bytes, unsigned flags)
{
    return record_allocation(cudaHostAlloc(out, bytes, flags), VRAM_PORT_GOT_PINNED, out, bytes, CALLER);
}

WRAP(cudaMallocManaged, void **out, size_t bytes, unsigned flags)
{
    return record_allocation(cudaMallocManaged(out, bytes, flags), VRAM_PORT_GOT_MANAGED, out, bytes, CALLER);
}

/* First, since another thread may be given the address as soon as CUDA has it. */
WRAP(cudaFreeHost, void *ptr)
{
    vram_port_note(VRAM_PORT_FREEING, ptr, 0, CALLER);
    return cudaFreeHost(ptr);
}
