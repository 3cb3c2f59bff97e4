#include "pool/index.h"

#include "pool/state.h"

#include <search.h>

static struct vram_lock lock;
static void *regions; /* a balanced tree */

/* Ranges that overlap are equal, so a range of one byte finds its region. */
static int compare_regions(const void *left, const void *right)
{
    const struct vram_region *a = left, *b = right;
    return a->base < b->base ? -(b->base - a->base >= a->bytes) : a->base - b->base >= b->bytes;
}

/* Any region that overlaps a new one has been destroyed by a device reset, which its pool has yet to notice. */
static void remove_overlapping_regions(const struct vram_region *region)
{
    for (struct vram_region **entry = NULL; (entry = tfind(region, &regions, compare_regions));) {
        struct vram_gpu *gpu = vram_get_pool_region(*entry)->pool->gpu;
        tdelete(*entry, &regions, compare_regions);
        gpu->ops->detect_reset(gpu);
    }
}

bool vram_index_add(struct vram_region *region)
{
    vram_lock(&lock);
    remove_overlapping_regions(region);
    struct vram_region **entry = tsearch(region, &regions, compare_regions);
    vram_unlock(&lock);
    return entry;
}

void vram_index_remove(struct vram_region *region)
{
    vram_lock(&lock);
    struct vram_region **entry = tfind(region, &regions, compare_regions);
    if (entry && *entry == region)
        tdelete(region, &regions, compare_regions);
    vram_unlock(&lock);
}

struct vram_pool *vram_index_find(const void *address, struct vram_region **region)
{
    vram_lock(&lock);
    struct vram_region **entry =
        tfind(&(struct vram_region){.base = (uintptr_t)address, .bytes = 1}, &regions, compare_regions);
    *region = entry ? *entry : NULL;
    struct vram_pool *pool = entry ? vram_get_pool_region(*entry)->pool : NULL;
    vram_unlock(&lock);
    return pool;
}

void vram_index_before_fork(void)
{
    vram_lock(&lock);
}

void vram_index_after_fork(bool in_child)
{
    vram_unlock_after_fork(&lock, in_child);
}
