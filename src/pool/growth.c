/* The growth loop, for a request that no ready block serves. It runs the reclaim steps in order, from the cheapest to
 * the most disruptive, and after each one searches the heap again and tries to grow. */
#include "base/error.h"
#include "pool/deferred.h"
#include "pool/internal.h"

/* The steps are repeated only if other threads have used the pool meanwhile, or a graph has ended. */
enum { MAX_PASS_COUNT = 4 };

/* Of the pool's limit. If no unmapped range of a pool is long enough, it reserves another region. */
enum { LARGE_ADDRESS_FACTOR = 2, SMALL_ADDRESS_DIVISOR = 8 };

struct growth {
    struct vram_pool *pool;
    const struct vram_pool_request *request;
    struct vram_search_params params;
    struct vram_block *block;      /* the result */
    size_t required_bytes;         /* what the last attempt to grow needed from the provider */
    struct vram_range span_range;  /* what that attempt would have used, in a paged region */
    size_t failed_partition_bytes; /* the sum of the fixed pools, if they could not be reserved */
    bool has_freed_blocks;         /* in this pass */
};

/* ---- Growing */

/* Reserves as many addresses as it can get, down to `min_bytes`. If it gets none, the provider stops paging. */
static vram_status reserve_addresses(struct vram_pool *pool, enum vram_size_class size_class, size_t min_bytes)
{
    size_t page_bytes = pool->provider->page_bytes;
    size_t bytes = size_class == VRAM_CLASS_SMALL ? pool->limit_bytes / SMALL_ADDRESS_DIVISOR
                                                  : pool->limit_bytes * LARGE_ADDRESS_FACTOR;
    for (;; bytes /= 2) {
        struct vram_block *block = NULL;
        size_t region_bytes = vram_round_up(vram_max(bytes, min_bytes), page_bytes);
        vram_status status = vram_pool_reserve_region(pool, region_bytes, size_class, true, &block);
        if (block || pool->gpu->sticky_error || status == VRAM_ERR_OUT_OF_MEMORY)
            return status;
        if (status != VRAM_OK || bytes <= min_bytes)
            break;
    }
    if (pool->label.growth || !pool->stats.reserved_bytes) {
        pool->provider->is_paging = false;
        vram_warn("%s cannot reserve the addresses for VRAM_VIRTUAL, so it takes ordinary regions from here on.",
                  pool->label.name);
    }
    return VRAM_OK;
}

static vram_status commit_pages(struct growth *growth, enum vram_wait max_wait)
{
    struct vram_pool *pool = growth->pool;
    struct vram_search_params *params = &growth->params;
    struct vram_span span = vram_pages_find_span(pool, params, max_wait);
    if (!span.region) {
        vram_status status = reserve_addresses(pool, params->size_class, params->bytes);
        if (status != VRAM_OK || !(span = vram_pages_find_span(pool, params, max_wait)).region)
            return status;
    }
    growth->required_bytes = span.unmapped_bytes;
    growth->span_range = span.range;
    if (span.unmapped_bytes > vram_pool_get_headroom(pool))
        return VRAM_OK;
    return vram_pages_commit_span(pool, span, params, max_wait, &growth->block);
}

/* Tries `preferred_bytes`, and then the request's own size. */
static vram_status reserve_region(struct growth *growth, size_t preferred_bytes)
{
    struct vram_pool *pool = growth->pool;
    const struct vram_search_params *params = &growth->params;
    /* A region that is never reused ends with its block, so that a sanitizer sees an overrun. */
    bool is_reusable = pool->keeps_regions || growth->request->allocation.graph_use != VRAM_NOT_FOR_GRAPHS;
    size_t exact_bytes = is_reusable ? params->bytes : growth->request->padded_bytes;
    size_t headroom =
        vram_min(vram_pool_get_limit_headroom(pool), vram_limit_get_available_bytes(pool->provider->limit));
    preferred_bytes = vram_min(preferred_bytes, headroom / VRAM_GRANULE * VRAM_GRANULE);
    growth->required_bytes = params->bytes;

    enum vram_size_class size_class = vram_growth_policy_classify_region(pool, params);
    vram_status status = VRAM_OK;
    if (pool->keeps_regions && preferred_bytes > exact_bytes)
        status = vram_pool_reserve_region(pool, preferred_bytes, size_class, false, &growth->block);
    if (status == VRAM_OK && !growth->block && params->bytes <= vram_pool_get_limit_headroom(pool))
        status = vram_pool_reserve_region(pool, exact_bytes, size_class, false, &growth->block);
    return status;
}

/* Reserves or commits the rest of a fixed pool's limit. VRAM_ERR_OUT_OF_MEMORY if the provider cannot supply it. */
static vram_status fill_to_limit(struct vram_pool *pool)
{
    struct vram_provider *provider = pool->provider;
    vram_status status = VRAM_OK;
    if (provider->is_paging && !pool->heap.regions)
        status = reserve_addresses(pool, VRAM_CLASS_LARGE, pool->limit_bytes);
    size_t unit = provider->is_paging ? provider->page_bytes : VRAM_GRANULE;
    for (size_t bytes = 0; status == VRAM_OK && (bytes = vram_pool_get_limit_headroom(pool) / unit * unit);) {
        struct vram_block *block = pool->unmapped_blocks;
        for (struct vram_block *other = block; other; other = other->next)
            block = other->bytes > block->bytes ? other : block;
        if (block)
            status = vram_pages_commit(pool, block, vram_min(block->bytes, bytes));
        else if (!provider->is_paging)
            status = vram_pool_reserve_region(pool, bytes, VRAM_CLASS_LARGE, false, &block);
        if (status == VRAM_OK && !block)
            status = VRAM_ERR_OUT_OF_MEMORY;
    }
    return status;
}

static vram_status release_all(struct vram_pool *pool)
{
    return vram_pool_release_unused(pool, 0, (struct vram_range){0});
}

/* Calls `function` on each pool of the provider with that pool's lock, until one fails. */
static vram_status for_each_sibling(struct vram_pool *pool, vram_status (*function)(struct vram_pool *sibling))
{
    vram_status status = VRAM_OK;
    vram_unlock(&pool->lock);
    for (int i = 0; i < pool->provider->pool_count && status == VRAM_OK; i++) {
        struct vram_pool *sibling = pool->provider->pools[i];
        vram_lock(&sibling->lock);
        status = function(sibling);
        vram_unlock(&sibling->lock);
    }
    vram_lock(&pool->lock);
    return status;
}

/* Reserves every fixed pool of the provider or none, so that each is a guarantee. */
static vram_status reserve_fixed_pools(struct growth *growth)
{
    struct vram_pool *pool = growth->pool;
    size_t total_bytes = 0;
    for (int i = 0; i < pool->provider->pool_count; i++)
        total_bytes += pool->provider->pools[i]->limit_bytes;
    bool could_fit = !pool->provider->is_paging || total_bytes <= vram_provider_get_available_bytes(pool->provider);
    vram_status status = could_fit ? for_each_sibling(pool, fill_to_limit) : VRAM_ERR_OUT_OF_MEMORY;
    if (status != VRAM_OK)
        for_each_sibling(pool, release_all);
    growth->failed_partition_bytes = status == VRAM_ERR_OUT_OF_MEMORY ? total_bytes : 0;
    return growth->failed_partition_bytes ? VRAM_OK : status;
}

/* ---- The reclaim steps */

static bool could_fit_limit(const struct growth *growth)
{
    return growth->params.bytes <= growth->pool->limit_bytes - growth->pool->used_bytes;
}

/* False if the request would fail even after every idle page of the provider's pools had been decommitted. The driver
 * rounds regions up, so without paging only releasing them can tell. */
static bool could_fit_provider(const struct growth *growth)
{
    const struct vram_provider *provider = growth->pool->provider;
    return !provider->is_paging || growth->params.bytes + growth->pool->used_bytes <=
                                       provider->reserved_bytes + vram_provider_get_available_bytes(provider);
}

/* What the pool may keep so that the last attempt to grow would succeed. The driver can fail with memory that it
 * reports as free, so this is at least a page less than now. */
static size_t get_shrink_target(const struct growth *growth)
{
    size_t shortfall = vram_saturating_sub(growth->required_bytes, vram_pool_get_headroom(growth->pool));
    return vram_saturating_sub(growth->pool->stats.reserved_bytes, shortfall ? shortfall : VRAM_DRIVER_PAGE_BYTES);
}

static vram_status prepare_provider(struct growth *growth)
{
    struct vram_pool *pool = growth->pool;
    vram_pool_fit_fixed_limits(pool);
    if (pool->provider->is_paging) {
        vram_unlock(&pool->lock);
        vram_provider_sample_now(pool->provider);
        vram_lock(&pool->lock);
    }
    return pool->label.growth || pool->stats.reserved_bytes ? VRAM_OK : reserve_fixed_pools(growth);
}

static vram_status decommit_clean_chunks(struct growth *growth)
{
    if (!growth->pool->provider->is_paging || !could_fit_provider(growth))
        return VRAM_OK;
    vram_streams_poll(growth->pool, VRAM_NO_STREAM);
    return vram_pages_decommit(growth->pool, get_shrink_target(growth), growth->span_range);
}

/* The work that it waits for may itself wait for a thread that has to grow, so it unlocks the growth_mutex. */
static vram_status synchronize_device(struct growth *growth)
{
    struct vram_pool *pool = growth->pool;
    vram_streams_reclaim(pool);
    if (!vram_pool_get_pending_bytes(pool))
        return VRAM_OK;
    if (pool->is_growth_exclusive)
        return vram_pool_synchronize_locked(pool);
    vram_pool_end_growth(pool);
    vram_status status = vram_pool_synchronize_locked(pool);
    vram_pool_begin_growth(pool);
    return status;
}

static bool can_release(const struct growth *growth)
{
    return (growth->pool->label.growth || growth->pool->provider->is_paging) && could_fit_provider(growth);
}

static vram_status release_shortfall(struct growth *growth)
{
    return can_release(growth)
               ? vram_pool_release_unused(growth->pool, vram_max(get_shrink_target(growth), 1), growth->span_range)
               : VRAM_OK;
}

static vram_status release_everything(struct growth *growth)
{
    return can_release(growth) ? vram_pool_release_unused(growth->pool, 1, (struct vram_range){0}) : VRAM_OK;
}

static vram_status synchronize_and_release_all(struct vram_pool *pool)
{
    bool has_pending_pages = pool->provider->paged_ops && vram_pool_get_pending_bytes(pool);
    vram_status status = has_pending_pages ? vram_pool_synchronize_locked(pool) : VRAM_OK;
    return status == VRAM_OK ? release_all(pool) : status;
}

/* Other partitions' memory helps only if the provider has run out, not this pool's limit. */
static vram_status release_siblings(struct growth *growth)
{
    struct vram_pool *pool = growth->pool;
    bool could_help = pool->label.growth && pool->provider->pool_count > 1 && could_fit_provider(growth) &&
                      growth->required_bytes <= vram_pool_get_limit_headroom(pool);
    return could_help ? for_each_sibling(pool, synchronize_and_release_all) : VRAM_OK;
}

static vram_status wait_for_release(struct growth *growth)
{
    vram_pool_begin_release(growth->pool);
    vram_pool_end_release(growth->pool);
    return VRAM_OK;
}

/* A destroyed graph ends only after its launches, and the driver reports that later still. */
static vram_status wait_for_graphs(struct growth *growth)
{
    struct vram_pool *pool = growth->pool;
    size_t retained_bytes = pool->graphs.retained_bytes;
    if (!retained_bytes ||
        growth->params.bytes > vram_pool_get_idle_bytes(pool) + vram_pool_get_headroom(pool) + retained_bytes)
        return VRAM_OK;
    vram_pool_end_growth(pool);
    vram_status status = vram_pool_synchronize_locked(pool);
    growth->has_freed_blocks |= vram_graphs_wait_for_end(pool, false) || pool->graphs.retained_bytes < retained_bytes;
    vram_pool_begin_growth(pool);
    return status;
}

static vram_status flush_deferred_frees(struct growth *growth)
{
    vram_pool_end_growth(growth->pool);
    vram_unlock(&growth->pool->lock);
    vram_deferred_flush();
    vram_lock(&growth->pool->lock);
    vram_pool_begin_growth(growth->pool);
    return VRAM_OK;
}

enum step_flags {
    GROW = 1,         /* if the search finds nothing, tries to grow by what the request needs */
    GROW_AHEAD = 2,   /* and first by what the growth policy prefers */
    ANY_REGION = 4,   /* the search ignores size classes and page alignment */
    FREES_BLOCKS = 8, /* runs even if the blocks in use leave too little of the limit */
    IF_NOTHING_TO_RELEASE = 16,
};

static const struct reclaim_step {
    vram_status (*reclaim)(struct growth *growth); /* may be NULL */
    enum vram_wait max_wait;                       /* of the search that follows */
    unsigned flags;
} reclaim_steps[] = {
    {prepare_provider, VRAM_WAIT_NONE, GROW | GROW_AHEAD},
    {NULL, VRAM_WAIT_STREAM, GROW},
    {decommit_clean_chunks, VRAM_WAIT_STREAM, GROW},
    {NULL, VRAM_WAIT_STREAM, ANY_REGION | IF_NOTHING_TO_RELEASE},
    /* The steps from here on block the host. */
    {synchronize_device, VRAM_WAIT_HOST, GROW},
    {release_shortfall, VRAM_WAIT_HOST, GROW},
    {release_everything, VRAM_WAIT_HOST, GROW},
    {release_siblings, VRAM_WAIT_HOST, GROW},
    {wait_for_release, VRAM_WAIT_HOST, GROW | ANY_REGION},
    {wait_for_graphs, VRAM_WAIT_NONE, FREES_BLOCKS},
    {flush_deferred_frees, VRAM_WAIT_NONE, FREES_BLOCKS},
};

/* ---- The loop */

static struct vram_block *find_in_any_region(struct growth *growth, enum vram_wait max_wait)
{
    struct vram_search_params params = growth->params;
    params.max_region_bytes = SIZE_MAX;
    params.offset_mask = 0;
    struct vram_block *block = NULL;
    for (params.size_class = 0; params.size_class < VRAM_CLASS_COUNT && !block; params.size_class++)
        block = vram_pool_find_block(growth->pool, &params, max_wait);
    if (block)
        growth->params.offset_mask = 0;
    return block;
}

/* A block that goes into such a region keeps it from being released for a later request that needs all of its memory.
 */
static bool has_free_region(const struct vram_pool *pool)
{
    const struct vram_region *region = pool->label.growth ? pool->heap.regions : NULL;
    while (region && !vram_region_is_free(region))
        region = region->next;
    return region;
}

static vram_status run_step(struct growth *growth, const struct reclaim_step *step)
{
    struct vram_pool *pool = growth->pool;
    if (step->flags & IF_NOTHING_TO_RELEASE && has_free_region(pool))
        return VRAM_OK;
    if (!could_fit_limit(growth) && !(step->flags & (FREES_BLOCKS | GROW_AHEAD)))
        return VRAM_OK;
    vram_status status = step->reclaim ? step->reclaim(growth) : VRAM_OK;
    if (status != VRAM_OK)
        return status;
    growth->block = vram_pool_find_block(pool, &growth->params, step->max_wait);
    if (!growth->block && step->flags & ANY_REGION)
        growth->block = find_in_any_region(growth, step->max_wait);
    if (growth->block || !(step->flags & GROW) || growth->failed_partition_bytes || !could_fit_limit(growth))
        return VRAM_OK;

    if (pool->provider->is_paging)
        status = commit_pages(growth, step->max_wait);
    if (status == VRAM_OK && !pool->provider->is_paging && pool->label.growth)
        status = reserve_region(growth,
                                step->flags & GROW_AHEAD ? vram_growth_policy_plan_growth(pool, &growth->params) : 0);
    return status;
}

static vram_status run_passes(struct growth *growth)
{
    struct vram_pool *pool = growth->pool;
    for (int pass = 1;; pass += !growth->has_freed_blocks) {
        uint64_t call_count = pool->stats.allocations + pool->stats.frees;
        size_t retained_bytes = pool->graphs.retained_bytes;
        growth->has_freed_blocks = false;
        for (const struct reclaim_step *step = reclaim_steps; step < reclaim_steps + VRAM_COUNT(reclaim_steps);
             step++) {
            vram_status status = run_step(growth, step);
            if (status != VRAM_OK || growth->block || growth->failed_partition_bytes)
                return status;
        }
        bool has_changed =
            pool->stats.allocations + pool->stats.frees != call_count || pool->graphs.retained_bytes != retained_bytes;
        if (!growth->has_freed_blocks && (!has_changed || pass == MAX_PASS_COUNT))
            return VRAM_OK;
        pool->is_growth_exclusive = true;
    }
}

vram_status vram_pool_grow(struct vram_pool *pool, struct vram_pool_request *request, struct vram_search_params params,
                           struct vram_block **block)
{
    struct growth growth = {.pool = pool, .request = request, .params = params};
    bool needs_synchronize = false;
    request->needed_growth = true;
    vram_pool_begin_growth(pool);
    vram_status status = run_passes(&growth);
    pool->is_growth_exclusive = false;
    *block = growth.block;
    if (status == VRAM_OK && *block)
        status = vram_pool_allocate_found(pool, block, &growth.params, request->stream.handle, &needs_synchronize);
    if (!pool->label.growth && pool->provider->is_paging && pool->heap.regions && !pool->gpu->sticky_error)
        fill_to_limit(pool); /* replaces the chunks that were decommitted */
    if (status == VRAM_OK && !*block)
        status =
            vram_pool_record_failure(pool, request,
                                     growth.failed_partition_bytes ? growth.failed_partition_bytes
                                                                   : vram_max(params.bytes, request->allocation.bytes));
    vram_growth_policy_update(pool);
    vram_pool_end_growth(pool);

    if (status == VRAM_OK && *block && needs_synchronize && (status = vram_pool_synchronize_locked(pool)) != VRAM_OK) {
        pool->used_bytes -= (*block)->bytes;
        vram_heap_free(&pool->heap, *block, &pool->streams.synchronous, pool->gpu->epoch);
    }
    return status;
}
