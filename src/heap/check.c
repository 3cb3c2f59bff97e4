/* Walks the whole heap and checks the invariants that heap.h states. */
#include "heap/heap.h"

struct block_counts {
    size_t free_blocks;
    size_t cached_blocks;
    size_t list_bytes;
};

static const char *check_neighbours(const struct vram_block *block)
{
    if (block->after && block->after->before != block)
        return "A block's neighbour does not link back to it.";
    if (block->state == VRAM_BLOCK_FREE && vram_is_free_on(block->after, block->list) && !block->list->open_epoch)
        return "Two free neighbours on one list are not merged.";
    return NULL;
}

static const char *check_region(const struct vram_region *region, struct block_counts *counts)
{
    if (region->first->before)
        return "A region's first block has a block before it.";
    uintptr_t end = region->base;
    for (const struct vram_block *block = region->first; block; block = block->after) {
        if (block->address != end)
            return "A region's blocks overlap or leave a gap.";
        if (block->bytes == 0 || block->bytes % VRAM_GRANULE != 0)
            return "A block's size is not a positive multiple of 512.";
        if (block->size_class != region->size_class || block->region != region)
            return "A block is not in its region or that region's size class.";
        const char *violation = check_neighbours(block);
        if (violation)
            return violation;
        end += block->bytes;
        counts->free_blocks += block->state == VRAM_BLOCK_FREE;
        counts->cached_blocks += block->state == VRAM_BLOCK_CACHED;
    }
    return end == region->base + region->bytes ? NULL : "A region's blocks do not end where it does.";
}

static const char *check_size_class(const struct vram_free_list *list, enum vram_size_class size_class,
                                    struct block_counts *counts)
{
    const struct vram_bins *bins = &list->classes[size_class];
    for (unsigned bin = 0; bin < VRAM_BIN_COUNT; bin++) {
        uint64_t word = bins->words[bin / 64];
        if (!(word >> bin % 64 & 1) != !bins->heads[bin] || !(bins->nonempty_words >> bin / 64 & 1) != !word)
            return "A bin's bit does not say whether it is empty.";
        const struct vram_block *prev = NULL;
        for (const struct vram_block *block = bins->heads[bin]; block; prev = block, block = block->next) {
            if (block->state != VRAM_BLOCK_FREE || block->prev != prev || counts->free_blocks-- == 0)
                return "A bin's list is broken.";
            if (block->bin != bin || vram_get_bin(block->bytes) != bin || block->size_class != size_class ||
                block->list != list)
                return "A free block is in the wrong bin.";
            counts->list_bytes += block->bytes;
        }
    }
    return NULL;
}

static const char *check_list(const struct vram_free_list *list, struct block_counts *counts)
{
    const char *violation = NULL;
    counts->list_bytes = 0;
    for (enum vram_size_class size_class = 0; size_class < VRAM_CLASS_COUNT && !violation; size_class++)
        violation = check_size_class(list, size_class, counts);
    return violation || counts->list_bytes == list->bytes ? violation : "A list's bytes are miscounted.";
}

static const char *check_cache(const struct vram_heap *heap, struct block_counts *counts)
{
    size_t bytes = 0;
    size_t count = 0;
    for (unsigned bucket = 0; bucket < VRAM_CACHE_BUCKET_COUNT; bucket++) {
        for (const struct vram_block *block = heap->cache[bucket]; block; block = block->next, count++) {
            if (block->state != VRAM_BLOCK_CACHED || counts->cached_blocks-- == 0)
                return "A list of cached blocks is broken.";
            if (!(heap->used_cache_buckets[bucket / 64] >> bucket % 64 & 1))
                return "A cached block is in a bucket whose bit is clear.";
            bytes += block->bytes;
        }
    }
    return bytes == heap->cached_bytes && count == heap->cached_count ? NULL : "The cached blocks are miscounted.";
}

const char *vram_heap_check_invariants(const struct vram_heap *heap)
{
    struct block_counts counts = {0};
    const char *violation = NULL;
    for (const struct vram_region *region = heap->regions; region && !violation; region = region->next)
        violation = check_region(region, &counts);
    if (!violation)
        violation = check_list(&heap->clean, &counts);
    for (const struct vram_free_list *list = heap->pending_lists; list && !violation; list = list->next)
        violation = check_list(list, &counts);
    if (!violation)
        violation = check_cache(heap, &counts);
    if (!violation && (counts.free_blocks || counts.cached_blocks))
        violation = "A freed block is on no list.";
    return violation;
}
