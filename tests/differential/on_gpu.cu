/* A real GPU as a program's machine. The only wait that it can see is one for the blocked kernel, which then times out.
 */
#include <cuda_runtime.h>

extern "C" {
#include "program.h"
}

struct signals {
    unsigned released, timed_out;
};

static volatile signals *shared;
static unsigned blocked_count;

static __global__ void blocked_kernel(volatile signals *with_host, unsigned number)
{
    const long long timeout_cycles = 500000000; /* cycles: about a quarter of a second */
    for (long long start = clock64(); with_host->released < number;)
        if (clock64() - start > timeout_cycles) {
            with_host->timed_out = number;
            __threadfence_system();
            return;
        }
}

/* A kernel's first launch loads it, which may wait for the GPU. */
void machine_start(void)
{
    if (shared)
        return;
    void *scratch = nullptr;
    cudaMallocHost((void **)&shared, sizeof *shared);
    shared->released = shared->timed_out = 0;
    blocked_kernel<<<1, 1>>>(shared, 0);
    cudaMallocManaged(&scratch, MIB);
    for (size_t bytes = 1; bytes <= MIB; bytes *= 2)
        cudaMemsetAsync(scratch, 0, bytes - 1);
    cudaFree(scratch);
}

cudaError_t machine_write(void *block, size_t bytes, int byte, cudaStream_t stream)
{
    return cudaMemsetAsync(block, byte, bytes, stream);
}

void machine_launch_blocked_kernel(cudaStream_t stream)
{
    blocked_kernel<<<1, 1, 0, stream>>>(shared, ++blocked_count);
}

void machine_unblock_kernel(void)
{
    observe(RESULT, "whether the blocked kernel timed out", shared->timed_out == blocked_count);
    shared->released = blocked_count;
}

void machine_finish_work(void)
{
}

void machine_observe_waits(void)
{
}

void machine_observe_pending(const void *, size_t)
{
}

void machine_observe_access(const void *, int)
{
}

void machine_expect_misuse(bool)
{
}
