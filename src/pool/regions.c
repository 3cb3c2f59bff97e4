/* Reserving and releasing regions. A region counts as reserved until the driver's free has returned. */
#include "base/error.h"
#include "pool/index.h"
#include "pool/inspect.h"
#include "pool/internal.h"

#include <stdlib.h>
#include <utlist.h>

void vram_pool_count_reserved(struct vram_pool *pool, uintptr_t base, size_t bytes)
{
    VRAM_ASSERT_LOCKED(&pool->lock);
    pool->stats.driver_allocations++;
    pool->stats.reserved_bytes += bytes;
    pool->stats.peak_reserved_bytes = vram_max(pool->stats.peak_reserved_bytes, pool->stats.reserved_bytes);
    VRAM_ASSERT(pool->stats.reserved_bytes <= pool->limit_bytes);
    vram_pool_log(pool, VRAM_EVENT_RESERVE, (void *)base, bytes);
}

void vram_pool_count_released(struct vram_pool *pool, uintptr_t base, size_t bytes)
{
    VRAM_ASSERT_LOCKED(&pool->lock);
    pool->stats.driver_frees++;
    pool->stats.reserved_bytes -= bytes;
    pool->policy.hysteresis.released_bytes += bytes;
    VRAM_ASSERT(pool->stats.reserved_bytes >= pool->used_bytes);
    vram_pool_log(pool, VRAM_EVENT_RELEASE, (void *)base, bytes);
}

static void free_region_record(struct vram_pool_region *region)
{
    free(region->chunk_page_counts);
    free(region);
}

void vram_pool_forget_region(struct vram_pool *pool, struct vram_pool_region *region)
{
    for (struct vram_block *block = region->range.first; block; block = block->after) {
        if (block->state == VRAM_BLOCK_FREE)
            vram_heap_allocate(&pool->heap, block, block->bytes);
        else if (block->state == VRAM_BLOCK_UNMAPPED)
            vram_pages_remove_unmapped(pool, block);
    }
    vram_index_remove(&region->range);
    vram_heap_remove_region(&pool->heap, &region->range);
    free_region_record(region);
}

static void finish_release(struct vram_pool *pool)
{
    struct vram_region range = pool->releasing_region->range;
    bool is_paged = pool->releasing_region->chunk_page_counts;
    vram_pool_forget_region(pool, pool->releasing_region);
    pool->releasing_region = NULL;
    if (!is_paged)
        vram_pool_count_released(pool, range.base, range.bytes);
}

/* Makes the only block of a region available. */
static void add_region_block(struct vram_pool *pool, struct vram_pool_region *region, struct vram_free_list *list)
{
    if (region->chunk_page_counts)
        vram_pages_add_unmapped(pool, region->range.first);
    else
        vram_heap_free(&pool->heap, region->range.first, list, list == &pool->heap.clean ? 0 : pool->gpu->epoch);
}

/* NULL if the host is out of memory. */
static struct vram_pool_region *add_region(struct vram_pool *pool, struct vram_region range, bool is_paged)
{
    struct vram_pool_region *region = malloc(sizeof *region);
    if (!region)
        return NULL;
    *region = (struct vram_pool_region){.range = range, .pool = pool};
    if (is_paged)
        region->chunk_page_counts = calloc(range.bytes / pool->provider->page_bytes, sizeof(uint16_t));
    if ((is_paged && !region->chunk_page_counts) || !vram_heap_add_region(&pool->heap, &region->range)) {
        free_region_record(region);
        return NULL;
    }
    if (!vram_index_add(&region->range)) {
        vram_pool_forget_region(pool, region);
        return NULL;
    }
    add_region_block(pool, region, &pool->heap.clean);
    return region;
}

static bool overlaps(const struct vram_region *a, const struct vram_region *b)
{
    return a->base < b->base + b->bytes && b->base < a->base + a->bytes;
}

vram_status vram_pool_reserve_region(struct vram_pool *pool, size_t bytes, enum vram_size_class size_class,
                                     bool is_paged, struct vram_block **block)
{
    void *base = NULL;
    *block = NULL;
    vram_unlock(&pool->lock);
    vram_status status = vram_provider_reserve(pool->provider, is_paged, bytes, &base);
    vram_lock(&pool->lock);
    if (status != VRAM_OK)
        return status == VRAM_ERR_OUT_OF_MEMORY ? VRAM_OK : status;

    struct vram_region range = {(uintptr_t)base, vram_round_up(bytes, VRAM_GRANULE), .size_class = size_class};
    /* The driver may reuse addresses before the thread that released them has the lock again. The log must show that
     * release first. */
    if (pool->releasing_region && overlaps(&pool->releasing_region->range, &range))
        finish_release(pool);
    struct vram_pool_region *region = add_region(pool, range, is_paged);
    if (!region) {
        vram_unlock(&pool->lock);
        vram_provider_release(pool->provider, is_paged, base, range.bytes);
        vram_lock(&pool->lock);
        return VRAM_FAIL_NO_HOST_MEMORY();
    }
    if (!is_paged)
        vram_pool_count_reserved(pool, range.base, range.bytes);
    *block = region->range.first;
    return VRAM_OK;
}

static bool has_pending_work(const struct vram_region *region, uint64_t completed_epoch)
{
    const struct vram_block *block = region->first;
    while (block && (block->list->stream == VRAM_NO_STREAM || block->epoch <= completed_epoch))
        block = block->after;
    return block;
}

vram_status vram_pool_release_region(struct vram_pool *pool, struct vram_pool_region *region)
{
    if (pool->gpu->sticky_error)
        return vram_gpu_report_sticky_error(pool->gpu);
    struct vram_region range = region->range;
    bool is_paged = region->chunk_page_counts;
    bool is_pending = !is_paged && has_pending_work(&range, pool->gpu->completed_epoch);
    if (is_paged)
        vram_pages_remove_unmapped(pool, range.first);
    else
        vram_heap_allocate(&pool->heap, range.first, range.bytes);

    /* cudaFree synchronizes in practice, but promises only that it may. */
    vram_status status = is_pending ? vram_pool_synchronize_locked(pool) : VRAM_OK;
    vram_index_remove(&region->range);
    if (status == VRAM_OK) {
        pool->releasing_region = region;
        vram_unlock(&pool->lock);
        status = vram_provider_release(pool->provider, is_paged, (void *)range.base, range.bytes);
        vram_lock(&pool->lock);
        if (!pool->releasing_region) /* see vram_pool_reserve_region */
            return status;
    }
    if (status == VRAM_OK) {
        finish_release(pool);
        return VRAM_OK;
    }
    pool->releasing_region = NULL;
    if (vram_index_add(&region->range)) /* or else it stays detached, since its blocks could not be looked up */
        add_region_block(pool, region, &pool->streams.synchronous);
    return status;
}

/* An empty paged region holds only addresses, and is released only when the pool gives up all that it can. */
static bool can_release(const struct vram_pool *pool, const struct vram_pool_region *region, size_t max_reserved_bytes)
{
    const struct vram_block *first = region->range.first;
    if (region->chunk_page_counts)
        return max_reserved_bytes == 0 && first->state == VRAM_BLOCK_UNMAPPED && !first->after;
    return pool->stats.reserved_bytes > max_reserved_bytes && vram_region_is_free(&region->range);
}

static int compare_by_descending_size(const struct vram_pool_region *a, const struct vram_pool_region *b)
{
    return (a->range.bytes < b->range.bytes) - (a->range.bytes > b->range.bytes);
}

static struct vram_pool_region *list_unused_regions(struct vram_pool *pool, size_t max_reserved_bytes)
{
    struct vram_pool_region *unused = NULL;
    for (struct vram_region *region = pool->heap.regions; region; region = region->next) {
        if (can_release(pool, vram_get_pool_region(region), max_reserved_bytes))
            LL_PREPEND2(unused, vram_get_pool_region(region), next_unused);
    }
    LL_SORT2(unused, compare_by_descending_size, next_unused);
    return unused;
}

/* Makes one pass, so that it ends even if other threads keep growing the pool. It acquires the release_mutex even if no
 * region is unused, to wait for a concurrent release. */
vram_status vram_pool_release_unused(struct vram_pool *pool, size_t max_reserved_bytes, struct vram_range excluded)
{
    vram_graphs_collect(pool);
    vram_status status = pool->provider->paged_ops ? vram_pages_decommit(pool, max_reserved_bytes, excluded) : VRAM_OK;
    vram_pool_begin_release(pool);
    vram_streams_reclaim(pool);
    for (struct vram_pool_region *region = list_unused_regions(pool, max_reserved_bytes), *next = NULL;
         region && status == VRAM_OK; region = next) {
        next = region->next_unused;
        if (can_release(pool, region, max_reserved_bytes)) /* another thread may have used it since it was listed */
            status = vram_pool_release_region(pool, region);
        vram_streams_reclaim(pool);
    }
    vram_pool_end_release(pool);
    vram_growth_policy_update(pool);
    return status;
}

vram_status vram_pool_shrink(struct vram_pool *pool, size_t max_reserved_bytes)
{
    if (!pool->provider->paged_ops)
        return vram_pool_release_unused(pool, max_reserved_bytes, (struct vram_range){0});
    vram_graphs_collect(pool);
    vram_streams_poll(pool, VRAM_NO_STREAM);
    bool needs_pending = pool->stats.reserved_bytes - pool->heap.clean.bytes > max_reserved_bytes &&
                         vram_pool_get_pending_bytes(pool) >= (max_reserved_bytes ? pool->provider->page_bytes : 1);
    vram_status status = needs_pending ? vram_pool_synchronize_locked(pool) : VRAM_OK;
    vram_pool_begin_growth(pool);
    if (status == VRAM_OK)
        status = vram_pool_release_unused(pool, max_reserved_bytes, (struct vram_range){0});
    vram_pool_end_growth(pool);
    return status;
}

vram_status vram_pool_trim(struct vram_pool *pool)
{
    if (!pool->label.growth)
        return VRAM_OK;
    vram_lock(&pool->lock);
    vram_pool_log(pool, VRAM_EVENT_TRIM, NULL, 0);
    vram_status status = vram_pool_shrink(pool, 0);
    pool->peak_used_bytes = pool->used_bytes;
    vram_growth_policy_init(pool, pool->policy.max_idle_bytes);
    vram_unlock(&pool->lock);
    return status;
}
