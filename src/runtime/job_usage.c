#include "runtime/job_usage.h"

#include "memory/limit.h"
#include "pool/failure.h"
#include "pool/inspect.h"
#include "trace/log.h"
#include "trace/run.h"

enum { CHANGE_DIVISOR = 16, MAX_PUBLISH_COST_DIVISOR = 20 };

/* By CUDA ordinal. Races between threads only repeat or delay an update. */
static struct published_usage {
    atomic_size_t seen_bytes;      /* the cumulative charge at the last call */
    atomic_size_t published_bytes; /* and when the owners were last published */
    atomic_size_t logged_peak_bytes;
    _Atomic uint64_t next_publish_us;
} published_usages[VRAM_MAX_GPUS];

/* Collecting the owners visits every live block, so after the first 0.1 s of work it may use 1/20 of the time. */
static void publish_owners(struct vram_pool *pool, struct published_usage *published, size_t cumulative_bytes)
{
    const uint64_t burst_us = UINT64_C(100000) * MAX_PUBLISH_COST_DIVISOR;
    uint64_t start_us = vram_clock_us(CLOCK_MONOTONIC);
    if (published->next_publish_us > start_us + burst_us)
        return;
    struct vram_owners owners = {0};
    struct vram_owner_usage largest[VRAM_JOB_OWNER_COUNT];
    vram_provider_collect_owners(vram_pool_get_provider(pool), &owners);
    vram_limit_publish_owners(vram_pool_get_provider(pool)->limit, largest,
                              vram_owners_get_largest(&owners, largest, VRAM_JOB_OWNER_COUNT));
    vram_owners_clear(&owners);
    published->published_bytes = cumulative_bytes;
    published->next_publish_us = vram_max(published->next_publish_us, start_us) +
                                 (vram_clock_us(CLOCK_MONOTONIC) - start_us) * MAX_PUBLISH_COST_DIVISOR;
}

void vram_publish_job_usage(struct vram_pool *pool)
{
    struct vram_limit *limit = vram_pool_get_provider(pool)->limit;
    if (!vram_limit_has_job(limit))
        return;
    struct published_usage *published = &published_usages[vram_pool_get_gpu(pool)->info.cuda_ordinal];
    size_t cumulative_bytes = vram_limit_get_cumulative_bytes(limit);
    if (published->seen_bytes == cumulative_bytes)
        return;
    published->seen_bytes = cumulative_bytes;
    bool has_changed =
        cumulative_bytes - published->published_bytes > vram_limit_get_charged_bytes(limit) / CHANGE_DIVISOR;
    if (has_changed)
        publish_owners(pool, published, cumulative_bytes);
    if (!vram_log_level)
        return;
    struct vram_job_usage usage = vram_limit_get_job_usage(limit);
    if (!has_changed && usage.used_bytes <= published->logged_peak_bytes)
        return;
    published->logged_peak_bytes = vram_max(published->logged_peak_bytes, usage.used_bytes);
    vram_log_event(&(struct vram_event){.kind = VRAM_EVENT_JOB,
                                        .counters = {.device_id = vram_pool_get_label(pool)->id,
                                                     .total_bytes = usage.limit_bytes,
                                                     .reserved_bytes = usage.used_bytes},
                                        .bytes = usage.context_bytes,
                                        .job = {usage.name, usage.process_count}});
    vram_log_flush();
}
