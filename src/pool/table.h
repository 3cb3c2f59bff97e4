/* Maps the program's pointers to live blocks: a hash table, chained through the block descriptors. */
#pragma once

#include "heap/block.h"
#include "trace/event.h"

enum {
    VRAM_BLOCK_LIVE = VRAM_BLOCK_FIRST_CALLER_STATE, /* the program owns it */
    VRAM_BLOCK_RETAINED,                             /* freed, but a graph may still use it */
    VRAM_BLOCK_UNMAPPED,                             /* addresses of a paged region with no memory committed */
};

/* A descriptor of the pool's heap. */
struct vram_live_block {
    struct vram_block block;
    union {
        struct vram_live_block *next_in_bucket;
        struct vram_capture_stream *capture_stream; /* while it is retained */
    };
    struct vram_allocation allocation; /* its pointer is the key */
    uint64_t stream;                   /* the request's */
    struct vram_graph *graph;          /* in whose capture it was allocated */
};

struct vram_table {
    struct vram_live_block **buckets;
    unsigned shift; /* 64, less the bits of a bucket's number */
};

/* Creates or enlarges the table for `block_count` blocks. Adding never allocates, so this must be called from time to
 * time, or lookups get slower. False if the host is out of memory. */
bool vram_table_reserve(struct vram_table *table, size_t block_count);
void vram_table_destroy(struct vram_table *table);

VRAM_INLINE struct vram_live_block **vram_table_get_bucket(const struct vram_table *table, const void *pointer)
{
    return &table->buckets[(uintptr_t)pointer * UINT64_C(0x9E3779B97F4A7C15) >> table->shift];
}

/* The link that leads to the pointer's block, or else to NULL. */
VRAM_INLINE struct vram_live_block **vram_table_find(const struct vram_table *table, const void *pointer)
{
    struct vram_live_block **link = vram_table_get_bucket(table, pointer);
    while (*link && VRAM_UNLIKELY((*link)->allocation.pointer != pointer))
        link = &(*link)->next_in_bucket;
    return link;
}

VRAM_INLINE void vram_table_add(struct vram_table *table, struct vram_live_block *live, const void *pointer)
{
    struct vram_live_block **bucket = vram_table_get_bucket(table, pointer);
    live->next_in_bucket = *bucket;
    *bucket = live;
}

VRAM_INLINE void vram_table_remove(struct vram_live_block **link)
{
    *link = (*link)->next_in_bucket;
}
