/* A provider supplies one kind of memory and counts what its pools have reserved. The partitions of a GPU share one.
 * A failure sets the last error, except for VRAM_ERR_OUT_OF_MEMORY, which the pool diagnoses. */
#pragma once

#include "base/compiler.h"
#include "base/mutex.h"
#include "config/settings.h"
#include "cuda/gpu.h"
#include "cuda/untracked.h"
#include "memory/limit.h"

struct vram_provider;

/* The driver aligns allocations of this size and more to it, and packs smaller ones together. */
#define VRAM_DRIVER_PAGE_BYTES (2 * VRAM_MIB)

/* These may block, so no pool's lock is held across them. */
struct vram_provider_ops {
    vram_status (*reserve)(struct vram_provider *self, size_t bytes, void **base);
    vram_status (*release)(struct vram_provider *self, void *base, size_t bytes);

    /* NULL where `reserve` also commits the memory. Otherwise it reserves only addresses, and these work on whole
     * pages. `decommit` takes exactly the range of one `commit`. */
    vram_status (*commit)(struct vram_provider *self, void *start, size_t bytes);
    vram_status (*decommit)(struct vram_provider *self, void *start, size_t bytes);
    size_t (*get_page_bytes)(struct vram_provider *self); /* 0 if the device cannot page; creates no context */

    /* The rest may be NULL. */
    vram_status (*get_free_bytes)(struct vram_provider *self, size_t *bytes);
    /* Through the driver alone, and VRAM_ERR_CUDA unless the current context is on this GPU. */
    vram_status (*get_free_bytes_in_context)(struct vram_provider *self, size_t *bytes);
    vram_status (*reset_block)(struct vram_provider *self, void *start, size_t bytes); /* for its new owner */
    bool is_host_memory;
};

extern VRAM_HIDDEN const struct vram_provider_ops vram_device_memory, vram_host_memory, vram_pinned_memory,
    vram_managed_memory, vram_device_paging, vram_host_paging;

struct vram_provider {
    const struct vram_provider_ops *ops;
    struct vram_gpu *gpu;                         /* whose work touches the memory */
    struct vram_pool *pools[VRAM_MAX_PARTITIONS]; /* that share it; only src/pool writes these */
    int pool_count;
    struct vram_limit *limit;
    size_t total_bytes;
    size_t granule_bytes;     /* a block is a multiple of it */
    bool charges_whole_pages; /* as external allocations are charged, when it shares its limit with them */
    bool host_accessible;     /* the CPU is on no stream, so a block is reused only after its work has completed */
    bool is_paging_requested; /* VRAM_VIRTUAL is on */
    const struct vram_provider_ops *paged_ops; /* the ops of paged regions; NULL if there are none */
    size_t page_bytes;
    atomic_bool is_paging; /* with `paged_ops`, until the addresses run out */
    struct {
        uintptr_t start;
        size_t bytes;
    } unfinished; /* under growth_mutex: a chunk that was mapped, but to which access could not be set */

    /* Each is held from before the driver's call until its bytes are counted. They are two because a release
     * synchronizes the device, whose work may be waiting for a thread that needs to grow. In this order, before any
     * pool's lock. */
    pthread_mutex_t growth_mutex; /* also for commit and decommit */
    pthread_mutex_t release_mutex;
    atomic_uint releases_begun, releases_ended;
    atomic_size_t reserved_bytes;
    atomic_size_t external_bytes; /* external allocations that the log lists */
    atomic_size_t outside_bytes;  /* held by anything else, when last sampled */
    _Atomic int64_t sampled_at_ms;
    atomic_bool has_context;
    struct vram_untracked_log outside;
};

void vram_provider_open(struct vram_provider *provider, const struct vram_provider_ops *ops, struct vram_gpu *gpu,
                        size_t total_bytes);
void vram_provider_close(struct vram_provider *provider);
void vram_provider_before_fork(struct vram_provider *provider);
void vram_provider_after_fork(struct vram_provider *provider, bool in_child);

/* Needs either mutex, and no pool's lock. */
vram_status vram_provider_release(struct vram_provider *provider, bool is_paged, void *base, size_t bytes);
/* Counts a region as released, after a device reset has destroyed it. */
void vram_provider_forget(struct vram_provider *provider, size_t bytes);

/* Need growth_mutex, and no pool's lock. */
vram_status vram_provider_reserve(struct vram_provider *provider, bool is_paged, size_t bytes, void **base);
vram_status vram_provider_commit(struct vram_provider *provider, void *start, size_t bytes);
vram_status vram_provider_decommit(struct vram_provider *provider, void *start, size_t bytes);
void vram_provider_sample_now(struct vram_provider *provider);

/* Need no lock to be held. */
void vram_provider_sample(struct vram_provider *provider);
void vram_provider_sample_current_context(struct vram_provider *provider); /* does not start cudart */
void vram_provider_sample_if_stale(struct vram_provider *provider);

/* The driver's free memory, from the last sample and the reservations since. */
static inline size_t vram_provider_get_free_bytes(const struct vram_provider *provider)
{
    return provider->total_bytes - vram_min(provider->total_bytes, provider->outside_bytes + provider->reserved_bytes);
}

/* What the limit allows of that. */
static inline size_t vram_provider_get_available_bytes(const struct vram_provider *provider)
{
    return vram_min(vram_provider_get_free_bytes(provider), vram_limit_get_available_bytes(provider->limit));
}

/* The log's "outside". */
static inline size_t vram_provider_get_untracked_bytes(const struct vram_provider *provider)
{
    size_t outside_bytes = provider->outside_bytes;
    return outside_bytes - vram_min(outside_bytes, provider->external_bytes);
}
