#include "pool/inspect.h"

#include "cuda/nvml.h"
#include "pool/index.h"
#include "pool/internal.h"

struct vram_counters vram_pool_get_counters(const struct vram_pool *pool)
{
    size_t within_reach = pool->stats.reserved_bytes + vram_provider_get_free_bytes(pool->provider);
    size_t external_bytes = pool->external.entries ? pool->provider->external_bytes : 0;
    size_t limit_bytes =
        pool->limit_bytes - vram_min(pool->limit_bytes - pool->used_bytes, vram_pool_get_external_share(pool));
    return (struct vram_counters){
        .device_id = pool->label.id,
        .free_bytes = vram_min(limit_bytes, within_reach) - pool->used_bytes,
        .total_bytes = pool->limit_bytes,
        .live_bytes = pool->stats.live_bytes + pool->graphs.retained_bytes + pool->external.live_bytes,
        .reserved_bytes = pool->stats.reserved_bytes + external_bytes,
    };
}

struct vram_pool_usage vram_pool_get_usage(const struct vram_pool *pool)
{
    return (struct vram_pool_usage){
        .live_block_count = pool->stats.allocations - pool->stats.frees,
        .used_bytes = pool->used_bytes,
        .graph_bytes = pool->graphs.retained_bytes,
        .live_bytes = pool->stats.live_bytes,
        .external_bytes = pool->external.live_bytes,
    };
}

void vram_pool_visit(const struct vram_pool *pool, void (*visit)(void *context, const struct vram_event *event),
                     void *context)
{
    struct vram_event event = {.kind = VRAM_EVENT_EXISTING_REGION, .counters = vram_pool_get_counters(pool)};
    for (const struct vram_region *region = pool->heap.regions; region; region = region->next) {
        bool is_paged = vram_get_pool_region(region)->chunk_page_counts;
        size_t step = is_paged ? pool->provider->page_bytes : region->bytes;
        for (uintptr_t start = region->base; start < region->base + region->bytes; start += step) {
            event.base = (const void *)start;
            event.bytes = is_paged ? vram_pages_get_chunk_bytes(region, start) : region->bytes;
            if (event.bytes)
                visit(context, &event);
        }
    }
    event.kind = VRAM_EVENT_EXISTING_BLOCK;
    for (const struct vram_region *region = pool->heap.regions; region; region = region->next) {
        for (const struct vram_block *block = region->first; block; block = block->after) {
            event.allocation = &((const struct vram_live_block *)block)->allocation;
            if (block->state == VRAM_BLOCK_LIVE || block->state == VRAM_BLOCK_RETAINED)
                visit(context, &event);
        }
    }
    for (const struct vram_external_entry *entry = pool->external.entries; entry; entry = entry->next) {
        struct vram_event external = {.kind = VRAM_EVENT_EXISTING_BLOCK, .counters = event.counters};
        vram_describe_external_entry(entry, &external);
        visit(context, &external);
    }
}

void vram_pool_log(const struct vram_pool *pool, enum vram_event_kind kind, const void *base, size_t bytes)
{
    if (vram_is_logging())
        vram_log_event(
            &(struct vram_event){.kind = kind, .counters = vram_pool_get_counters(pool), .base = base, .bytes = bytes});
}

void vram_pool_get_stats(struct vram_pool *pool, vram_stats *out)
{
    struct vram_limit *limit = pool->provider->limit;
    vram_limit_clear_ended_processes(limit);
    vram_provider_sample(pool->provider);
    vram_lock(&pool->lock);
    vram_graphs_collect(pool);
    *out = pool->stats;
    out->free_bytes = vram_pool_get_counters(pool).free_bytes;
    out->total_bytes = pool->limit_bytes;
    out->largest_free_bytes = vram_heap_find_largest_free_bytes(&pool->heap);
    out->live_blocks = out->allocations - out->frees;
    size_t idle_bytes = vram_pool_get_idle_bytes(pool);
    vram_unlock(&pool->lock);

    if (pool->gpu->is_cuda && !pool->provider->has_context &&
        !pool->provider->host_accessible) { /* asking CUDA would create one */
        size_t idle = vram_nvml_get_free_bytes(pool->gpu->info.uuid);
        out->free_bytes = idle == VRAM_UNKNOWN_BYTES ? idle : vram_min(idle, pool->limit_bytes);
    }
    if (vram_limit_has_job(limit)) {
        out->total_bytes = vram_min(out->total_bytes, vram_limit_get_bytes(limit));
        out->free_bytes = vram_min(out->free_bytes, idle_bytes + vram_limit_get_available_bytes(limit));
    }
}

size_t vram_pool_get_releasable_bytes(struct vram_pool *pool)
{
    size_t bytes = 0;
    vram_lock(&pool->lock);
    for (const struct vram_region *region = pool->heap.regions; region && pool->label.growth; region = region->next) {
        const struct vram_block *block = region->first;
        while (block && (block->state == VRAM_BLOCK_FREE || block->state == VRAM_BLOCK_CACHED))
            block = block->after;
        bytes += block ? 0 : region->bytes;
    }
    vram_unlock(&pool->lock);
    return bytes;
}

void vram_pool_reset_peaks(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
    pool->stats.peak_live_bytes = pool->stats.live_bytes;
    pool->stats.peak_reserved_bytes = pool->stats.reserved_bytes;
    vram_unlock(&pool->lock);
}

static const char *check_counters(const struct vram_pool *pool)
{
    size_t reserved = 0;
    size_t taken = 0;
    size_t kept = 0;
    size_t live_bytes = 0;
    for (const struct vram_region *region = pool->heap.regions; region; region = region->next) {
        for (const struct vram_block *block = region->first; block; block = block->after) {
            const struct vram_live_block *live = (const struct vram_live_block *)block;
            reserved += block->state == VRAM_BLOCK_UNMAPPED ? 0 : block->bytes;
            kept += block->state == VRAM_BLOCK_RETAINED ? block->bytes : 0;
            if (block->state != VRAM_BLOCK_LIVE)
                continue;
            if (*vram_table_find(&pool->table, live->allocation.pointer) != live)
                return "A live block is not in the table.";
            taken += block->bytes;
            live_bytes += live->allocation.bytes;
        }
    }
    if (reserved != pool->stats.reserved_bytes || taken + kept != pool->used_bytes ||
        kept != pool->graphs.retained_bytes || live_bytes != pool->stats.live_bytes)
        return "The pool's counters do not match its heap.";
    return reserved <= pool->limit_bytes ? NULL : "The pool has reserved more than its limit.";
}

const char *vram_pool_check_invariants(struct vram_pool *pool)
{
    vram_lock(&pool->lock);
    const char *fault = vram_heap_check_invariants(&pool->heap);
    if (!fault)
        fault = check_counters(pool);
    vram_unlock(&pool->lock);
    return fault;
}

static const struct vram_live_block *live_around(struct vram_region *region, uintptr_t address)
{
    const struct vram_live_block *live = (const struct vram_live_block *)vram_region_find_block(region, address);
    if (live->block.state != VRAM_BLOCK_LIVE)
        return NULL;
    return address - (uintptr_t)live->allocation.pointer < live->allocation.bytes ? live : NULL;
}

static struct vram_location location_of(struct vram_pool *pool, const struct vram_live_block *live)
{
    return (struct vram_location){pool, live->allocation, (void *)live->block.region->base,
                                  live->stream != VRAM_ALL_STREAMS};
}

bool vram_pool_lookup(struct vram_pool *pool, const void *pointer, struct vram_location *out)
{
    vram_lock(&pool->lock);
    const struct vram_live_block *live = *vram_table_find(&pool->table, pointer);
    if (live)
        *out = location_of(pool, live);
    vram_unlock(&pool->lock);
    return live;
}

enum vram_pointer_class vram_locate_pointer(const void *pointer, struct vram_location *out)
{
    struct vram_region *region = NULL;
    struct vram_pool *pool = out->pool = vram_index_find(pointer, &region);
    if (!pool)
        return VRAM_NOT_OWNED;
    vram_lock(&pool->lock);
    const struct vram_live_block *live = *vram_table_find(&pool->table, pointer);
    bool still_ours = live || vram_index_find(pointer, &region) == pool;
    if (!live && still_ours)
        live = live_around(region, (uintptr_t)pointer);
    if (live)
        *out = location_of(pool, live);
    vram_unlock(&pool->lock);
    return live ? VRAM_IN_BLOCK : still_ours ? VRAM_IN_FREE_SPACE : VRAM_NOT_OWNED;
}
