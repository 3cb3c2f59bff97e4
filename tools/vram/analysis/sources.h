/* The groups of blocks whose growth is measured. They form a tree, whatever --by says:
 *     the device > a call stack, or else a site > a power-of-two size class > a size that repeats
 * so that a small leak is not masked by other blocks from the same wrapper. Above each stack is its block counter. */
#pragma once

#include "analysis/analysis.h"
#include "analysis/series.h"
#include "util/table.h"

/* A clock divides a run into windows. This one ticks at each allocation, and the others at marks of one name. */
enum { ALLOCATION_CLOCK = 0 };

struct source {
    struct source_key {
        const char *site;
        const char *const *frames;
        uint64_t size_class; /* from 1; 0 for any */
        uint64_t bytes;      /* 0 for any */
    } key;
    enum source_level { SOURCE_DEVICE, SOURCE_BLOCK_COUNTER, SOURCE_STACK, SOURCE_SIZE_CLASS, SOURCE_SIZE } level;
    struct source *parent;
    size_t index;          /* in `all`, where a parent precedes its children */
    bool has_origin_match; /* `is_allowed` is set */
    bool is_allowed;       /* --allow-leak matches its site or stack */
    uint64_t live_bytes;
    uint64_t peak_bytes;
    struct source *block_counter; /* of its call stack: counts blocks in place of bytes */
    uint64_t max_lifetime_events; /* in a block counter: of the blocks that were freed before the latest allocation */
    uint64_t record_streak;       /* its latest allocations in a row that each raised `peak_bytes` */
    struct stack_usage latest;    /* of the latest block whose leaf it is */
    uint64_t streak_start_event, streak_end_event;
    struct series *series; /* by clock */
    size_t series_count;
    uint64_t change_epoch;      /* the value of `epoch` at its latest change, plus 1 */
    struct source *prev, *next; /* in `changed` */
    UT_hash_handle hh;
};

struct lifetime {
    struct source *block_counter;
    uint64_t start_event, end_event;
};

/* Zero-initialize, and set `allowed_leaks`. */
struct sources {
    const struct patterns *allowed_leaks;
    struct source *table;
    struct source **all; /* the device's is the first */
    size_t count;
    struct lifetime *recent_frees; /* since the latest allocation, so possibly part of the tear-down */
    size_t recent_free_count, recent_free_capacity;
    size_t exact_size_count;
    unsigned *recent_hashes; /* of keys that have no source yet */
    struct source *changed;  /* the most recently changed first, so that a mark visits only what changed */
    uint64_t epoch;          /* calls of sources_sample */
};

/* The block's leaf in the tree, or NULL if --allow-leak covers it. */
struct source *sources_find(struct sources *sources, const struct block *block);

/* The block must have a source. `window` is the allocation clock's. `event` is UNKNOWN while a log
 * replaces its list of live blocks, which is no decrease in usage. */
void sources_add_block(struct sources *sources, const struct block *block, size_t window);
void sources_remove_block(struct sources *sources, const struct block *block, uint64_t event, size_t window);

/* Records, on a mark's clock, each source that changed since the call that returned `epoch`. */
uint64_t sources_sample(struct sources *sources, size_t clock, uint64_t epoch, size_t window, bool starts_window);

void sources_merge_windows(struct sources *sources, size_t clock);
void sources_reset_clock(struct sources *sources, size_t clock);
void sources_clear(struct sources *sources);
