#include "pool/external.h"

#include "pool/inspect.h"
#include "pool/state.h"
#include "trace/log.h"

#include <utlist.h>

void vram_describe_external_entry(const struct vram_external_entry *entry, struct vram_event *event)
{
    if (!entry->cache_kind) {
        event->allocation = &entry->allocation;
        return;
    }
    *event = (struct vram_event){.kind = event->kind == VRAM_EVENT_ALLOCATE ? VRAM_EVENT_RESERVE
                                         : event->kind == VRAM_EVENT_FREE   ? VRAM_EVENT_RELEASE
                                                                            : VRAM_EVENT_EXISTING_REGION,
                                 .counters = event->counters,
                                 .base = entry->allocation.pointer,
                                 .bytes = entry->allocation.bytes,
                                 .region_kind = entry->cache_kind};
}

static size_t get_live_bytes(const struct vram_external_entry *entry)
{
    return entry->cache_kind ? 0 : entry->allocation.bytes;
}

static void log_entry(const struct vram_pool *pool, const struct vram_external_entry *entry, struct vram_event *event)
{
    if (!event || !vram_log_level)
        return;
    vram_describe_external_entry(entry, event);
    event->counters = vram_pool_get_counters(pool);
    vram_log_event(event);
}

/* Both also correct the provider's last sample of the memory outside its pools, which includes these allocations. */

void vram_pool_add_external(struct vram_pool *pool, struct vram_external_entry *entry, struct vram_event *event)
{
    struct vram_provider *provider = pool->provider;
    vram_lock(&pool->lock);
    DL_APPEND(pool->external.entries, entry);
    pool->external.live_bytes += get_live_bytes(entry);
    provider->external_bytes += entry->reserved_bytes;
    provider->outside_bytes += entry->reserved_bytes;
    log_entry(pool, entry, event);
    vram_unlock(&pool->lock);
}

void vram_pool_remove_external(struct vram_pool *pool, struct vram_external_entry *entry, struct vram_event *event)
{
    struct vram_provider *provider = pool->provider;
    vram_lock(&pool->lock);
    DL_DELETE(pool->external.entries, entry);
    pool->external.live_bytes -= get_live_bytes(entry);
    provider->external_bytes -= entry->reserved_bytes;
    provider->outside_bytes = vram_saturating_sub(provider->outside_bytes, entry->reserved_bytes);
    log_entry(pool, entry, event);
    vram_unlock(&pool->lock);
}
