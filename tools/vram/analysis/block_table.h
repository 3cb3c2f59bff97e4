/* A device's live blocks, or its regions, by address. It can also say what was live at one earlier snapshot,
 * without copying anything then: entries that leave afterwards are kept until the next snapshot. */
#pragma once

#include "analysis/analysis.h"
#include "util/address_map.h"

struct block_entry {
    struct block block; /* with no owner, a region or a block that --tag hides */
    uint64_t serial;
    struct block_entry *next_removed;
};

struct block_table {
    struct address_map live; /* of entries */
    struct block_entry *removed;
    uint64_t serial;
    uint64_t snapshot_serial;
};

enum table_view { VIEW_CURRENT, VIEW_SNAPSHOT };

struct block_entry *block_table_find(const struct block_table *table, uint64_t address);
struct block_entry *block_table_add(struct block_table *table, const struct block *block);
void block_table_remove(struct block_table *table, struct block_entry *entry);
void block_table_remove_all(struct block_table *table);
void block_table_take_snapshot(struct block_table *table);

/* By address. The caller frees the array. */
const struct block **block_table_list(const struct block_table *table, enum table_view time, size_t *count);
void block_table_clear(struct block_table *table);
