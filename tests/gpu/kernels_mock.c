#include "kernels.h"

const bool kernels_are_real = false;

/* The mock's work is slow enough without a delay: it stays pending until something waits for it. */
cudaError_t queue_fill(void *to, int byte, size_t bytes, unsigned delay_ms, cudaStream_t stream)
{
    (void)delay_ms;
    return cudaMemsetAsync(to, byte, bytes, stream);
}
