#include "memory/provider.h"

#include "cuda/recursion_guard.h"
#include "memory/driver_pools.h"

#include <time.h>

enum { SAMPLE_EVERY_MS = 250, DRIVER_GRANULE = 512 };

void vram_provider_open(struct vram_provider *provider, const struct vram_provider_ops *ops, struct vram_gpu *gpu,
                        size_t total_bytes)
{
    *provider =
        (struct vram_provider){.ops = ops, .gpu = gpu, .total_bytes = total_bytes, .granule_bytes = DRIVER_GRANULE};
    provider->limit = vram_limit_find(vram_limit_get_key(&gpu->info));
    pthread_mutex_init(&provider->growth_mutex, NULL);
    pthread_mutex_init(&provider->release_mutex, NULL);
}

void vram_provider_close(struct vram_provider *provider)
{
    vram_limit_uncharge(provider->limit, provider->reserved_bytes); /* regions that the driver failed to release */
    pthread_mutex_destroy(&provider->growth_mutex);
    pthread_mutex_destroy(&provider->release_mutex);
}

/* A fork does not wait for a release of CUDA's memory, which may be waiting for the GPU: the child cannot use that pool
 * anyway. */
void vram_provider_before_fork(struct vram_provider *provider)
{
    pthread_mutex_lock(&provider->growth_mutex);
    if (!provider->gpu->is_cuda)
        pthread_mutex_lock(&provider->release_mutex);
}

void vram_provider_after_fork(struct vram_provider *provider, bool in_child)
{
    if (!provider->gpu->is_cuda)
        pthread_mutex_unlock(&provider->release_mutex);
    else if (in_child)
        pthread_mutex_init(&provider->release_mutex, NULL);
    pthread_mutex_unlock(&provider->growth_mutex);
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Keeps what others hold, not what is free, so that the figure stays right as the pools grow and shrink. */
static vram_status take_sample(struct vram_provider *provider,
                               vram_status (*get_free_bytes)(struct vram_provider *provider, size_t *bytes))
{
    VRAM_RECURSION_GUARD;
    size_t total = provider->total_bytes;
    size_t free_bytes = 0;
    unsigned releases = provider->releases_ended;
    size_t reserved_bytes = provider->reserved_bytes;
    vram_status status = get_free_bytes(provider, &free_bytes);
    if (status == VRAM_OK)
        vram_limit_measure_context_if_due(provider->limit, vram_saturating_sub(total, free_bytes));
    if (provider->releases_begun != releases)
        return status; /* there is no telling whether the driver still counted that region */
    if (status == VRAM_OK || status == VRAM_ERR_OUT_OF_MEMORY) /* too full for a context */
        provider->outside_bytes = total - vram_min(total, free_bytes + reserved_bytes);
    provider->sampled_at_ms = now_ms();
    if (!provider->host_accessible)
        vram_log_untracked_memory(&provider->outside, vram_provider_get_untracked_bytes(provider),
                                  reserved_bytes + provider->external_bytes);
    return status;
}

void vram_provider_sample_now(struct vram_provider *provider)
{
    vram_limit_clear_ended_processes(provider->limit);
    if (provider->ops->get_free_bytes && take_sample(provider, provider->ops->get_free_bytes) == VRAM_OK)
        provider->has_context = true;
}

void vram_provider_sample(struct vram_provider *provider)
{
    if (!provider->has_context || provider->gpu->sticky_error || !vram_mutex_try_lock(&provider->growth_mutex))
        return;
    vram_provider_sample_now(provider);
    vram_mutex_unlock(&provider->growth_mutex);
}

void vram_provider_sample_current_context(struct vram_provider *provider)
{
    if (!provider->ops->get_free_bytes_in_context || !vram_mutex_try_lock(&provider->growth_mutex))
        return;
    take_sample(provider, provider->ops->get_free_bytes_in_context);
    vram_mutex_unlock(&provider->growth_mutex);
}

void vram_provider_sample_if_stale(struct vram_provider *provider)
{
    if (provider->has_context && now_ms() - provider->sampled_at_ms >= SAMPLE_EVERY_MS && vram_acquire_sample_token())
        vram_provider_sample(provider);
}

static size_t get_charge_bytes(const struct vram_provider *provider, size_t bytes)
{
    return provider->charges_whole_pages ? vram_round_up(bytes, VRAM_DRIVER_PAGE_BYTES) : bytes;
}

/* What CUDA's own pools retain counts against the same limit. */
static bool charge_limit(struct vram_provider *provider, size_t bytes)
{
    bytes = get_charge_bytes(provider, bytes);
    if (vram_limit_charge(provider->limit, bytes))
        return true;
    vram_measure_driver_pools(vram_limit_get_key(&provider->gpu->info), true);
    return vram_limit_charge(provider->limit, bytes);
}

static vram_status count_reserved(struct vram_provider *provider, size_t bytes, vram_status status)
{
    if (status == VRAM_OK)
        provider->reserved_bytes += bytes;
    else
        vram_limit_uncharge(provider->limit, get_charge_bytes(provider, bytes));
    return status;
}

static vram_status count_released(struct vram_provider *provider, size_t bytes, vram_status status)
{
    if (status == VRAM_OK) {
        provider->reserved_bytes -= bytes;
        vram_limit_uncharge(provider->limit, get_charge_bytes(provider, bytes));
    }
    return status;
}

vram_status vram_provider_reserve(struct vram_provider *provider, bool is_paged, size_t bytes, void **base)
{
    VRAM_RECURSION_GUARD;
    if (is_paged)
        return provider->paged_ops->reserve(provider, bytes, base);
    size_t max_bytes = provider->ops->get_free_bytes ? provider->total_bytes : vram_provider_get_free_bytes(provider);
    size_t rounded_bytes = vram_round_up(bytes, DRIVER_GRANULE);
    vram_status status = VRAM_ERR_OUT_OF_MEMORY;
    if (bytes <= max_bytes && charge_limit(provider, rounded_bytes))
        status = count_reserved(provider, rounded_bytes, provider->ops->reserve(provider, bytes, base));
    if (status == VRAM_OK || status == VRAM_ERR_OUT_OF_MEMORY)
        vram_provider_sample_now(provider);
    return status;
}

vram_status vram_provider_release(struct vram_provider *provider, bool is_paged, void *base, size_t bytes)
{
    VRAM_RECURSION_GUARD;
    if (is_paged)
        return provider->paged_ops->release(provider, base, bytes);
    provider->releases_begun++;
    vram_status status =
        count_released(provider, vram_round_up(bytes, DRIVER_GRANULE), provider->ops->release(provider, base, bytes));
    provider->releases_ended++;
    return status;
}

void vram_provider_forget(struct vram_provider *provider, size_t bytes)
{
    count_released(provider, vram_round_up(bytes, DRIVER_GRANULE), VRAM_OK);
}

vram_status vram_provider_commit(struct vram_provider *provider, void *start, size_t bytes)
{
    VRAM_RECURSION_GUARD;
    if (!charge_limit(provider, bytes))
        return VRAM_ERR_OUT_OF_MEMORY;
    return count_reserved(provider, bytes, provider->paged_ops->commit(provider, start, bytes));
}

vram_status vram_provider_decommit(struct vram_provider *provider, void *start, size_t bytes)
{
    VRAM_RECURSION_GUARD;
    return count_released(provider, bytes, provider->paged_ops->decommit(provider, start, bytes));
}
