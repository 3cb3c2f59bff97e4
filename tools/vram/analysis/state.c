#include "analysis/state.h"

#include "analysis/arithmetic.h"
#include "analysis/callers.h"
#include "analysis/filters.h"

enum { NOTABLE_SHARE = 1000 }; /* a block with one part in this many of all that is live is worth its own shape */

enum { MAX_KINDS = 16, INITIAL_STACK_CAPACITY = 256 };

static void add_to_usage(struct owner_usage *usage, uint64_t *largest_bytes, const struct block *block)
{
    const struct origin *origin = &block->origin, *other = &usage->largest;
    if (usage->blocks) {
        usage->mixed_sites |= origin->site != other->site;
        usage->mixed_tags |= origin->tag != other->tag;
        usage->mixed_shapes |= origin->type != other->type || origin->rows != other->rows ||
                               origin->cols != other->cols || block->bytes != *largest_bytes;
    }
    if (!usage->blocks || block->bytes > *largest_bytes) {
        usage->largest = *origin;
        *largest_bytes = block->bytes;
    }
    usage->bytes += block->bytes;
    usage->blocks = saturating_add(usage->blocks, block->count);
}

static int compare_by_size_descending(const void *a, const void *b)
{
    const struct owner_usage *first = a, *second = b;
    int order = compare_numbers(second->bytes, first->bytes);
    return order ? order : compare_numbers(first->owner->index, second->owner->index);
}

static struct owner *get_displayed_owner(const struct state *state, const struct block *block, struct owners *owners)
{
    bool notable = block->owner->size_class && block->bytes > state->live_bytes / NOTABLE_SHARE;
    return notable ? get_exact_owner(owners, block) : block->owner;
}

static void add_to_kind(struct state *state, const struct block *block)
{
    size_t i = 0;
    while (i < state->kind_count && state->kinds[i].kind != block->kind)
        i++;
    if (i == MAX_KINDS)
        return;
    if (i == state->kind_count)
        APPEND(state->kinds, state->kind_count, ((struct kind_usage){.kind = block->kind}));
    state->kinds[i].bytes += block->bytes;
    state->kinds[i].blocks = saturating_add(state->kinds[i].blocks, block->count);
}

static int compare_by_stack(const void *a, const void *b)
{
    const struct stack_usage *first = a, *second = b;
    int order = compare_numbers(first->owner->index, second->owner->index);
    order = order ? order : compare_text(first->origin.site, second->origin.site);
    order = order ? order : compare_text(first->origin.tag, second->origin.tag);
    order = order ? order : compare_numbers(first->origin.depth, second->origin.depth);
    for (size_t i = 0; !order && first->origin.frames != second->origin.frames && i < first->origin.depth; i++)
        order = compare_text(first->origin.frames[i], second->origin.frames[i]);
    return order;
}

static int compare_by_owner_and_size(const void *a, const void *b)
{
    const struct stack_usage *first = a, *second = b;
    int order = first->owner == second->owner ? compare_numbers(second->bytes, first->bytes) : 0;
    return order ? order : compare_by_stack(a, b);
}

static void merge_stacks(struct state *state)
{
    size_t count = state->stack_count;
    qsort(state->stacks, count, sizeof *state->stacks, compare_by_stack);
    state->stack_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct stack_usage *end = state->stacks + state->stack_count;
        if (i && compare_by_stack(end - 1, &state->stacks[i]) == 0) {
            end[-1].bytes += state->stacks[i].bytes;
            end[-1].blocks = saturating_add(end[-1].blocks, state->stacks[i].blocks);
        } else {
            state->stacks[state->stack_count++] = state->stacks[i];
        }
    }
}

/* Merging whenever the list has doubled keeps it near the number of distinct stacks. */
static void add_to_stacks(struct state *state, const struct block *block, size_t *capacity)
{
    if (state->stack_count == *capacity) {
        merge_stacks(state);
        *capacity = vram_max(*capacity, 2 * state->stack_count);
        state->stacks = resize_array(state->stacks, *capacity, sizeof *state->stacks);
    }
    state->stacks[state->stack_count++] = (struct stack_usage){block->owner, block->origin, block->bytes, block->count};
}

static void aggregate_blocks(struct state *state, const struct block **blocks, size_t count, struct owners *owners,
                             bool keep_map)
{
    struct slot {
        size_t usage_number; /* from 1 */
        uint64_t largest_bytes;
    } *slots = allocate_zeroed(owners->count + vram_min(count, NOTABLE_SHARE), sizeof *slots);
    size_t stack_capacity = vram_min(count, INITIAL_STACK_CAPACITY);
    state->blocks = keep_map ? allocate_zeroed(count, sizeof *state->blocks) : NULL;
    state->usages = allocate_zeroed(1, sizeof *state->usages);
    state->stacks = allocate_zeroed(stack_capacity, sizeof *state->stacks);

    for (size_t i = 0; i < count; i++) {
        if (!blocks[i]->owner)
            continue;
        struct block block = *blocks[i];
        block.owner = get_displayed_owner(state, &block, owners);
        struct slot *slot = &slots[block.owner->index];
        if (!slot->usage_number) {
            APPEND(state->usages, state->usage_count, ((struct owner_usage){.owner = block.owner}));
            slot->usage_number = state->usage_count;
        }
        add_to_usage(&state->usages[slot->usage_number - 1], &slot->largest_bytes, &block);
        add_to_stacks(state, &block, &stack_capacity);
        if (block.kind)
            add_to_kind(state, &block);
        if (keep_map)
            state->blocks[state->block_count] = block;
        state->block_count++;
        state->live_blocks = saturating_add(state->live_blocks, block.count);
        state->framework_bytes += !needs_explicit_free(&block.origin) && !is_kept_by_graph(&block) ? block.bytes : 0;
        state->graph_bytes += is_kept_by_graph(&block) ? block.bytes : 0;
    }

    merge_stacks(state);
    qsort(state->stacks, state->stack_count, sizeof *state->stacks, compare_by_owner_and_size);
    for (size_t start = 0, end = 0; start < state->stack_count; start = end) {
        const struct owner *owner = state->stacks[start].owner;
        while (end < state->stack_count && state->stacks[end].owner == owner)
            end++;
        struct owner_usage *usage = &state->usages[slots[owner->index].usage_number - 1];
        usage->stacks = state->stacks + start;
        usage->stack_count = end - start;
        usage->callers = build_callers(usage->stacks, usage->stack_count);
    }
    qsort(state->usages, state->usage_count, sizeof *state->usages, compare_by_size_descending);
    free(slots);
}

static uint64_t find_largest_free_block(const struct state *state, const struct block **blocks, size_t count)
{
    uint64_t largest = 0;
    size_t next = 0;
    for (size_t i = 0; i < state->region_count; i++) {
        uint64_t at = state->regions[i].address;
        uint64_t end = saturating_add(at, state->regions[i].bytes);
        for (; next < count && blocks[next]->address < end; next++) {
            largest = vram_max(largest, saturating_subtract(blocks[next]->address, at));
            at = vram_max(at, saturating_add(blocks[next]->address, round_block_size(blocks[next]->bytes)));
        }
        largest = vram_max(largest, saturating_subtract(end, at));
    }
    return state->region_count ? largest : UNKNOWN;
}

void state_fill(struct state *state, const struct block_table *blocks, const struct block_table *regions,
                enum table_view time, struct owners *owners, bool keep_map)
{
    state_clear(state);
    const struct block **list = block_table_list(regions, time, &state->region_count);
    state->regions = allocate_zeroed(state->region_count, sizeof *state->regions);
    for (size_t i = 0; i < state->region_count; i++)
        state->regions[i] = (struct region){list[i]->address, list[i]->bytes};
    free((void *)list);

    size_t count;
    list = block_table_list(blocks, time, &count);
    aggregate_blocks(state, list, count, owners, keep_map);
    state->largest_free_block_bytes = find_largest_free_block(state, list, count);
    free((void *)list);
}

static bool is_same_call(const struct origin *a, const struct origin *b)
{
    return a->site == b->site && a->tag == b->tag && a->path == b->path;
}

struct state get_leaked_state(const struct state *end, const struct block_table *blocks,
                              const struct block_table *abandoned, struct owners *owners,
                              const struct patterns *allowed)
{
    if (!allowed->count && !end->graph_bytes && !end->framework_bytes && !abandoned->live.count)
        return *end;
    struct state leaks = {.when = end->when, .reserved_bytes = UNKNOWN, .largest_free_block_bytes = UNKNOWN};
    size_t listed, count = 0;
    const struct block **list = block_table_list(blocks, VIEW_CURRENT, &listed), *previous = NULL;
    for (size_t i = 0; i < abandoned->live.slot_count; i++)
        if (abandoned->live.slots[i].value)
            APPEND(list, listed, &((struct block_entry *)abandoned->live.slots[i].value)->block);
    bool is_allowed = false;
    for (size_t i = 0; i < listed; i++) {
        if (!previous || !is_same_call(&previous->origin, &list[i]->origin)) {
            previous = list[i];
            is_allowed = matches_origin(allowed, &previous->origin);
        }
        if (list[i]->owner && !is_allowed && !is_kept_by_graph(list[i]) && needs_explicit_free(&list[i]->origin)) {
            leaks.live_bytes += list[i]->bytes;
            list[count++] = list[i];
        }
    }
    aggregate_blocks(&leaks, list, count, owners, false);
    free((void *)list);
    return leaks;
}

void state_clear(struct state *state)
{
    for (size_t i = 0; i < state->usage_count; i++)
        callers_clear(state->usages[i].callers);
    free(state->usages);
    free(state->stacks);
    free(state->kinds);
    free(state->blocks);
    free(state->regions);
    *state = (struct state){.when = state->when,
                            .live_bytes = state->live_bytes,
                            .reserved_bytes = state->reserved_bytes,
                            .largest_free_block_bytes = UNKNOWN};
}
