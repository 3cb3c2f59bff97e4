#include "trace/live.h"

#include "base/error.h"
#include "base/hash.h"
#include "trace/line.h"
#include "trace/stack.h"

#include <stdlib.h>
#include <utlist.h>

/* Of a Live line, without its tag, site and stack. */
enum { MIN_LINE_BYTES = 128, MAX_LINE_BYTES = 336 };

/* What the blocks of a sum have in common, from the most detailed list to the shortest. */
enum grouping { NO_SUMS, BY_STACK_AND_TAG, BY_SITE_AND_TAG, BY_SITE, BY_TAG, BY_DEVICE };

/* A block, or a region, which has only a pointer, a size and a kind. */
struct entry {
    struct entry_key {
        const void *pointer;
        int device_id;
        int kind; /* a framework's block, or registered memory, may start where another block does */
    } key;
    struct vram_allocation block;
    struct vram_device_usage *device;
    struct vram_owner_usage *owner;
    struct sum *sum;           /* NULL if it is listed alone */
    struct entry *prev, *next; /* in its sum's members, or in `unsummed` */
    UT_hash_handle hh;
};

/* Listed as one block, at the address of its first member. */
struct sum {
    struct sum_key {
        const struct vram_device_usage *device;
        struct vram_site *site;
        const struct vram_tag *tag;
    } key;
    struct entry *members;
    size_t count;
    size_t bytes;
    UT_hash_handle hh;
};

struct vram_live_table {
    struct vram_peaks *peaks;
    struct entry *blocks;
    struct entry *regions;
    struct entry *unsummed;
    struct entry *free_entries; /* a stack, linked by `next` */
    struct sum *sums;
    enum grouping grouping;
    bool lists_regions;
};

/* ---- Sums ---- */

static struct sum_key get_sum_key(const struct entry *entry, enum grouping grouping)
{
    struct sum_key key = {.device = entry->device};
    if (entry->block.site && grouping <= BY_SITE)
        key.site = grouping == BY_STACK_AND_TAG ? entry->block.site : entry->block.site->without_stack;
    if (grouping != BY_SITE && grouping != BY_DEVICE)
        key.tag = entry->block.tag;
    return key;
}

/* If the host is out of memory, the block stays alone. */
static void add_to_sum(struct vram_live_table *table, struct entry *entry)
{
    struct sum_key key = get_sum_key(entry, table->grouping);
    struct sum *sum;
    HASH_FIND(hh, table->sums, &key, sizeof key, sum);
    if (!sum) {
        if (!(sum = calloc(1, sizeof *sum)))
            return;
        sum->key = key;
        HASH_ADD(hh, table->sums, key, sizeof key, sum);
        if (!sum->hh.tbl) {
            free(sum);
            return;
        }
    }
    DL_DELETE(table->unsummed, entry);
    DL_APPEND(sum->members, entry);
    sum->count++;
    sum->bytes += entry->block.bytes;
    entry->sum = sum;
}

static void remove_from_sum(struct vram_live_table *table, struct entry *entry)
{
    struct sum *sum = entry->sum;
    DL_DELETE(sum->members, entry);
    DL_APPEND(table->unsummed, entry);
    entry->sum = NULL;
    sum->bytes -= entry->block.bytes;
    if (--sum->count == 0) {
        HASH_DEL(table->sums, sum);
        free(sum);
    }
}

static void regroup(struct vram_live_table *table, enum grouping grouping)
{
    for (struct entry *entry = table->sums ? table->blocks : NULL; entry; entry = entry->hh.next) {
        if (entry->sum)
            remove_from_sum(table, entry);
    }
    table->grouping = grouping;
}

/* ---- Recording events ---- */

static struct entry_key get_entry_key(const struct vram_event *event)
{
    const struct vram_allocation *block = event->allocation;
    return (struct entry_key){block ? block->pointer : event->base, event->counters.device_id,
                              block ? block->kind : event->region_kind};
}

static struct entry *find_entry(struct entry *entries, const struct vram_event *event)
{
    struct entry_key key = get_entry_key(event);
    unsigned hash = vram_hash_pointers(&key.pointer, 1);
    struct entry *entry;
    HASH_FIND_BYHASHVALUE(hh, entries, &key, sizeof key, hash, entry);
    return entry;
}

static struct entry *allocate_entry(struct vram_live_table *table)
{
    struct entry *entry = table->free_entries;
    if (!entry)
        return malloc(sizeof *entry);
    table->free_entries = entry->next;
    return entry;
}

static struct entry *add_entry(struct vram_live_table *table, struct entry **entries, struct vram_device_usage *device,
                               const struct vram_event *event)
{
    struct entry *entry = device ? allocate_entry(table) : NULL;
    if (entry) {
        entry->key = get_entry_key(event);
        entry->device = device;
        unsigned hash = vram_hash_pointers(&entry->key.pointer, 1);
        HASH_ADD_BYHASHVALUE(hh, *entries, key, sizeof entry->key, hash, entry);
        if (entry->hh.tbl) {
            VRAM_HASH_LIMIT_LOAD(*entries);
            return entry;
        }
        free(entry);
    }
    static bool has_warned;
    if (!has_warned)
        vram_warn("The host is out of memory, so the log will miss some live blocks when it rotates.");
    has_warned = true;
    return NULL;
}

static void remove_block(struct vram_live_table *table, struct entry *entry)
{
    if (entry->sum)
        remove_from_sum(table, entry);
    DL_DELETE(table->unsummed, entry);
    HASH_DEL(table->blocks, entry);
    vram_tag_release(entry->block.tag);
    LL_PREPEND(table->free_entries, entry);
}

static void remove_region(struct vram_live_table *table, struct entry *entry)
{
    HASH_DEL(table->regions, entry);
    free(entry);
}

void vram_live_record(struct vram_live_table *table, const struct vram_event *event, uint64_t time_us)
{
    enum vram_event_kind kind = event->kind;
    struct vram_device_usage *device = vram_peaks_record(table->peaks, event, time_us);
    struct entry *entry;
    if (kind == VRAM_EVENT_ALLOCATE || kind == VRAM_EVENT_EXISTING_BLOCK) {
        if (!(entry = add_entry(table, &table->blocks, device, event)))
            return;
        entry->block = *event->allocation;
        entry->owner = vram_peaks_add_block(device, &entry->block, time_us);
        entry->sum = NULL;
        DL_APPEND(table->unsummed, entry);
        vram_tag_retain(entry->block.tag);
    } else if (kind == VRAM_EVENT_FREE && (entry = find_entry(table->blocks, event))) {
        vram_peaks_remove_block(entry->device, entry->owner, entry->block.bytes);
        remove_block(table, entry);
    } else if (kind == VRAM_EVENT_TAG && (entry = find_entry(table->blocks, event)) && !entry->sum) {
        vram_tag_retain(event->allocation->tag);
        vram_tag_release(entry->block.tag);
        entry->block.tag = event->allocation->tag;
    } else if (kind == VRAM_EVENT_RESERVE || kind == VRAM_EVENT_EXISTING_REGION) {
        if ((entry = add_entry(table, &table->regions, device, event)))
            entry->block = (struct vram_allocation){.bytes = event->bytes};
    } else if (kind == VRAM_EVENT_RELEASE && (entry = find_entry(table->regions, event))) {
        remove_region(table, entry);
    }
}

struct vram_live_table *vram_live_create(struct vram_peaks *peaks)
{
    struct vram_live_table *table = calloc(1, sizeof *table);
    if (table)
        table->peaks = peaks;
    return table;
}

void vram_live_clear(struct vram_live_table *table)
{
    // NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see HASH_DEL unlink an entry
    while (table->blocks)
        remove_block(table, table->blocks);
    while (table->regions)
        remove_region(table, table->regions);
    // NOLINTEND(clang-analyzer-unix.Malloc)
    while (table->free_entries)
        free(allocate_entry(table));
    table->grouping = NO_SUMS;
}

void vram_live_destroy(struct vram_live_table *table)
{
    if (table)
        vram_live_clear(table);
    free(table);
}

/* ---- Listing ---- */

static char *format_block(char *cursor, const struct entry *entry)
{
    return vram_format_live(cursor, vram_peaks_get_counters(entry->device), &entry->block, 1);
}

static char *format_sum(char *cursor, const struct sum *sum)
{
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a sum is freed with its last member
    struct vram_allocation total = sum->members->block;
    if (sum->count > 1)
        total = (struct vram_allocation){.pointer = total.pointer, .bytes = sum->bytes, .rows = 1, .cols = sum->bytes};
    total.site = sum->key.site;
    total.tag = sum->key.tag;
    return vram_format_live(cursor, vram_peaks_get_counters(sum->key.device), &total, sum->count);
}

/* Stops once the batch has more than `max_bytes`. */
static void list_entries(const struct vram_live_table *table, struct vram_batch *batch, size_t max_bytes)
{
    const struct entry *entry = table->lists_regions ? table->regions : NULL;
    for (; entry && batch->total_bytes <= max_bytes; entry = entry->hh.next)
        vram_batch_commit(batch, vram_format_region(vram_batch_get_cursor(batch), entry->key.device_id,
                                                    entry->key.pointer, entry->block.bytes, entry->key.kind));
    for (const struct sum *sum = table->sums; sum && batch->total_bytes <= max_bytes; sum = sum->hh.next)
        vram_batch_commit(batch, format_sum(vram_batch_get_cursor(batch), sum));
    for (entry = table->unsummed; entry && batch->total_bytes <= max_bytes; entry = entry->next)
        vram_batch_commit(batch, format_block(vram_batch_get_cursor(batch), entry));
}

void vram_live_list(const struct vram_live_table *table, struct vram_batch *batch)
{
    list_entries(table, batch, SIZE_MAX);
}

static bool try_list(struct vram_live_table *table, size_t capacity_bytes, bool with_regions)
{
    table->lists_regions = with_regions;
    struct vram_batch counter = vram_batch_begin(-1);
    if (counter.buffer)
        list_entries(table, &counter, capacity_bytes);
    return vram_batch_end(&counter) == 0 && counter.total_bytes <= capacity_bytes;
}

/* Regrouping visits every block. So the search restarts from the most detailed list only when there are few enough
 * blocks for that list to fit; with more, the grouping only gets coarser, and only new blocks are added to sums. */
bool vram_live_plan_list(struct vram_live_table *table, size_t capacity_bytes, bool with_regions)
{
    bool had_sums = table->grouping != NO_SUMS;
    if (HASH_COUNT(table->blocks) <= capacity_bytes / MIN_LINE_BYTES)
        regroup(table, NO_SUMS);
    for (;; regroup(table, table->grouping + 1)) {
        struct entry *entry, *next;
        DL_FOREACH_SAFE (table->grouping == NO_SUMS ? NULL : table->unsummed, entry, next)
            add_to_sum(table, entry);
        /* Owners matter more than regions. */
        if ((with_regions && try_list(table, capacity_bytes, true)) || try_list(table, capacity_bytes, false) ||
            table->grouping == BY_DEVICE)
            return had_sums || table->grouping != NO_SUMS;
    }
}

size_t vram_live_get_separation_bytes(const struct vram_live_table *table, const struct vram_event *free_event)
{
    const struct entry *entry = table->sums ? find_entry(table->blocks, free_event) : NULL;
    if (!entry || !entry->sum || entry->sum->count == 1)
        return 0;
    const struct vram_allocation *block = &entry->block;
    return 2 * (MAX_LINE_BYTES + (block->tag ? block->tag->escaped_length : 0) +
                (block->site ? block->site->fields_length : 0));
}

char *vram_live_separate(struct vram_live_table *table, char *cursor, const struct vram_event *free_event)
{
    struct entry *entry = find_entry(table->blocks, free_event);
    const struct sum *sum = entry->sum;
    bool has_sum_address = entry == sum->members;
    remove_from_sum(table, entry);
    /* The line that shrinks comes first, so that a reader never counts the block twice. */
    // NOLINTBEGIN(clang-analyzer-unix.Malloc): the sum has other members, so it is not freed
    return has_sum_address ? format_sum(format_block(cursor, entry), sum)
                           : format_block(format_sum(cursor, sum), entry);
    // NOLINTEND(clang-analyzer-unix.Malloc)
}
