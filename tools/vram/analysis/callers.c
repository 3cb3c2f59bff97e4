#include "analysis/callers.h"

#include "analysis/arithmetic.h"

/* A stack, with its frame at the depth in question. */
struct branch {
    const struct frame *frame;
    const struct origin *origin;
    uint64_t bytes;
    uint64_t blocks;
};

void callers_record_stack(struct owners *owners, const struct block *block)
{
    struct tracked_owner *owner = get_tracked_owner(block->owner);
    struct owned_frames key = {block->owner, block->origin.frames};
    struct known_stack *stack = owner->stacks;
    if (!key.frames || (!key.owner->origin.site && !key.owner->module) || (stack && stack->key.frames == key.frames))
        return;
    HASH_FIND(hh, owners->stacks, &key, sizeof key, stack);
    if (stack)
        return;
    stack = allocate_zeroed(1, sizeof *stack);
    *stack = (struct known_stack){key, block->origin, .next = owner->stacks};
    owner->stacks = stack;
    HASH_ADD(hh, owners->stacks, key, sizeof key, stack);
}

static int compare_by_frame(const void *a, const void *b)
{
    const struct branch *first = a, *second = b;
    return first->frame == second->frame ? 0 : strcmp(first->frame->text, second->frame->text);
}

static int compare_by_size_descending(const void *a, const void *b)
{
    const struct caller *first = a, *second = b;
    int order = compare_numbers(second->bytes, first->bytes);
    return order ? order : strcmp(first->frame->text, second->frame->text);
}

/* A template's instances have different names, but one line. */
static bool is_same_line(const struct frame *a, const struct frame *b)
{
    return a->text == b->text || (a->file && a->file == b->file && a->line == b->line && a->line != UNKNOWN);
}

/* The least depth at which two differ, or SIZE_MAX. */
static size_t find_divergence_depth(const struct branch *branches, size_t count)
{
    const struct origin *first = branches->origin;
    size_t fork = SIZE_MAX;
    for (const struct branch *other = branches + 1; other < branches + count; other++)
        for (size_t i = 0; i < fork && i < first->depth && i < other->origin->depth; i++)
            fork = is_same_line(first->path->details[i], other->origin->path->details[i]) ? fork : i;
    return fork;
}

static struct callers split_callers(struct branch *branches, size_t branch_count, int levels)
{
    size_t depth = find_divergence_depth(branches, branch_count), count = 0;
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < branch_count; i++) {
        total_bytes += branches[i].bytes;
        if (depth < branches[i].origin->depth) {
            branches[count] = branches[i];
            branches[count++].frame = branches[i].origin->path->details[depth];
        }
    }
    qsort(branches, count, sizeof *branches, compare_by_frame);

    struct callers callers = {0};
    for (size_t start = 0, end = 0; start < count; start = end) {
        struct caller caller = {.frame = branches[start].frame, .depth = depth};
        for (; end < count && branches[end].frame->text == caller.frame->text; end++) {
            caller.bytes += branches[end].bytes;
            caller.blocks += branches[end].blocks;
        }
        if (levels > 1 && caller.bytes > total_bytes / 2)
            caller.callers = split_callers(branches + start, end - start, levels - 1);
        if (caller.bytes)
            APPEND(callers.items, callers.count, caller);
    }
    if (callers.items)
        qsort(callers.items, callers.count, sizeof *callers.items, compare_by_size_descending);
    return callers;
}

struct callers build_callers(const struct stack_usage *stacks, size_t stack_count)
{
    const struct known_stack *known = ((const struct tracked_owner *)stacks->owner)->stacks;
    if (!known || !known->next)
        return (struct callers){0};
    struct branch *branches = NULL;
    size_t count = 0;
    for (; known; known = known->next)
        APPEND(branches, count, ((struct branch){.origin = &known->origin}));
    for (size_t i = 0; i < stack_count; i++)
        APPEND(branches, count, ((struct branch){NULL, &stacks[i].origin, stacks[i].bytes, stacks[i].blocks}));
    struct callers callers = split_callers(branches, count, CALLER_LEVELS);
    free(branches);
    return callers;
}

struct call_chain get_main_chain(struct callers callers)
{
    struct call_chain chain = {0};
    for (; callers.count; callers = callers.items->callers) {
        chain.frames[chain.length++] = callers.items->frame;
        chain.bytes = callers.items->bytes;
    }
    return chain;
}

void callers_clear(struct callers callers)
{
    for (size_t i = 0; i < callers.count; i++)
        callers_clear(callers.items[i].callers);
    free(callers.items);
}
