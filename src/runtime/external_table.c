#include "runtime/external_table.h"

#include "device/shared.h"
#include "memory/limit.h"
#include "runtime/shared_pages.h"
#include "trace/stack.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

_Atomic uint64_t vram_external_sequence;

static struct vram_external *table;
static void *segment_tree;                         /* the segments of caches that have an address, for tsearch */
static struct vram_external *recent_segments[512]; /* a cache over the tree, indexed by page */
static size_t mapped_segment_count;
static struct vram_layout *attached_layout;
static const struct vram_settings *attached_settings;

struct vram_pool *vram_get_external_pool(int device)
{
    if (!attached_layout)
        return NULL;
    if (device >= 0)
        return vram_layout_first_pool(attached_layout, device);

    const struct vram_gpus *gpus = &attached_layout->gpus;
    int ordinal = VRAM_FIRST_MANAGED_ID - device;
    int gpu_id = ordinal >= 0 && ordinal < gpus->count ? gpus->all[ordinal].id : -1;
    if (device == VRAM_PINNED_ID && gpus->visible_count)
        gpu_id = 0;
    if (gpu_id < 0)
        return NULL;
    int id = device == VRAM_PINNED_ID ? device : VRAM_FIRST_MANAGED_ID - gpu_id;
    if (!vram_find_shared_pool(attached_layout, id))
        vram_add_shared_pool(attached_layout, attached_settings, id, gpu_id);
    return vram_find_shared_pool(attached_layout, id);
}

static void add_to_pool(struct vram_external *external, struct vram_event *event)
{
    if ((external->pool = vram_get_external_pool(external->device)))
        vram_pool_add_external(external->pool, &external->entry, event);
}

static void remove_from_pool(struct vram_external *external, struct vram_event *event)
{
    if (external->pool)
        vram_pool_remove_external(external->pool, &external->entry, event);
    external->pool = NULL;
}

void vram_external_table_attach(struct vram_layout *layout, const struct vram_settings *settings)
{
    attached_layout = layout;
    attached_settings = settings;
    for (struct vram_external *external = table; external; external = external->hh.next)
        add_to_pool(external, NULL);
}

void vram_external_table_detach(void)
{
    for (struct vram_external *external = table; external; external = external->hh.next)
        remove_from_pool(external, NULL);
    attached_layout = NULL;
}

static unsigned hash_key(struct vram_external_key key)
{
    return vram_hash_pointers(&(const void *){(void *)(uintptr_t)key.value}, 1);
}

struct vram_external *vram_external_table_find(struct vram_external_key key)
{
    struct vram_external *external;
    HASH_FIND_BYHASHVALUE(hh, table, &key, sizeof key, hash_key(key), external);
    return external;
}

static bool insert(struct vram_external *external)
{
    HASH_ADD_BYHASHVALUE(hh, table, key, sizeof external->key, hash_key(external->key), external);
    if (external->hh.tbl)
        VRAM_HASH_LIMIT_LOAD(table);
    return external->hh.tbl;
}

/* ---- Segments of caches */

/* Ranges that overlap are equal. */
static int compare_ranges(const void *first, const void *second)
{
    const struct vram_external *a = first, *b = second;
    return (a->key.value >= b->key.value + b->entry.allocation.bytes) -
           (b->key.value >= a->key.value + a->entry.allocation.bytes);
}

bool vram_external_table_assign_segment(struct vram_external *block)
{
    struct vram_external **recent =
        &recent_segments[block->key.value / VRAM_DRIVER_PAGE_BYTES % VRAM_COUNT(recent_segments)];
    if (!*recent || compare_ranges(block, *recent) != 0) {
        struct vram_external **found = tfind(block, &segment_tree, compare_ranges);
        if (!found)
            return mapped_segment_count && block->device != VRAM_NO_DEVICE;
        *recent = *found;
    }
    block->segment = *recent;
    block->device = block->segment->device;
    block->context = block->segment->context;
    return true;
}

static void destroy(struct vram_external *external, const struct vram_external_free *call);

/* An overlapping segment has been freed by a call that has not returned yet. */
static void add_segment(struct vram_external *segment)
{
    if (segment->key.kind != VRAM_KEY_ADDRESS) {
        mapped_segment_count++;
        return;
    }
    for (struct vram_external **found; (found = tsearch(segment, &segment_tree, compare_ranges)) && *found != segment;)
        destroy(*found, &(struct vram_external_free){0});
}

/* Its blocks go with it: at a reset, or if the framework did not report their frees. */
static void remove_segment(struct vram_external *segment, const struct vram_external_free *call)
{
    for (struct vram_external *block = segment->hh.next, *next; block && segment->block_count; block = next) {
        next = block->hh.next;
        if (block->segment == segment)
            destroy(block, call);
    }
    memset(recent_segments, 0, sizeof recent_segments);
    if (segment->key.kind == VRAM_KEY_ADDRESS)
        tdelete(segment, &segment_tree, compare_ranges);
    else
        mapped_segment_count--;
}

/* ---- Adding and removing */

static void destroy(struct vram_external *external, const struct vram_external_free *call)
{
    if (external->entry.cache_kind)
        remove_segment(external, call);
    if (external->segment)
        external->segment->block_count--;
    HASH_DEL(table, external); // NOLINT(clang-analyzer-unix.Malloc): it loses track of uthash
    remove_from_pool(external, &(struct vram_event){.kind = VRAM_EVENT_FREE,
                                                    .stream = call->stream,
                                                    .site = call->site,
                                                    .released_by_reset = call->by_reset});
    vram_limit_uncharge(vram_limit_find(external->device), external->charged_bytes);
    if (external->has_shared_page)
        vram_release_shared_page(external->device, external->key.value);
    if (external->driver_pool)
        vram_driver_pool_record_free(external->driver_pool, external->entry.reserved_bytes, call->stream);
    vram_tag_release(external->entry.allocation.tag);
    free(external);
}

/* The previous allocation with this key was freed by a call that has not returned yet, or that was not hooked. A
 * released handle is different: the driver may reuse it while mappings keep its memory allocated. */
static void remove_stale_key(struct vram_external_key key)
{
    struct vram_external *stale = vram_external_table_find(key);
    if (stale && key.kind == VRAM_KEY_HANDLE) {
        HASH_DEL(table, stale);
        stale->key = (struct vram_external_key){VRAM_KEY_RELEASED_HANDLE, stale->sequence};
        insert(stale);
    } else if (stale) {
        destroy(stale, &(struct vram_external_free){0});
    }
}

bool vram_external_table_add(struct vram_external *external, uintptr_t stream)
{
    remove_stale_key(external->key);
    external->sequence = ++vram_external_sequence;
    external->reference_count = 1;
    if (!insert(external))
        return false;
    if (external->entry.cache_kind)
        add_segment(external);
    if (external->segment)
        external->segment->block_count++;
    add_to_pool(external, &(struct vram_event){
                              .kind = VRAM_EVENT_ALLOCATE, .stream = stream, .bytes = external->entry.reserved_bytes});
    return true;
}

void vram_external_table_release(struct vram_external *external, const struct vram_external_free *call)
{
    if (--external->reference_count == 0)
        destroy(external, call);
}

void vram_external_table_remove_context(const void *context, const struct vram_external_free *call)
{
    /* Newest first, so that a segment has no blocks left for destroy to remove. */
    struct vram_external *external = table ? ELMT_FROM_HH(table->hh.tbl, table->hh.tbl->tail) : NULL;
    for (struct vram_external *previous; external; external = previous) {
        previous = external->hh.prev;
        if (external->context == context && external->sequence <= call->sequence)
            destroy(external, call); // NOLINT(clang-analyzer-unix.Malloc): it loses track of uthash
    }
}
