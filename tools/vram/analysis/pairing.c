#include "analysis/pairing.h"

#include "analysis/arithmetic.h"
#include "util/memory.h"

#include <stdlib.h>

enum { MAX_ALIGNMENT_CELLS = 1 << 24 };

/* What each way of reading an edit costs. The cheapest reading is taken. */
enum { MOVED = 1, CHANGED = 8, ALONE = 10, MOVED_AND_CHANGED = 15 };

/* A site or a frame, less its line or offset. */
struct location {
    const char *start, *end;
    uint64_t line;
};

struct candidate {
    const struct owner *owner;
    enum side side;
    struct location site;
    const char *file; /* as much of the site's end as tells it from other files */
    const char *function;
    uint64_t metrics[METRIC_COUNT];
    const struct owner_usage *usages[ALLOCATIONS];
};

static struct location place_of(const char *text)
{
    struct location location = {text ? text : "", NULL, 0};
    const char *colon = strrchr(location.start, ':'), *plus = strrchr(location.start, '+');
    if (colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")])
        return (struct location){location.start, colon, strtoull(colon + 1, NULL, 10)};
    if (plus && strncmp(plus, "+0x", strlen("+0x")) == 0)
        return (struct location){location.start, plus, strtoull(plus + 1, NULL, 16)};
    location.end = location.start + strlen(location.start);
    return location;
}

/* From the start of a path's part, or from its end, back to the start of the part before. */
static const char *extend_path_suffix(struct location location, const char *at)
{
    at -= at > location.start;
    while (at > location.start && at[-1] != '/')
        at--;
    return at;
}

static int compare_spans(const char *a, const char *a_end, const char *b, const char *b_end)
{
    int order = compare_numbers((uint64_t)(a_end - a), (uint64_t)(b_end - b));
    return order ? order : memcmp(a, b, (size_t)(a_end - a));
}

static int compare_by_file(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;
    return compare_spans(first->file, first->site.end, second->file, second->site.end);
}

static bool has_two_files_on_a_side(const struct candidate *candidates, size_t count)
{
    const struct location *seen[SIDES] = {NULL, NULL};
    for (size_t i = 0; i < count; i++) {
        const struct location *site = &candidates[i].site, *other = seen[candidates[i].side];
        if (other && compare_spans(site->start, site->end, other->start, other->end))
            return true;
        seen[candidates[i].side] = site;
    }
    return false;
}

/* /a/app.c is /b/app.c, but flow/util.c is not chem/util.c if one run has both. */
static void disambiguate_files(struct candidate *candidates, size_t count)
{
    bool any_longer = false;
    for (size_t i = 0; i < count; i++) {
        any_longer |= candidates[i].file > candidates[i].site.start;
        candidates[i].file = extend_path_suffix(candidates[i].site, candidates[i].file);
    }
    qsort(candidates, count, sizeof *candidates, compare_by_file);
    for (size_t start = 0, end = 0; any_longer && start < count; start = end) {
        while (end < count && compare_by_file(&candidates[start], &candidates[end]) == 0)
            end++;
        if (has_two_files_on_a_side(candidates + start, end - start))
            disambiguate_files(candidates + start, end - start);
    }
}

static bool has_functions(const struct device_analysis *device)
{
    for (size_t i = 0; device && i < device->owner_count; i++)
        if (device->owners[i]->function)
            return true;
    return false;
}

static size_t add_candidates(struct candidate *candidates, const struct device_analysis *device, enum side side,
                             bool by_function)
{
    if (!device)
        return 0;
    for (size_t i = 0; i < device->owner_count; i++) {
        const struct owner *owner = device->owners[i];
        struct location site = place_of(owner->origin.site ? owner->origin.site : owner->module);
        candidates[i] = (struct candidate){owner,
                                           side,
                                           site,
                                           site.end,
                                           by_function ? owner->function : NULL,
                                           .metrics[ALLOCATIONS] = owner->allocations};
    }
    const struct state *states[] = {[AT_PEAK_BYTES] = &device->peak, [AT_END_BYTES] = &device->end};
    for (size_t metric = 0; metric < VRAM_COUNT(states); metric++) {
        for (size_t i = 0; i < states[metric]->usage_count; i++) {
            const struct owner_usage *usage = &states[metric]->usages[i];
            candidates[usage->owner->index].metrics[metric] = usage->bytes;
            candidates[usage->owner->index].usages[metric] = usage;
        }
    }
    return device->owner_count;
}

/* A family is the owners that differ only in lines. */
static int compare_families(const struct candidate *a, const struct candidate *b)
{
    const struct origin *first = &a->owner->origin, *second = &b->owner->origin;
    const int orders[] = {
        compare_by_file(a, b),
        compare_text(a->function, b->function),
        compare_text(first->tag, second->tag),
        compare_text(first->type, second->type),
        compare_numbers(first->rows, second->rows),
        compare_numbers(first->cols, second->cols),
        compare_numbers(first->depth, second->depth),
        compare_numbers(a->owner->size_class, b->owner->size_class),
    };
    int order = get_first_order(orders, VRAM_COUNT(orders));
    for (size_t i = 1; !order && i < first->depth; i++)
        order = compare_functions(first->path->details[i], second->path->details[i]);
    return order;
}

static const char *get_base_name(const struct frame *frame)
{
    const char *path = frame->file ? frame->file : frame->module ? frame->module : frame->text;
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int compare_functions(const struct frame *a, const struct frame *b)
{
    int order = compare_text(a->function, b->function);
    return order || a == b ? order : strcmp(get_base_name(a), get_base_name(b));
}

/* Within a family. */
static int compare_lines(const struct candidate *a, const struct candidate *b)
{
    const struct origin *first = &a->owner->origin, *second = &b->owner->origin;
    int order = compare_numbers(a->site.line, b->site.line);
    for (size_t i = 1; !order && i < first->depth; i++)
        order = compare_numbers(place_of(first->frames[i]).line, place_of(second->frames[i]).line);
    return order;
}

static int compare_by_family_side_and_line(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;
    int order = compare_families(first, second);
    order = order ? order : compare_numbers(first->side, second->side);
    order = order ? order : compare_lines(first, second);
    return order ? order : compare_numbers(first->owner->index, second->owner->index);
}

static void add_pair(struct device_difference *difference, const struct candidate *old, const struct candidate *new)
{
    static const struct candidate absent;
    const struct candidate *sides[SIDES] = {old ? old : &absent, new ? new : &absent};
    struct owner_difference pair;
    for (size_t side = 0; side < SIDES; side++) {
        pair.owners[side] = sides[side]->owner;
        for (size_t metric = 0; metric < METRIC_COUNT; metric++)
            pair.metrics[metric][side] = sides[side]->metrics[metric];
        for (size_t metric = 0; metric < ALLOCATIONS; metric++)
            pair.usages[metric][side] = sides[side]->usages[metric];
    }
    if (memcmp(sides[OLD]->metrics, sides[NEW]->metrics, sizeof absent.metrics) != 0)
        APPEND(difference->changed, difference->changed_count, pair);
}

static uint32_t get_pair_cost(const struct candidate *old, const struct candidate *new)
{
    bool moved = compare_lines(old, new) != 0;
    if (old->owner->allocations == new->owner->allocations &&
        old->owner->allocated_bytes == new->owner->allocated_bytes)
        return moved ? MOVED : 0;
    return moved ? MOVED_AND_CHANGED : CHANGED;
}

/* An edit distance: costs[i * (new_count + 1) + j] is that of what is left from old[i] and new[j] on. */
static uint32_t *compute_edit_costs(const struct candidate *old, size_t old_count, const struct candidate *new,
                                    size_t new_count)
{
    size_t width = new_count + 1;
    uint32_t *costs = allocate_zeroed((old_count + 1) * width, sizeof *costs);
    for (size_t i = old_count + 1; i-- > 0;) {
        for (size_t j = width; j-- > 0;) {
            uint32_t *at = &costs[i * width + j];
            if (i == old_count || j == new_count)
                *at = (uint32_t)(old_count - i + new_count - j) * ALONE;
            else
                *at = (uint32_t)vram_min(at[width + 1] + get_pair_cost(&old[i], &new[j]),
                                         vram_min(at[width], at[1]) + ALONE);
        }
    }
    return costs;
}

static bool have_the_same_lines(const struct candidate *old, size_t old_count, const struct candidate *new,
                                size_t new_count)
{
    for (size_t i = 0; i < old_count && old_count == new_count; i++)
        if (compare_lines(&old[i], &new[i]))
            return false;
    return old_count == new_count;
}

/* An edit moves the lines below it, but keeps their order. */
static void pair_family(struct device_difference *difference, const struct candidate *old, size_t count)
{
    size_t old_count = 0;
    while (old_count < count && old[old_count].side == OLD)
        old_count++;
    const struct candidate *new = old + old_count;
    size_t new_count = count - old_count, width = new_count + 1;
    bool by_line = old_count * new_count > MAX_ALIGNMENT_CELLS || have_the_same_lines(old, old_count, new, new_count);
    uint32_t *costs = by_line ? NULL : compute_edit_costs(old, old_count, new, new_count);
    for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
        int order = i == old_count ? 1 : j == new_count ? -1 : compare_lines(&old[i], &new[j]);
        if (costs && i < old_count && j < new_count) {
            const uint32_t *at = &costs[i * width + j];
            order = *at == at[width + 1] + get_pair_cost(&old[i], &new[j]) ? 0 : *at == at[width] + ALONE ? -1 : 1;
        }
        add_pair(difference, order <= 0 ? &old[i] : NULL, order >= 0 ? &new[j] : NULL);
        i += order <= 0;
        j += order >= 0;
    }
    free(costs);
}

void pair_owners(struct device_difference *difference)
{
    const struct device_analysis *old = difference->devices[OLD], *new = difference->devices[NEW];
    bool by_function = has_functions(old) && has_functions(new);
    struct candidate *candidates =
        allocate_zeroed((old ? old->owner_count : 0) + (new ? new->owner_count : 0), sizeof *candidates);
    size_t count = add_candidates(candidates, old, OLD, by_function);
    count += add_candidates(candidates + count, new, NEW, by_function);
    disambiguate_files(candidates, count);
    qsort(candidates, count, sizeof *candidates, compare_by_family_side_and_line);
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && compare_families(&candidates[start], &candidates[end]) == 0)
            end++;
        pair_family(difference, candidates + start, end - start);
    }
    free(candidates);
}
