#include "analysis/block_table.h"

#include "analysis/arithmetic.h"
#include "util/memory.h"

#include <stdlib.h>

struct block_entry *block_table_find(const struct block_table *table, uint64_t address)
{
    return address_map_find(&table->live, address);
}

struct block_entry *block_table_add(struct block_table *table, const struct block *block)
{
    struct block_entry *entry = resize_array(NULL, 1, sizeof *entry);
    entry->block = *block;
    entry->serial = ++table->serial;
    address_map_add(&table->live, block->address, entry);
    return entry;
}

static void retire_entry(struct block_table *table, struct block_entry *entry)
{
    if (entry->serial > table->snapshot_serial) {
        free(entry);
        return;
    }
    entry->next_removed = table->removed;
    table->removed = entry;
}

void block_table_remove(struct block_table *table, struct block_entry *entry)
{
    address_map_remove(&table->live, entry->block.address);
    retire_entry(table, entry);
}

void block_table_remove_all(struct block_table *table)
{
    for (size_t i = 0; i < table->live.slot_count; i++)
        if (table->live.slots[i].value)
            retire_entry(table, table->live.slots[i].value);
    address_map_clear(&table->live);
}

void block_table_take_snapshot(struct block_table *table)
{
    table->snapshot_serial = table->serial;
    while (table->removed) {
        struct block_entry *entry = table->removed;
        table->removed = entry->next_removed;
        free(entry);
    }
}

static int compare_by_address(const void *a, const void *b)
{
    return compare_numbers((*(const struct block *const *)a)->address, (*(const struct block *const *)b)->address);
}

const struct block **block_table_list(const struct block_table *table, enum table_view time, size_t *count)
{
    const struct block **blocks = allocate_zeroed(1, sizeof *blocks);
    *count = 0;
    for (size_t i = 0; i < table->live.slot_count; i++) {
        const struct block_entry *entry = table->live.slots[i].value;
        if (entry && (time == VIEW_CURRENT || entry->serial <= table->snapshot_serial))
            APPEND(blocks, *count, &entry->block);
    }
    for (const struct block_entry *entry = table->removed; entry && time == VIEW_SNAPSHOT; entry = entry->next_removed)
        APPEND(blocks, *count, &entry->block);
    qsort((void *)blocks, *count, sizeof *blocks, compare_by_address);
    return blocks;
}

void block_table_clear(struct block_table *table)
{
    block_table_remove_all(table);
    block_table_take_snapshot(table);
}
