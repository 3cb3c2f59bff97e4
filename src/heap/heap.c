/* Regions, the descriptor free list, and moving blocks between lists. */
#include "heap/heap.h"

#include <stdlib.h>
#include <utlist.h>

enum { DESCRIPTORS_PER_SLAB = 128, CACHE_LINE_BYTES = 64 };

struct vram_slab {
    struct vram_slab *next;
    char storage[];
};

_Static_assert(VRAM_BLOCK_MAX_BYTES / VRAM_GRANULE < (size_t)1 << ((VRAM_BIN_COUNT >> VRAM_BIN_STEP_BITS) - 1),
               "the largest block has a bin");

void vram_heap_init(struct vram_heap *heap, size_t descriptor_bytes)
{
    heap->descriptor_bytes = vram_round_up(descriptor_bytes, CACHE_LINE_BYTES);
}

void vram_heap_destroy(struct vram_heap *heap)
{
    VRAM_ASSERT(!heap->regions);
    while (heap->slabs) {
        struct vram_slab *slab = heap->slabs;
        heap->slabs = slab->next;
        free(slab);
    }
}

/* vram_heap_allocate_at splits at both ends, so it needs two. */
bool vram_heap_reserve_descriptors(struct vram_heap *heap)
{
    if (heap->free_descriptors && heap->free_descriptors->next)
        return true;
    struct vram_slab *slab = calloc(1, sizeof *slab + CACHE_LINE_BYTES + DESCRIPTORS_PER_SLAB * heap->descriptor_bytes);
    if (!slab)
        return false;
    LL_PREPEND(heap->slabs, slab);
    char *descriptors = slab->storage + (-(uintptr_t)slab->storage % CACHE_LINE_BYTES);
    for (size_t i = DESCRIPTORS_PER_SLAB; i-- > 0;)
        vram_heap_free_descriptor(heap, (struct vram_block *)(descriptors + i * heap->descriptor_bytes));
    return true;
}

bool vram_heap_add_region(struct vram_heap *heap, struct vram_region *region)
{
    if (!vram_heap_reserve_descriptors(heap) ||
        !(region->hints = calloc((region->bytes >> VRAM_HINT_BITS) + 2, sizeof(struct vram_block *))))
        return false;
    region->first = heap->free_descriptors;
    heap->free_descriptors = region->first->next;
    *region->first = (struct vram_block){.address = region->base,
                                         .bytes = region->bytes,
                                         .size_class = (uint16_t)region->size_class,
                                         .state = VRAM_BLOCK_DETACHED,
                                         .region = region};
    DL_PREPEND(heap->regions, region);
    return true;
}

void vram_heap_remove_region(struct vram_heap *heap, struct vram_region *region)
{
    for (struct vram_block *block = region->first; block; block = block->after) {
        VRAM_ASSERT(block->state >= VRAM_BLOCK_DETACHED);
        vram_heap_free_descriptor(heap, block);
    }
    DL_DELETE(heap->regions, region);
    free((void *)region->hints);
}

bool vram_region_is_free(const struct vram_region *region)
{
    const struct vram_block *block = region->first;
    while (block && block->state == VRAM_BLOCK_FREE)
        block = block->after;
    return !block;
}

static bool is_valid_hint(const struct vram_block *block, const struct vram_region *region, uintptr_t interval)
{
    return block && block->state != VRAM_BLOCK_UNUSED && block->region == region &&
           block->address >> VRAM_HINT_BITS <= interval &&
           (block->address + block->bytes - 1) >> VRAM_HINT_BITS >= interval;
}

/* Updates the hints that it passes, so no long walk is repeated. */
struct vram_block *vram_region_find_block(struct vram_region *region, uintptr_t address)
{
    struct vram_block **address_hint = vram_region_get_hint(region, address);
    struct vram_block **hint = address_hint;
    for (uintptr_t interval = address >> VRAM_HINT_BITS;
         hint > region->hints && !is_valid_hint(*hint, region, interval); interval--)
        hint--;

    struct vram_block *block = hint > region->hints ? *hint : region->first;
    while (block->address > address)
        block = block->before;
    while (address - block->address >= block->bytes) {
        block = block->after;
        *vram_region_get_hint(region, block->address) = block;
    }
    return *address_hint = block;
}

struct vram_block *vram_heap_allocate_at(struct vram_heap *heap, struct vram_block *block, uintptr_t address,
                                         size_t bytes)
{
    while (address - block->address >= block->bytes)
        block = block->after;
    vram_list_remove(block);
    if (address != block->address) {
        struct vram_block *remainder = vram_heap_split(heap, block, address - block->address);
        remainder->list = block->list;
        vram_list_add(block->list, block);
        block = remainder;
    }
    vram_heap_detach(heap, block, bytes);
    return block;
}

void vram_heap_flush_cache(struct vram_heap *heap, uint64_t completed_epoch)
{
    for (unsigned word = 0; word < VRAM_COUNT(heap->used_cache_buckets); word++) {
        for (uint64_t *buckets = &heap->used_cache_buckets[word]; *buckets; *buckets &= *buckets - 1) {
            struct vram_block **top = &heap->cache[word * 64 + (unsigned)__builtin_ctzll(*buckets)];
            while (*top) {
                struct vram_block *block = *top;
                *top = block->next;
                vram_heap_free(heap, block, block->epoch <= completed_epoch ? &heap->clean : block->list, block->epoch);
            }
        }
    }
    heap->cached_bytes = heap->cached_count = 0;
}

void vram_heap_reclaim_completed(struct vram_heap *heap, struct vram_free_list *list, uint64_t completed_epoch)
{
    for (struct vram_bins *bins = list->classes; list->bytes && bins < list->classes + VRAM_CLASS_COUNT; bins++) {
        for (unsigned bin = VRAM_NO_BIN; (bin = vram_bins_find_above(bins, bin)) != VRAM_NO_BIN;) {
            for (struct vram_block *block = bins->heads[bin], *next = NULL; block; block = next) {
                next = block->next;
                if (block->epoch > completed_epoch)
                    continue;
                vram_list_remove(block);
                list->bytes -= block->bytes;
                vram_heap_free(heap, block, &heap->clean, 0);
            }
        }
    }
}
