/* A fixed reservation cannot include the memory that the CUDA context takes. One that asks for all of the GPU, or fails
 * only because of the context, shrinks to the free memory less a margin for modules, stacks and libraries. */
#include "base/error.h"
#include "base/text.h"
#include "diagnosis/diagnosis.h"
#include "pool/internal.h"

static size_t get_margin_bytes(size_t total_bytes)
{
    return vram_min(total_bytes / 8, 512 * VRAM_MIB + total_bytes / 64);
}

/* The sum of the new limits, or `requested_bytes` to leave them unchanged. */
static size_t choose_reservation_bytes(const struct vram_pool *pool, size_t requested_bytes)
{
    size_t total_bytes = pool->provider->total_bytes;
    size_t free_bytes = vram_provider_get_free_bytes(pool->provider);
    size_t usable_bytes = vram_saturating_sub(free_bytes, get_margin_bytes(total_bytes));
    if (pool->label.limit_bytes == SIZE_MAX)
        return vram_max(usable_bytes, free_bytes / 2);

    bool is_whole_gpu = requested_bytes >= total_bytes - total_bytes / 512;
    if (total_bytes - free_bytes <= vram_get_max_context_bytes(total_bytes))
        return is_whole_gpu || requested_bytes > free_bytes ? usable_bytes : requested_bytes;
    if (!is_whole_gpu || usable_bytes < total_bytes / 2)
        return requested_bytes;
    vram_warn("%s of GPU %d is already in use, so its fixed reservation is %s instead of %s.",
              vram_format_size(total_bytes - free_bytes).text, pool->gpu->info.id, vram_format_size(usable_bytes).text,
              vram_format_size(requested_bytes).text);
    return usable_bytes;
}

static void scale_limits(struct vram_pool *pool)
{
    struct vram_provider *provider = pool->provider;
    size_t requested_bytes = 0;
    for (int i = 0; i < provider->pool_count; i++)
        requested_bytes += provider->pools[i]->limit_bytes;
    size_t bytes = choose_reservation_bytes(pool, requested_bytes);
    for (int i = 0; i < provider->pool_count && bytes >= VRAM_DRIVER_PAGE_BYTES && bytes < requested_bytes; i++) {
        struct vram_pool *sibling = provider->pools[i];
        size_t scaled_bytes = (size_t)((__uint128_t)sibling->limit_bytes * bytes / requested_bytes);
        if (scaled_bytes < VRAM_DRIVER_PAGE_BYTES)
            continue;
        vram_lock(&sibling->lock);
        sibling->limit_bytes = sibling->label.limit_bytes =
            scaled_bytes / VRAM_DRIVER_PAGE_BYTES * VRAM_DRIVER_PAGE_BYTES;
        vram_unlock(&sibling->lock);
    }
}

void vram_pool_fit_fixed_limits(struct vram_pool *pool)
{
    struct vram_provider *provider = pool->provider;
    if (pool->label.growth || !provider->gpu->is_cuda || provider->reserved_bytes)
        return;
    vram_unlock(&pool->lock);
    vram_provider_sample_now(provider);
    if (provider->has_context)
        scale_limits(pool);
    vram_lock(&pool->lock);
}
