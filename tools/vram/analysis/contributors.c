/* Attributes rising sources to owners and their callers. */
#include "analysis/callers.h"
#include "analysis/evaluation.h"

/* The most specific sources explain the growth. A stack or size class contributes only a remainder of a quarter or
 * more, and a block counter or the device only if nothing under it does. */
static void apportion_rates(const struct sources *sources, struct evaluation *evaluations, enum growth_status status)
{
    for (size_t i = sources->count; i-- > 0;) {
        struct evaluation *evaluation = &evaluations[i];
        double rate = evaluation->trend.status == status ? evaluation->trend.bytes_per_window : 0;
        if (sources->all[i]->level <= SOURCE_BLOCK_COUNTER && evaluation->explained_rate)
            rate = 0;
        if (rate - evaluation->explained_rate > rate / 4)
            evaluation->own_rate = rate - evaluation->explained_rate;
        if (i)
            evaluations[sources->all[i]->parent->index].explained_rate +=
                evaluation->explained_rate + evaluation->own_rate;
    }
}

/* The Boyer-Moore majority vote, weighted by bytes. */
static void add_vote(struct evaluation *evaluation, const struct block *block)
{
    struct stack_usage *leader = &evaluation->usage;
    evaluation->retained_bytes += block->bytes;
    evaluation->retained_blocks += block->count;
    if (leader->owner == block->owner && leader->origin.frames == block->origin.frames)
        leader->bytes += block->bytes;
    else if (leader->bytes >= block->bytes)
        leader->bytes -= block->bytes;
    else
        *leader = (struct stack_usage){block->owner, block->origin, block->bytes - leader->bytes, 1};
}

/* Each contributor gets the owner of most of the bytes that it allocated while growing and still holds, now or at the
 * peak. Recent blocks are left out, because they may be temporaries. */
static void find_owners(const struct tracker *tracker, struct window_range range, struct evaluation *evaluations)
{
    for (enum table_view view = VIEW_CURRENT; view <= VIEW_SNAPSHOT; view++) {
        size_t block_count;
        const struct block **blocks = block_table_list(&tracker->blocks, view, &block_count);
        for (size_t i = 0; i < block_count; i++) {
            const struct source *source = blocks[i]->source;
            while (source && !evaluations[source->index].own_rate)
                source = source->parent;
            if (!source)
                continue;
            struct evaluation *evaluation = &evaluations[source->index];
            uint64_t start = range.clock->window_starts[range.first + evaluation->trend.first_window].event;
            uint64_t end = range.clock->latest.event - (range.clock->latest.event - start) / 4;
            if (blocks[i]->allocation_event >= start && blocks[i]->allocation_event <= end)
                add_vote(evaluation, blocks[i]);
        }
        free((void *)blocks);
    }
    for (size_t i = tracker->sources.count; i-- > 0;)
        for (const struct source *source = tracker->sources.all[i]; source; source = source->parent)
            if (!evaluations[source->index].usage.owner)
                evaluations[source->index].usage = tracker->sources.all[i]->latest;
}

static int compare_by_stack(const void *a, const void *b)
{
    const struct contributor *first = a, *second = b;
    int order = compare_numbers(first->owner->index, second->owner->index);
    for (size_t i = 0; !order && i < CALLER_LEVELS; i++)
        order = compare_text(i < first->callers.length ? first->callers.frames[i]->text : NULL,
                             i < second->callers.length ? second->callers.frames[i]->text : NULL);
    return order;
}

static int compare_by_rate(const void *a, const void *b)
{
    const struct contributor *first = a, *second = b;
    int order = (first->bytes_per_tick < second->bytes_per_tick) - (first->bytes_per_tick > second->bytes_per_tick);
    return order ? order : compare_by_stack(a, b);
}

static void merge_contributors(struct growth *growth)
{
    struct contributor *items = growth->contributors, *last = items;
    qsort(items, growth->contributor_count, sizeof *items, compare_by_stack);
    for (size_t i = 1; i < growth->contributor_count; i++) {
        if (compare_by_stack(last, &items[i]) != 0) {
            *++last = items[i];
            continue;
        }
        last->bytes += items[i].bytes;
        last->bytes_per_tick += items[i].bytes_per_tick;
        last->rising_steps = vram_max(last->rising_steps, items[i].rising_steps);
    }
    growth->contributor_count = (size_t)(last + 1 - items);
    qsort(items, growth->contributor_count, sizeof *items, compare_by_rate);
}

size_t find_contributors(struct growth *growth, const struct tracker *tracker, struct window_range range,
                         struct evaluation *evaluations)
{
    const struct sources *sources = &tracker->sources;
    apportion_rates(sources, evaluations, growth->status);
    find_owners(tracker, range, evaluations);
    const struct evaluation *fastest = evaluations;
    for (size_t i = 0; i < sources->count; i++) {
        const struct evaluation *evaluation = &evaluations[i];
        if (!evaluation->own_rate)
            continue;
        struct stack_usage usage = evaluation->usage;
        double rate = evaluation->own_rate;
        if (sources->all[i]->level == SOURCE_BLOCK_COUNTER)
            rate *= (double)(evaluation->retained_blocks ? evaluation->retained_bytes / evaluation->retained_blocks
                                                         : usage.bytes);
        usage.bytes = (uint64_t)((double)evaluation->trend.bytes * (rate / evaluation->trend.bytes_per_window));
        struct callers callers = build_callers(&usage, 1);
        struct contributor contributor = {
            .owner = usage.owner,
            .callers = get_main_chain(callers),
            .bytes = usage.bytes,
            .bytes_per_tick = rate / (double)((uint64_t)1 << range.clock->shift),
            .rising_steps = vram_min(sources->all[i]->series[range.clock_index].increase_count, growth->steps),
        };
        callers_clear(callers);
        APPEND(growth->contributors, growth->contributor_count, contributor);
        growth->bytes += contributor.bytes;
        growth->bytes_per_tick += contributor.bytes_per_tick;
        fastest = evaluation->own_rate > fastest->own_rate ? evaluation : fastest;
    }
    merge_contributors(growth);
    return fastest->trend.first_window;
}
