/* A build without CUDA finds no real GPU, so it never calls these sources. */
#include "memory/driver_pools.h"
#include "memory/provider.h"

const struct vram_provider_ops vram_device_memory = {0}, vram_pinned_memory = {0}, vram_managed_memory = {0};
const struct vram_provider_ops vram_device_paging = {0};

void vram_driver_pool_record_free(struct vram_driver_pool *pool, size_t bytes, uintptr_t stream)
{
    (void)pool, (void)bytes, (void)stream;
}

size_t vram_measure_driver_pools(int ordinal, bool trim_first)
{
    (void)ordinal, (void)trim_first;
    return 0;
}

void vram_driver_pools_after_fork_in_child(void)
{
}
