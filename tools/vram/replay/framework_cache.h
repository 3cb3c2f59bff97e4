/* A model of the caching allocators of PyTorch, CuPy and Numba, with their default settings: which segments they
 * request from the driver for a sequence of blocks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum cache_model {
    CACHE_NONE,
    CACHE_PYTORCH,
    CACHE_CUPY,
    CACHE_EXACT, /* holds nothing that it would not release under pressure: Numba, or expandable segments */
};

/* The model for a block's `memory_kind`, which may be NULL. */
enum cache_model find_cache_model(const char *memory_kind);

/* Start from the first three members. */
struct framework_caches {
    /* Sets `*segment`, to NULL on failure. The cache will retry unless `is_final`. */
    void (*reserve_segment)(void *context, void **segment, uint64_t bytes, bool is_final);
    void (*release_segment)(void *context, void **segment);
    void *context;

    struct cache_block **free_blocks; /* sorted by free list, size and address */
    size_t free_count;
    size_t free_capacity;
    uint64_t next_address;
};

/* NULL if the driver has no free memory, even after the cache has released its unused segments. */
struct cache_block *cache_allocate_block(struct framework_caches *caches, enum cache_model model, uint32_t stream,
                                         uint64_t bytes);
void cache_free_block(struct framework_caches *caches, struct cache_block *block);
void cache_release_unused_segments(struct framework_caches *caches, enum cache_model model);
/* Every block must have been freed. */
void caches_clear(struct framework_caches *caches);
