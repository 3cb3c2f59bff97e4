/* Looking at a pool without changing what it holds. */
#pragma once

#include "pool/pool.h"

/* These need the pool's lock. */
struct vram_counters vram_pool_get_counters(const struct vram_pool *pool);

/* Gives an EXISTING event for each region, and then for each block. */
void vram_pool_visit(const struct vram_pool *pool, void (*visit)(void *context, const struct vram_event *event),
                     void *context);
/* Logs an event that has at most a base and a size. */
void vram_pool_log(const struct vram_pool *pool, enum vram_event_kind kind, const void *base, size_t bytes);

struct vram_pool_usage {
    size_t live_block_count;
    size_t used_bytes;     /* of live blocks after rounding, and of those that graphs retain */
    size_t graph_bytes;    /* retained by graphs */
    size_t live_bytes;     /* as requested */
    size_t external_bytes; /* of the external allocations that the pool lists */
};
struct vram_pool_usage vram_pool_get_usage(const struct vram_pool *pool);

/* These take it. */
void vram_pool_get_stats(struct vram_pool *pool, vram_stats *out);
size_t vram_pool_get_releasable_bytes(struct vram_pool *pool); /* of the regions that vram_pool_trim would release */
void vram_pool_reset_peaks(struct vram_pool *pool);
const char *vram_pool_check_invariants(struct vram_pool *pool); /* NULL, or what is wrong; for tests, between calls */

enum vram_pointer_class { VRAM_NOT_OWNED, VRAM_IN_FREE_SPACE, VRAM_IN_BLOCK };

struct vram_location {
    struct vram_pool *pool; /* set unless the pointer is elsewhere; the rest only if it is in a block */
    struct vram_allocation block;
    void *region_base;
    bool is_async;
};

/* Any address, in any pool. No lock may be held. */
enum vram_pointer_class vram_locate_pointer(const void *pointer, struct vram_location *out);
/* Quicker, for a block's own pointer in a known pool. */
bool vram_pool_lookup(struct vram_pool *pool, const void *pointer, struct vram_location *out);
