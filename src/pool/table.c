#include "pool/table.h"

#include <stdlib.h>

enum { MIN_BITS = 10, BUCKETS_PER_BLOCK = 2 };

static size_t get_bucket_count(const struct vram_table *table)
{
    return table->buckets ? (size_t)1 << (64 - table->shift) : 0;
}

bool vram_table_reserve(struct vram_table *table, size_t block_count)
{
    if (block_count * BUCKETS_PER_BLOCK < get_bucket_count(table))
        return true;
    unsigned bits = MIN_BITS;
    while (block_count * BUCKETS_PER_BLOCK >> bits)
        bits++;
    struct vram_table larger = {.buckets = calloc((size_t)1 << bits, sizeof(struct vram_live_block *)),
                                .shift = 64 - bits};
    if (!larger.buckets)
        return false;
    for (size_t i = 0; i < get_bucket_count(table); i++) {
        for (struct vram_live_block *live = table->buckets[i], *next = NULL; live; live = next) {
            next = live->next_in_bucket;
            vram_table_add(&larger, live, live->allocation.pointer);
        }
    }
    vram_table_destroy(table);
    *table = larger;
    return true;
}

void vram_table_destroy(struct vram_table *table)
{
    free((void *)table->buckets);
}
