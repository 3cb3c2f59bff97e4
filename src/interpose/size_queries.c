/* What cudaMemGetInfo and cudaGetDeviceProperties show a pooled program. It may call them in order to choose its own
 * limit, so the settings stay open. */
#include "vram_adapters.h"

#include "cuda/cuda.h"
#include "pool/inspect.h"
#include "runtime/external.h"
#include "runtime/thread.h"

void vram_port_adjust_device_memory(int cuda_ordinal, size_t *free_bytes, size_t *total_bytes)
{
    vram_stats stats;
    if (cuda_ordinal < 0 || !vram_retain_external_pool(cuda_ordinal))
        return;
    struct vram_pool *pool = vram_layout_pool(&vram_runtime.layout, vram_select_on_gpu(cuda_ordinal));
    bool is_cuda = vram_pool_get_gpu(pool)->is_cuda;
    vram_pool_handle_reset(pool);
    vram_pool_get_stats(pool, &stats);
    vram_runtime_release_layout();

    /* A pool that has reserved nothing has not asked the driver. */
    if (free_bytes)
        *free_bytes = stats.reserved_bytes || !is_cuda ? stats.free_bytes : vram_min(*free_bytes, stats.total_bytes);
    if (total_bytes)
        *total_bytes = is_cuda ? vram_min(*total_bytes, stats.total_bytes) : stats.total_bytes;
}

void vram_port_adjust_memory(size_t *free_bytes, size_t *total_bytes)
{
    int ordinal = 0;
    if (vram_start_provisionally() == VRAM_OK &&
        (!vram_runtime.has_real_gpus || vram_cuda_get_current_ordinal(&ordinal) == VRAM_OK))
        vram_port_adjust_device_memory(ordinal, free_bytes, total_bytes);
}
