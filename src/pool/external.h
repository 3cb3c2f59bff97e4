/* External allocations on a pool's device: memory that another library got from the driver. The pool lists them so that
 * its log lines, dumps and failure explanations cover the whole device. runtime/external_table.c owns the entries. */
#pragma once

#include "trace/event.h"

struct vram_pool;

struct vram_external_entry {
    struct vram_allocation allocation;
    size_t reserved_bytes;           /* what it takes of the device, after rounding */
    enum vram_block_kind cache_kind; /* not 0 for a segment of a framework's cache, which the log shows as a region */
    struct vram_external_entry *prev, *next;
};

/* A member of the pool, under its lock. */
struct vram_external_list {
    struct vram_external_entry *entries;
    size_t live_bytes;
};

/* Makes `event`, which is an allocation, a free or an existing block, describe `entry`. */
void vram_describe_external_entry(const struct vram_external_entry *entry, struct vram_event *event);

/* These take the pool's lock. Unless `event` is NULL, they fill in its allocation and counters and log it. */
void vram_pool_add_external(struct vram_pool *pool, struct vram_external_entry *entry, struct vram_event *event);
void vram_pool_remove_external(struct vram_pool *pool, struct vram_external_entry *entry, struct vram_event *event);
