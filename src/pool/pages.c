/* Paged regions, for VRAM_VIRTUAL. Each is a large address range whose pages are committed in chunks. The rest of it is
 * unmapped blocks, so every free block is committed and the fast path need not know of pages. */
#include "base/error.h"
#include "pool/internal.h"

#include <utlist.h>

/* Each chunk costs several driver calls whatever its size, and each free block wastes up to two chunks. */
enum { CHUNKS_PER_FULL_POOL = 1024 };

static bool is_unmapped(const struct vram_block *block)
{
    return block && block->state == VRAM_BLOCK_UNMAPPED;
}

void vram_pages_remove_unmapped(struct vram_pool *pool, struct vram_block *block)
{
    VRAM_ASSERT(is_unmapped(block));
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a first block with no next is its own prev
    DL_DELETE(pool->unmapped_blocks, block);
    block->state = VRAM_BLOCK_DETACHED;
}

void vram_pages_add_unmapped(struct vram_pool *pool, struct vram_block *block)
{
    if (is_unmapped(block->after)) {
        vram_pages_remove_unmapped(pool, block->after);
        vram_heap_merge_next(&pool->heap, block);
    }
    if (is_unmapped(block->before)) {
        vram_heap_merge_next(&pool->heap, block->before);
        return;
    }
    block->state = VRAM_BLOCK_UNMAPPED;
    DL_APPEND(pool->unmapped_blocks, block);
}

static size_t get_page_bytes(const struct vram_region *region)
{
    return vram_get_pool_region(region)->pool->provider->page_bytes;
}

static uint16_t *get_chunk_page_count(const struct vram_region *region, uintptr_t address)
{
    return &vram_get_pool_region(region)->chunk_page_counts[(address - region->base) / get_page_bytes(region)];
}

size_t vram_pages_get_chunk_bytes(const struct vram_region *region, uintptr_t address)
{
    return *get_chunk_page_count(region, address) * get_page_bytes(region);
}

/* ---- Committing */

static size_t get_max_chunk_bytes(const struct vram_pool *pool)
{
    size_t page_bytes = pool->provider->page_bytes;
    size_t capacity = pool->stats.reserved_bytes + vram_pool_get_headroom(pool);
    return vram_min(vram_max(1, capacity / CHUNKS_PER_FULL_POOL / page_bytes), UINT16_MAX) * page_bytes;
}

/* Leaves the first `bytes` of an unmapped block detached, or unmapped after a failure. */
static vram_status commit_chunk(struct vram_pool *pool, struct vram_block *block, size_t bytes)
{
    if (!vram_heap_reserve_descriptors(&pool->heap))
        return VRAM_FAIL_NO_HOST_MEMORY();
    vram_pages_remove_unmapped(pool, block);
    if (block->bytes > bytes)
        vram_pages_add_unmapped(pool, vram_heap_split(&pool->heap, block, bytes));
    vram_unlock(&pool->lock);
    vram_status status = vram_provider_commit(pool->provider, (void *)block->address, bytes);
    vram_lock(&pool->lock);
    if (status != VRAM_OK) {
        vram_pages_add_unmapped(pool, block);
        return status;
    }
    *get_chunk_page_count(block->region, block->address) = (uint16_t)(bytes / pool->provider->page_bytes);
    vram_pool_count_reserved(pool, block->address, bytes);
    return VRAM_OK;
}

/* The chunks become free together at the end, so that no other thread allocates one from the middle. */
vram_status vram_pages_commit(struct vram_pool *pool, struct vram_block *unmapped, size_t bytes)
{
    size_t chunk_bytes = get_max_chunk_bytes(pool);
    vram_status status = commit_chunk(pool, unmapped, vram_min(bytes, chunk_bytes));
    if (status != VRAM_OK)
        return status;
    struct vram_block *committed = unmapped;
    while (committed->bytes < bytes &&
           (status = commit_chunk(pool, committed->after, vram_min(bytes - committed->bytes, chunk_bytes))) == VRAM_OK)
        vram_heap_merge_next(&pool->heap, committed);
    vram_heap_free(&pool->heap, committed, &pool->heap.clean, 0);
    return status;
}

/* The whole pages of an unmapped block that lie before `end`. */
static size_t get_bytes_to_commit(const struct vram_block *unmapped, uintptr_t end)
{
    return vram_min(unmapped->bytes, vram_round_up(end - unmapped->address, get_page_bytes(unmapped->region)));
}

static struct vram_span measure_span(const struct vram_block *first, const struct vram_search_params *params,
                                     enum vram_wait max_wait)
{
    struct vram_span span = {.region = first->region,
                             .range = {first->address, vram_get_aligned_address(first, params) + params->bytes}};
    for (const struct vram_block *part = first; part; part = part->after) {
        if (is_unmapped(part))
            span.unmapped_bytes += get_bytes_to_commit(part, span.range.end);
        else if (!vram_is_usable(part, params, max_wait))
            break;
        if (part->address + part->bytes >= span.range.end) {
            span.excess_bytes = part->address + part->bytes - span.range.end;
            return span;
        }
    }
    return (struct vram_span){0};
}

/* Each candidate starts with the free blocks before an unmapped one. The better fit breaks a tie. */
struct vram_span vram_pages_find_span(struct vram_pool *pool, struct vram_search_params *params,
                                      enum vram_wait max_wait)
{
    struct vram_span best = {0};
    params->stream_list = vram_pool_get_stream_list(pool, params->stream);
    for (const struct vram_block *unmapped = pool->unmapped_blocks; unmapped; unmapped = unmapped->next) {
        if (unmapped->size_class != params->size_class)
            continue;
        const struct vram_block *first = unmapped;
        for (int steps = 0; steps < VRAM_MAX_SEARCH_STEPS && vram_is_usable(first->before, params, max_wait); steps++)
            first = first->before;
        struct vram_span span = measure_span(first, params, max_wait);
        if (span.region && (!best.region || span.unmapped_bytes < best.unmapped_bytes ||
                            (span.unmapped_bytes == best.unmapped_bytes && span.excess_bytes < best.excess_bytes)))
            best = span;
    }
    return best;
}

vram_status vram_pages_commit_span(struct vram_pool *pool, struct vram_span span, struct vram_search_params *params,
                                   enum vram_wait max_wait, struct vram_block **block)
{
    for (uintptr_t address = span.range.start; address < span.range.end;) {
        struct vram_block *part = vram_region_find_block(span.region, address);
        address = part->address + part->bytes;
        vram_status status =
            is_unmapped(part) ? vram_pages_commit(pool, part, get_bytes_to_commit(part, span.range.end)) : VRAM_OK;
        if (status != VRAM_OK)
            return status == VRAM_ERR_OUT_OF_MEMORY ? VRAM_OK : status;
    }
    params->stream_list = vram_pool_get_stream_list(pool, params->stream);
    struct vram_block *first = vram_region_find_block(span.region, span.range.start);
    span = measure_span(first, params, max_wait);
    *block = span.region && !span.unmapped_bytes ? first : NULL;
    return VRAM_OK;
}

/* ---- Decommitting */

/* The last chunk that lies wholly in `block` and outside `excluded`, or an empty range. */
static struct vram_range find_last_chunk(const struct vram_block *block, struct vram_range excluded)
{
    size_t page_bytes = get_page_bytes(block->region);
    uintptr_t end = (block->address + block->bytes) / page_bytes * page_bytes;
    for (uintptr_t start = end - page_bytes; start >= block->address; start -= page_bytes) {
        struct vram_range chunk = {start, start + vram_pages_get_chunk_bytes(block->region, start)};
        if (chunk.end > start && chunk.end <= end && (chunk.end <= excluded.start || start >= excluded.end))
            return chunk;
    }
    return (struct vram_range){0};
}

/* Returns the smallest clean block that contains a chunk, which is the least likely to serve a request. */
static struct vram_block *find_clean_chunk(struct vram_pool *pool, struct vram_range excluded, struct vram_range *chunk)
{
    for (int size_class = 0; size_class < VRAM_CLASS_COUNT; size_class++) {
        const struct vram_bins *bins = &pool->heap.clean.classes[size_class];
        for (unsigned bin = vram_get_bin(pool->provider->page_bytes) - 1;
             (bin = vram_bins_find_above(bins, bin)) != VRAM_NO_BIN;) {
            for (struct vram_block *block = bins->heads[bin]; block; block = block->next) {
                if (vram_get_pool_region(block->region)->chunk_page_counts &&
                    (*chunk = find_last_chunk(block, excluded)).end)
                    return block;
            }
        }
    }
    return NULL;
}

static vram_status decommit_chunk(struct vram_pool *pool, struct vram_block *clean, struct vram_range range)
{
    size_t bytes = range.end - range.start;
    if (!vram_heap_reserve_descriptors(&pool->heap))
        return VRAM_FAIL_NO_HOST_MEMORY();
    struct vram_block *chunk = vram_heap_allocate_at(&pool->heap, clean, range.start, bytes);
    vram_unlock(&pool->lock);
    vram_status status = vram_provider_decommit(pool->provider, (void *)range.start, bytes);
    vram_lock(&pool->lock);
    if (status != VRAM_OK) {
        vram_heap_free(&pool->heap, chunk, &pool->heap.clean, 0);
        return status;
    }
    *get_chunk_page_count(chunk->region, range.start) = 0;
    vram_pages_add_unmapped(pool, chunk);
    vram_pool_count_released(pool, range.start, bytes);
    return VRAM_OK;
}

/* The driver does not wait for work on what it unmaps, so only clean blocks qualify. */
vram_status vram_pages_decommit(struct vram_pool *pool, size_t max_reserved_bytes, struct vram_range excluded)
{
    vram_status status = pool->gpu->sticky_error ? vram_gpu_report_sticky_error(pool->gpu) : VRAM_OK;
    struct vram_block *clean = NULL;
    struct vram_range chunk;
    vram_streams_reclaim(pool);
    while (status == VRAM_OK && pool->stats.reserved_bytes > max_reserved_bytes &&
           (clean = find_clean_chunk(pool, excluded, &chunk)))
        status = decommit_chunk(pool, clean, chunk);
    return status;
}
