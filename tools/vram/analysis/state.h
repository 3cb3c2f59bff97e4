/* Who held a device's memory at one point in time, and where its free blocks were. */
#pragma once

#include "analysis/block_table.h"
#include "analysis/owners.h"

/* The program has freed it. */
static inline bool is_kept_by_graph(const struct block *block)
{
    return block->kind && strcmp(block->kind, "graph") == 0;
}

/* The state already has its timestamp, live bytes and reserved bytes. What else it had is replaced. */
void state_fill(struct state *state, const struct block_table *blocks, const struct block_table *regions,
                enum table_view time, struct owners *owners, bool keep_map);

/* The part of `end` that counts as leaked, and `abandoned`. If that equals `end`, the two share their arrays. */
struct state get_leaked_state(const struct state *end, const struct block_table *blocks,
                              const struct block_table *abandoned, struct owners *owners,
                              const struct patterns *allowed);

void state_clear(struct state *state);
