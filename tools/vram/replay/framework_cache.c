#include "replay/framework_cache.h"

#include "util/memory.h"

#include <stdlib.h>
#include <string.h>

/* PyTorch's constants. CuPy rounds blocks alike. */
enum {
    BLOCK_GRANULE_BYTES = 512,
    MAX_SMALL_BLOCK_BYTES = 1 << 20,
    SEGMENT_GRANULE_BYTES = 2 << 20,
    MIN_OWN_SEGMENT_BYTES = 10 << 20,
    SHARED_SEGMENT_BYTES = 20 << 20,
};

struct cache_block {
    enum cache_model model;
    uint64_t free_list; /* a block is reused only by its model, stream and size class */
    uint64_t bytes;
    uint64_t address;
    bool is_free;
    void *segment; /* in a segment's first block */
    struct cache_block *previous, *next;
};

enum cache_model find_cache_model(const char *memory_kind)
{
    static const char *const kinds[] = {[CACHE_PYTORCH] = "pytorch", [CACHE_CUPY] = "cupy", [CACHE_EXACT] = "numba"};
    for (size_t model = CACHE_PYTORCH; memory_kind && model < VRAM_COUNT(kinds); model++)
        if (strcmp(memory_kind, kinds[model]) == 0)
            return (enum cache_model)model;
    return CACHE_NONE;
}

/* ---- Free blocks ---- */

static bool precedes(const struct cache_block *a, const struct cache_block *b)
{
    if (a->free_list != b->free_list)
        return a->free_list < b->free_list;
    return a->bytes != b->bytes ? a->bytes < b->bytes : a->address < b->address;
}

static size_t find_lower_bound(const struct framework_caches *caches, const struct cache_block *key)
{
    size_t low = 0, high = caches->free_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (precedes(caches->free_blocks[middle], key))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert_free_block(struct framework_caches *caches, struct cache_block *block)
{
    if (caches->free_count == caches->free_capacity)
        APPEND(caches->free_blocks, caches->free_capacity, block);
    size_t index = find_lower_bound(caches, block);
    struct cache_block **slot = caches->free_blocks + index;
    memmove((void *)(slot + 1), (void *)slot, (caches->free_count++ - index) * sizeof(void *));
    *slot = block;
    block->is_free = true;
}

static struct cache_block *remove_free_block(struct framework_caches *caches, size_t index)
{
    struct cache_block **slot = caches->free_blocks + index, *block = *slot;
    memmove((void *)slot, (void *)(slot + 1), (--caches->free_count - index) * sizeof(void *));
    block->is_free = false;
    return block;
}

/* ---- Segments ---- */

static uint64_t get_segment_bytes(enum cache_model model, uint64_t bytes)
{
    if (model != CACHE_PYTORCH)
        return bytes;
    bool is_shared = bytes > MAX_SMALL_BLOCK_BYTES && bytes < MIN_OWN_SEGMENT_BYTES;
    return is_shared ? SHARED_SEGMENT_BYTES : vram_round_up(bytes, SEGMENT_GRANULE_BYTES);
}

static void release_segment(struct framework_caches *caches, struct cache_block *block)
{
    caches->release_segment(caches->context, &block->segment);
    free(block);
}

void cache_release_unused_segments(struct framework_caches *caches, enum cache_model model)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < caches->free_count; i++) {
        struct cache_block *block = caches->free_blocks[i];
        if (block->model == model && !block->previous && !block->next)
            release_segment(caches, block);
        else
            caches->free_blocks[kept_count++] = block;
    }
    caches->free_count = kept_count;
}

static struct cache_block *add_segment(struct framework_caches *caches, struct cache_block request)
{
    struct cache_block *block = allocate_zeroed(1, sizeof *block);
    *block = request;
    block->bytes = get_segment_bytes(request.model, request.bytes);
    block->address = caches->next_address;
    caches->next_address += block->bytes;
    caches->reserve_segment(caches->context, &block->segment, block->bytes, false);
    if (!block->segment) {
        cache_release_unused_segments(caches, request.model);
        caches->reserve_segment(caches->context, &block->segment, block->bytes, true);
    }
    if (block->segment)
        return block;
    free(block);
    return NULL;
}

/* ---- Blocks ---- */

static void split_block(struct framework_caches *caches, struct cache_block *block, uint64_t bytes)
{
    struct cache_block *rest = allocate_zeroed(1, sizeof *rest);
    *rest = *block;
    rest->address += bytes;
    rest->bytes -= bytes;
    rest->previous = block;
    if (rest->next)
        rest->next->previous = rest;
    block->next = rest;
    block->bytes = bytes;
    insert_free_block(caches, rest);
}

struct cache_block *cache_allocate_block(struct framework_caches *caches, enum cache_model model, uint32_t stream,
                                         uint64_t bytes)
{
    bytes = vram_round_up(vram_max(bytes, 1), BLOCK_GRANULE_BYTES);
    bool is_large = model == CACHE_PYTORCH && bytes > MAX_SMALL_BLOCK_BYTES;
    struct cache_block request = {model, (uint64_t)stream << 3 | model << 1 | is_large, .bytes = bytes};
    size_t index = find_lower_bound(caches, &request);
    bool is_cached = index < caches->free_count && caches->free_blocks[index]->free_list == request.free_list;
    struct cache_block *block = is_cached ? remove_free_block(caches, index) : add_segment(caches, request);
    if (block && block->bytes - bytes > (is_large ? MAX_SMALL_BLOCK_BYTES : 0))
        split_block(caches, block, bytes);
    return block;
}

static void merge_with_next(struct cache_block *block)
{
    struct cache_block *next = block->next;
    block->bytes += next->bytes;
    if ((block->next = next->next))
        block->next->previous = block;
    free(next);
}

void cache_free_block(struct framework_caches *caches, struct cache_block *block)
{
    if (block->model == CACHE_EXACT) {
        release_segment(caches, block);
        return;
    }
    if (block->next && block->next->is_free) {
        remove_free_block(caches, find_lower_bound(caches, block->next));
        merge_with_next(block);
    }
    if (block->previous && block->previous->is_free) {
        block = remove_free_block(caches, find_lower_bound(caches, block->previous));
        merge_with_next(block);
    }
    insert_free_block(caches, block);
}

void caches_clear(struct framework_caches *caches)
{
    while (caches->free_count)
        release_segment(caches, caches->free_blocks[--caches->free_count]);
    free((void *)caches->free_blocks);
    caches->free_blocks = NULL;
    caches->free_capacity = 0;
}
