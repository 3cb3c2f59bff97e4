#include "views/stack_paths.h"

#include "analysis/arithmetic.h"
#include "analysis/origins.h"
#include "cli/format.h"
#include "util/memory.h"
#include "views/describe.h"

#include <stdlib.h>
#include <string.h>

static struct stack_path build_stack_path(const struct stack_usage *usage)
{
    const struct origin *origin = &usage->origin;
    struct stack_path path = {.frames = allocate_zeroed(origin->depth + 2, sizeof *path.frames),
                              .bytes = usage->bytes,
                              .blocks = usage->blocks};
    for (size_t i = get_user_depth(origin); i-- > 0;)
        path.frames[path.depth++] = origin->frames[i];
    if (origin->site && !(origin->depth && strstr(origin->frames[0], basename(origin->site))))
        path.frames[path.depth++] = origin->site;
    if (origin->tag)
        path.frames[path.depth++] = format_string("[%s]", origin->tag);
    if (!path.depth)
        path.frames[path.depth++] = format_owner_name(usage->owner);
    return path;
}

static size_t count_common_frames(const struct stack_path *first, const struct stack_path *second)
{
    size_t count = 0;
    while (count < vram_min(first->depth, second->depth) &&
           (first->frames[count] == second->frames[count] || strcmp(first->frames[count], second->frames[count]) == 0))
        count++;
    return count;
}

static int compare_by_frames(const void *a, const void *b)
{
    const struct stack_path *first = a, *second = b;
    size_t at = count_common_frames(first, second);
    if (at == vram_min(first->depth, second->depth))
        return compare_numbers(first->depth, second->depth);
    return strcmp(first->frames[at], second->frames[at]);
}

static int compare_by_size_descending(const void *a, const void *b)
{
    const struct stack_usage *first = *(const void *const *)a, *second = *(const void *const *)b;
    int order = compare_numbers(second->bytes, first->bytes);
    return order ? order : (first > second) - (first < second);
}

static void sort_and_merge(struct stack_paths *paths)
{
    qsort(paths->items, paths->count, sizeof *paths->items, compare_by_frames);
    size_t kept = 0;
    for (size_t i = 0; i < paths->count; i++) {
        struct stack_path path = paths->items[i], *before = kept ? &paths->items[kept - 1] : NULL;
        path.shared = before ? count_common_frames(before, &path) : 0;
        if (before && path.shared == path.depth) {
            before->bytes += path.bytes;
            before->blocks += path.blocks;
            free((void *)path.frames);
        } else {
            paths->items[kept++] = path;
        }
    }
    paths->count = kept;
}

struct stack_paths build_stack_paths(const struct state *state, size_t most)
{
    size_t count = vram_min(state->stack_count, most);
    const struct stack_usage **usages = allocate_zeroed(state->stack_count, sizeof *usages);
    for (size_t i = 0; i < state->stack_count; i++)
        usages[i] = &state->stacks[i];
    if (count < state->stack_count)
        qsort((void *)usages, state->stack_count, sizeof *usages, compare_by_size_descending);

    struct stack_paths paths = {allocate_zeroed(count + 1, sizeof *paths.items), 0};
    struct stack_path rest = {.depth = 1, .bytes = state->live_bytes, .blocks = state->live_blocks};
    for (size_t i = 0; i < count; i++) {
        paths.items[paths.count++] = build_stack_path(usages[i]);
        rest.bytes = saturating_subtract(rest.bytes, usages[i]->bytes);
        rest.blocks = saturating_subtract(rest.blocks, usages[i]->blocks);
    }
    if (rest.bytes) {
        rest.frames = allocate_zeroed(1, sizeof *rest.frames);
        *rest.frames = count < state->stack_count
                           ? format_string("(%s)", format_quantity(state->stack_count - count, "smaller stack"))
                           : "(not listed in the log)";
        paths.items[paths.count++] = rest;
    }
    sort_and_merge(&paths);
    free((void *)usages);
    return paths;
}

void stack_paths_clear(struct stack_paths *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        free((void *)paths->items[i].frames);
    free(paths->items);
}
