#include "analysis/sources.h"

#include "analysis/arithmetic.h"
#include "analysis/filters.h"

#include <utlist.h>

enum { MAX_EXACT_SIZES = 8192, RECENT_HASH_COUNT = 4096 };

static struct source *find_source(const struct sources *sources, const struct source_key *key)
{
    struct source *source;
    HASH_FIND(hh, sources->table, key, sizeof *key, source);
    return source;
}

static struct source *add_source(struct sources *sources, struct source_key key, struct source *parent)
{
    struct source *source = allocate_zeroed(1, sizeof *source);
    *source = (struct source){.key = key, .parent = parent, .index = sources->count};
    source->level = parent ? parent->level + 1 : SOURCE_DEVICE;
    source->block_counter = source->level > SOURCE_BLOCK_COUNTER ? parent->block_counter : source;
    APPEND(source->series, source->series_count, (struct series){0});
    APPEND(sources->all, sources->count, source);
    DL_APPEND(sources->changed, source);
    if (source->level >= SOURCE_STACK) {
        HASH_ADD(hh, sources->table, key, sizeof key, source);
        VRAM_HASH_LIMIT_LOAD(sources->table);
    }
    return source;
}

static struct source *get_size_class_source(struct sources *sources, struct source_key key)
{
    struct source *source = find_source(sources, &key);
    if (source)
        return source;
    struct source_key stack_key = {key.site, key.frames, 0, 0};
    struct source *stack = find_source(sources, &stack_key);
    if (!sources->count)
        add_source(sources, (struct source_key){0}, NULL);
    if (!stack)
        stack = add_source(sources, stack_key, add_source(sources, stack_key, sources->all[0]));
    return add_source(sources, key, stack);
}

/* A size gets a source at its second use, since those that occur once would exhaust MAX_EXACT_SIZES. The hash is of
 * an index, not of addresses, so that the same log always gives the same sources. */
static bool is_repeated_size(struct sources *sources, const struct source *size_class, uint64_t bytes)
{
    if (!sources->recent_hashes)
        sources->recent_hashes = allocate_zeroed(RECENT_HASH_COUNT, sizeof *sources->recent_hashes);
    const uint64_t key[] = {size_class->index, bytes};
    unsigned hash = hash_words(key, sizeof key), *slot = &sources->recent_hashes[hash % RECENT_HASH_COUNT];
    bool is_repeated = *slot == hash;
    *slot = hash;
    return is_repeated;
}

static struct source *get_leaf_source(struct sources *sources, const struct block *block)
{
    struct source_key key = {block->origin.site, block->origin.frames, 1 + get_size_class(block->bytes), block->bytes};
    struct source *source = find_source(sources, &key);
    if (source)
        return source;
    source = get_size_class_source(sources, (struct source_key){key.site, key.frames, key.size_class, 0});
    if (!key.bytes || sources->exact_size_count == MAX_EXACT_SIZES || !is_repeated_size(sources, source, key.bytes))
        return source;
    sources->exact_size_count++;
    return add_source(sources, key, source);
}

struct source *sources_find(struct sources *sources, const struct block *block)
{
    struct source *source = get_leaf_source(sources, block);
    const struct patterns *allowed = sources->allowed_leaks;
    if (!allowed->count)
        return source;
    if (!source->has_origin_match)
        source->is_allowed = matches_origin(
            allowed,
            &(struct origin){.site = block->origin.site, .depth = block->origin.depth, .path = block->origin.path});
    source->has_origin_match = true;
    return source->is_allowed || matches_any(allowed, block->origin.tag) ? NULL : source;
}

static void move_to_front(struct sources *sources, struct source *leaf)
{
    for (struct source *source = leaf; source && source->change_epoch <= sources->epoch; source = source->parent) {
        source->change_epoch = sources->epoch + 1;
        DL_DELETE(sources->changed, source);
        DL_PREPEND(sources->changed, source);
    }
}

static uint64_t get_amount(const struct source *source, const struct block *block)
{
    return source->level == SOURCE_BLOCK_COUNTER ? block->count : block->bytes;
}

void sources_add_block(struct sources *sources, const struct block *block, size_t window)
{
    for (; sources->recent_free_count; sources->recent_free_count--) {
        const struct lifetime *freed = &sources->recent_frees[sources->recent_free_count - 1];
        freed->block_counter->max_lifetime_events =
            vram_max(freed->block_counter->max_lifetime_events, freed->end_event - freed->start_event);
    }
    block->source->latest = (struct stack_usage){block->owner, block->origin, block->bytes, block->count};
    move_to_front(sources, block->source);
    for (struct source *source = block->source; source; source = source->parent) {
        struct series *series = &source->series[ALLOCATION_CLOCK];
        source->live_bytes += get_amount(source, block);
        if (source->live_bytes > series->latest_bytes)
            series_update(series, window, false, source->live_bytes);
        if (source->live_bytes <= source->peak_bytes) {
            source->record_streak = 0;
            continue;
        }
        source->peak_bytes = source->live_bytes;
        source->streak_end_event = block->allocation_event;
        if (block->allocation_event != UNKNOWN && !source->record_streak++)
            source->streak_start_event = block->allocation_event;
    }
}

void sources_remove_block(struct sources *sources, const struct block *block, uint64_t event, size_t window)
{
    if (sources->recent_free_count == sources->recent_free_capacity)
        sources->recent_frees =
            resize_array(sources->recent_frees, sources->recent_free_capacity = 2 * sources->recent_free_count + 1,
                         sizeof *sources->recent_frees);
    if (event != UNKNOWN && block->allocation_event != UNKNOWN)
        sources->recent_frees[sources->recent_free_count++] =
            (struct lifetime){block->source->block_counter, block->allocation_event, event};
    move_to_front(sources, block->source);
    for (struct source *source = block->source; source; source = source->parent) {
        source->live_bytes -= get_amount(source, block);
        if (event != UNKNOWN)
            series_update(&source->series[ALLOCATION_CLOCK], window, false, source->live_bytes);
    }
}

uint64_t sources_sample(struct sources *sources, size_t clock, uint64_t epoch, size_t window, bool starts_window)
{
    for (struct source *source = sources->changed; source && source->change_epoch > epoch; source = source->next) {
        while (source->live_bytes && source->series_count <= clock)
            APPEND(source->series, source->series_count, (struct series){0});
        if (clock >= source->series_count || source->series[clock].latest_bytes == source->live_bytes)
            continue;
        source->series[clock].increase_count += source->live_bytes > source->series[clock].latest_bytes;
        series_update(&source->series[clock], window, starts_window, source->live_bytes);
    }
    return ++sources->epoch;
}

void sources_merge_windows(struct sources *sources, size_t clock)
{
    for (size_t i = 0; i < sources->count; i++)
        if (clock < sources->all[i]->series_count)
            series_merge_pairs(&sources->all[i]->series[clock]);
}

void sources_reset_clock(struct sources *sources, size_t clock)
{
    for (size_t i = 0; i < sources->count; i++) {
        if (clock < sources->all[i]->series_count) {
            free(sources->all[i]->series[clock].minima);
            sources->all[i]->series[clock] =
                (struct series){.latest_bytes = clock == ALLOCATION_CLOCK ? sources->all[i]->live_bytes : 0};
        }
    }
}

void sources_clear(struct sources *sources)
{
    HASH_CLEAR(hh, sources->table);
    for (size_t i = 0; i < sources->count; i++) {
        for (size_t clock = 0; clock < sources->all[i]->series_count; clock++)
            free(sources->all[i]->series[clock].minima);
        free(sources->all[i]->series);
        free(sources->all[i]);
    }
    free((void *)sources->all);
    free(sources->recent_hashes);
    free(sources->recent_frees);
}
