/* Decides which address range serves a request. No lock, no CUDA, no I/O. Between calls:
 *   1. A region's blocks tile it exactly, and each starts at a multiple of 512 bytes from its base.
 *   2. A free block is on the list of the stream that it is pending on, or on the clean list.
 *   3. Free neighbours are merged only on one list, and then always unless its open_epoch has separated them. So
 *      pending work never spreads.
 *   4. On its list, a block is in the one bin for its size class and size. A bin's bit says whether it is empty.
 * The fast path is inline here; heap.c has the rest, and search.c the longer searches. */
#pragma once

#include "base/assertion.h"
#include "heap/bins.h"

/* The size cache holds freed blocks unmerged, so that a request of the same size needs no merge and no split. */
enum { VRAM_CACHE_BUCKET_BITS = 7, VRAM_CACHE_BUCKET_COUNT = 1 << VRAM_CACHE_BUCKET_BITS, VRAM_MAX_CACHED = 256 };

/* Zero-initialized, except for `stream`. */
struct vram_free_list {
    uint64_t stream;
    size_t bytes;
    struct vram_free_list *prev, *next; /* in the heap's pending_lists; `prev` is NULL if it is not linked */
    bool needs_synchronize;             /* no event marks the stream's frees, so no other stream can wait for them */
    uint64_t open_epoch; /* earlier frees have an event of their own, so later ones are not merged with them */
    struct vram_bins classes[VRAM_CLASS_COUNT];
};

struct vram_heap {
    struct vram_block *free_descriptors;
    size_t cached_bytes;
    size_t cached_count;
    uint64_t used_cache_buckets[VRAM_CACHE_BUCKET_COUNT / 64]; /* a bitmap */
    size_t descriptor_bytes;
    struct vram_slab *slabs;
    struct vram_region *regions;
    struct vram_free_list *pending_lists;              /* the caller links each that has a free or cached block */
    struct vram_block *cache[VRAM_CACHE_BUCKET_COUNT]; /* stacks of blocks, by a hash of their size and stream */
    struct vram_free_list clean;
};

/* What must happen before a request may use a free block, in order of cost. */
enum vram_wait {
    VRAM_WAIT_NONE,
    VRAM_WAIT_STREAM, /* the request's stream waits for another stream's event */
    VRAM_WAIT_HOST,   /* the host synchronizes the device */
};

struct vram_search_params {
    size_t bytes; /* a multiple of VRAM_GRANULE */
    uint64_t stream;
    struct vram_free_list *stream_list; /* the clean list if the stream has none */
    enum vram_size_class size_class;
    size_t max_region_bytes; /* applies to VRAM_CLASS_HUGE only */
    size_t offset_mask;      /* bits that must be zero in the offset from the region's base; vram_heap_search only */
};

/* `heap` is zero-initialized. Each descriptor is `descriptor_bytes` long and starts with a vram_block; the rest is
 * zero-initialized and belongs to the caller. */
void vram_heap_init(struct vram_heap *heap, size_t descriptor_bytes);
void vram_heap_destroy(struct vram_heap *heap); /* after its regions have been removed */

/* The caller has set the region's base, bytes and size_class. Its only block, `first`, starts detached. False if the
 * host is out of memory. */
bool vram_heap_add_region(struct vram_heap *heap, struct vram_region *region);
/* No block of the region may be free or cached. */
void vram_heap_remove_region(struct vram_heap *heap, struct vram_region *region);
bool vram_region_is_free(const struct vram_region *region); /* every block is in a bin */
struct vram_block *vram_region_find_block(struct vram_region *region, uintptr_t address);

/* Provides the descriptors for one split or allocation. False if the host is out of memory. */
bool vram_heap_reserve_descriptors(struct vram_heap *heap);

/* As vram_heap_allocate, for a range that starts at `address`, in `block` or in the free blocks after it. */
struct vram_block *vram_heap_allocate_at(struct vram_heap *heap, struct vram_block *block, uintptr_t address,
                                         size_t bytes);

/* Frees every cached block. Those from `completed_epoch` or earlier become clean. */
void vram_heap_flush_cache(struct vram_heap *heap, uint64_t completed_epoch);
/* Moves the list's blocks from `completed_epoch` or earlier to the clean list. */
void vram_heap_reclaim_completed(struct vram_heap *heap, struct vram_free_list *list, uint64_t completed_epoch);

enum { VRAM_MAX_SEARCH_STEPS = 1024 }; /* blocks that one search examines */

/* Returns a block that fits, or the first of several free neighbours that fit together, or NULL. It ignores cached
 * blocks, and those that need more than `max_wait`. */
struct vram_block *vram_heap_search(const struct vram_heap *heap, const struct vram_search_params *params,
                                    enum vram_wait max_wait);
/* The longest run of free neighbours. It examines only the largest VRAM_MAX_SEARCH_STEPS blocks. */
size_t vram_heap_find_largest_free_bytes(const struct vram_heap *heap);

/* NULL, or a message that names the first violated invariant. */
const char *vram_heap_check_invariants(const struct vram_heap *heap);

static inline enum vram_wait vram_get_required_wait(const struct vram_free_list *list,
                                                    const struct vram_search_params *params)
{
    if (list == params->stream_list || list->stream == VRAM_NO_STREAM)
        return VRAM_WAIT_NONE;
    if (params->stream == VRAM_ALL_STREAMS || list->stream == VRAM_ALL_STREAMS || list->needs_synchronize)
        return VRAM_WAIT_HOST;
    return VRAM_WAIT_STREAM;
}

static inline bool vram_is_usable(const struct vram_block *block, const struct vram_search_params *params,
                                  enum vram_wait max_wait)
{
    return block && block->state == VRAM_BLOCK_FREE && vram_get_required_wait(block->list, params) <= max_wait;
}

/* The first address from the block's start on that satisfies the offset_mask. */
static inline uintptr_t vram_get_aligned_address(const struct vram_block *block,
                                                 const struct vram_search_params *params)
{
    return block->address + ((block->region->base - block->address) & params->offset_mask);
}

VRAM_INLINE bool vram_is_region_allowed(const struct vram_block *block, const struct vram_search_params *params)
{
    return params->size_class != VRAM_CLASS_HUGE || block->region->bytes <= params->max_region_bytes;
}

/* The better fit of the stream's list and the clean list, in constant time. */
VRAM_INLINE struct vram_block *vram_heap_find(const struct vram_heap *heap, const struct vram_search_params *params)
{
    struct vram_block *block = vram_bins_find(&params->stream_list->classes[params->size_class], params->bytes);
    const struct vram_bins *clean_bins = &heap->clean.classes[params->size_class];
    if (params->stream_list != &heap->clean && clean_bins->nonempty_words &&
        (!block || block->bytes != params->bytes)) {
        struct vram_block *clean = vram_bins_find(clean_bins, params->bytes);
        if (clean && (!block || clean->bytes < block->bytes))
            block = clean;
    }
    if (VRAM_UNLIKELY(!block || !vram_is_region_allowed(block, params)))
        return NULL;
    /* Starts where the two would start if they were merged, so that no fragment is left before the allocation. */
    struct vram_block *before = block->before;
    if (VRAM_UNLIKELY(before && before->state == VRAM_BLOCK_FREE) &&
        (before->list == params->stream_list || before->list == &heap->clean))
        return before;
    return block;
}

VRAM_INLINE void vram_list_add(struct vram_free_list *list, struct vram_block *block)
{
    block->list = list;
    vram_bins_add(&list->classes[block->size_class], block);
}

VRAM_INLINE void vram_list_remove(struct vram_block *block)
{
    VRAM_ASSERT(block->state == VRAM_BLOCK_FREE);
    vram_bins_remove(&block->list->classes[block->size_class], block);
}

VRAM_INLINE void vram_heap_free_descriptor(struct vram_heap *heap, struct vram_block *descriptor)
{
    descriptor->state = VRAM_BLOCK_UNUSED;
    descriptor->next = heap->free_descriptors;
    heap->free_descriptors = descriptor;
}

/* Merges the block after `block` into it. Neither is in a bin. */
VRAM_INLINE void vram_heap_merge_next(struct vram_heap *heap, struct vram_block *block)
{
    struct vram_block *next = block->after;
    block->bytes += next->bytes;
    block->after = next->after;
    if (block->after)
        block->after->before = block;
    vram_heap_free_descriptor(heap, next);
}

VRAM_INLINE struct vram_block **vram_region_get_hint(struct vram_region *region, uintptr_t address)
{
    return &region->hints[(address >> VRAM_HINT_BITS) - (region->base >> VRAM_HINT_BITS)];
}

/* Splits a block that is in no bin after `bytes`, and returns the remainder, whose state the caller must set. Uses one
 * free descriptor. */
VRAM_INLINE struct vram_block *vram_heap_split(struct vram_heap *heap, struct vram_block *block, size_t bytes)
{
    VRAM_ASSERT(heap->free_descriptors && bytes && bytes < block->bytes && bytes % VRAM_GRANULE == 0);
    struct vram_block *remainder = heap->free_descriptors;
    heap->free_descriptors = remainder->next;
    remainder->address = block->address + bytes;
    remainder->bytes = block->bytes - bytes;
    remainder->size_class = block->size_class;
    remainder->region = block->region;
    remainder->epoch = block->epoch;
    remainder->before = block;
    remainder->after = block->after;
    if (remainder->after)
        remainder->after->before = remainder;
    block->after = remainder;
    block->bytes = bytes;
    if ((block->address ^ remainder->address) >> VRAM_HINT_BITS)
        *vram_region_get_hint(remainder->region, remainder->address) = remainder;
    return remainder;
}

/* As vram_heap_allocate, for a block that has left its bin but is still counted on its list. */
VRAM_INLINE void vram_heap_detach(struct vram_heap *heap, struct vram_block *block, size_t bytes)
{
    block->state = VRAM_BLOCK_DETACHED;
    size_t counted_bytes = 0;
    while (VRAM_UNLIKELY(block->bytes < bytes)) {
        block->list->bytes -= block->bytes - counted_bytes;
        counted_bytes = block->bytes;
        vram_list_remove(block->after);
        block->list = block->after->list;
        block->epoch = block->after->epoch;
        vram_heap_merge_next(heap, block);
    }
    block->list->bytes -= bytes - counted_bytes;
    if (block->bytes != bytes)
        vram_list_add(block->list, vram_heap_split(heap, block, bytes));
}

/* Detaches `bytes` from the start of a free block, and from the free blocks after it if it is too short. The remainder
 * stays on its list, and uses one free descriptor. */
VRAM_INLINE void vram_heap_allocate(struct vram_heap *heap, struct vram_block *block, size_t bytes)
{
    vram_list_remove(block);
    vram_heap_detach(heap, block, bytes);
}

VRAM_INLINE bool vram_is_free_on(const struct vram_block *block, const struct vram_free_list *list)
{
    return block && block->state == VRAM_BLOCK_FREE && block->list == list;
}

VRAM_INLINE bool vram_can_merge(const struct vram_block *neighbour, const struct vram_free_list *list, uint64_t epoch)
{
    return vram_is_free_on(neighbour, list) && (neighbour->epoch < list->open_epoch) == (epoch < list->open_epoch);
}

/* Puts a block that is in no bin on `list`, merged with its neighbours there. */
VRAM_INLINE void vram_heap_free(struct vram_heap *heap, struct vram_block *block, struct vram_free_list *list,
                                uint64_t epoch)
{
    list->bytes += block->bytes;
    if (vram_can_merge(block->before, list, epoch)) {
        block = block->before;
        epoch = vram_max(epoch, block->epoch);
        vram_list_remove(block);
        vram_heap_merge_next(heap, block);
    }
    if (vram_can_merge(block->after, list, epoch)) {
        epoch = vram_max(epoch, block->after->epoch);
        vram_list_remove(block->after);
        vram_heap_merge_next(heap, block);
    }
    block->epoch = epoch;
    vram_list_add(list, block);
}

VRAM_INLINE unsigned vram_get_cache_bucket(size_t bytes, uint64_t stream)
{
    return (unsigned)((bytes + stream) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - VRAM_CACHE_BUCKET_BITS));
}

/* Frees a block into the size cache, where only vram_heap_allocate_cached finds it until the cache is flushed. */
VRAM_INLINE void vram_heap_cache_block(struct vram_heap *heap, struct vram_block *block, struct vram_free_list *list,
                                       uint64_t epoch, uint64_t stream)
{
    unsigned bucket = vram_get_cache_bucket(block->bytes, stream);
    block->state = VRAM_BLOCK_CACHED;
    block->list = list;
    block->epoch = epoch;
    block->next = heap->cache[bucket];
    heap->cache[bucket] = block;
    heap->used_cache_buckets[bucket / 64] |= UINT64_C(1) << bucket % 64;
    heap->cached_bytes += block->bytes;
    heap->cached_count++;
}

/* The most recent block of the request's bucket, if it has exactly the requested size and needs no wait. */
VRAM_INLINE struct vram_block *
vram_heap_allocate_cached(struct vram_heap *heap, const struct vram_search_params *params, uint64_t completed_epoch)
{
    unsigned bucket = vram_get_cache_bucket(params->bytes, params->stream);
    struct vram_block *block = heap->cache[bucket];
    if (!block || block->bytes != params->bytes ||
        (block->list != params->stream_list && block->epoch > completed_epoch))
        return NULL;
    block->state = VRAM_BLOCK_DETACHED;
    heap->cache[bucket] = block->next;
    heap->cached_bytes -= block->bytes;
    heap->cached_count--;
    return block;
}
