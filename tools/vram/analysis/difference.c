#include "analysis/difference.h"

#include "analysis/arithmetic.h"
#include "analysis/pairing.h"
#include "util/memory.h"

#include <stdlib.h>

/* One process's devices, which are adjacent in an analysis. */
struct device_run {
    struct device_analysis *const *devices;
    size_t count;
};

struct differences {
    struct device_difference *items;
    size_t count;
};

static int compare_by_change(const void *a, const void *b)
{
    const struct owner_difference *first = a, *second = b;
    int order = 0;
    for (size_t metric = 0; !order && metric < METRIC_COUNT; metric++)
        order = compare_numbers((uint64_t)llabs(get_change(second->metrics[metric])),
                                (uint64_t)llabs(get_change(first->metrics[metric])));
    return order;
}

static void compare_devices(struct differences *differences, const struct device_analysis *old,
                            const struct device_analysis *new, bool is_unpaired_process)
{
    struct device_difference difference = {.devices = {old, new}, .is_unpaired_process = is_unpaired_process};
    pair_owners(&difference);
    if (difference.changed)
        qsort(difference.changed, difference.changed_count, sizeof *difference.changed, compare_by_change);
    APPEND(differences->items, differences->count, difference);
}

static size_t count_devices_of_kind(struct device_run run, enum device_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < run.count; i++)
        count += run.devices[i]->kind == kind;
    return count;
}

static const struct device_analysis *find_same_partition(const struct device_analysis *device, struct device_run run)
{
    const char *name = device->label.partition;
    for (size_t i = 0; name && *name && i < run.count; i++)
        if (run.devices[i]->label.partition == name)
            return run.devices[i];
    return NULL;
}

/* A partition that both runs name is the same, whatever its number. A process with one GPU may have been given another
 * one. */
static const struct device_analysis *find_counterpart(const struct device_analysis *device, struct device_run own,
                                                      struct device_run others)
{
    bool only_one = count_devices_of_kind(own, device->kind) == 1 && count_devices_of_kind(others, device->kind) == 1;
    const struct device_analysis *same = find_same_partition(device, others);
    for (size_t i = 0; !same && i < others.count; i++) {
        const struct device_analysis *other = others.devices[i];
        if ((only_one ? other->kind == device->kind : other->id == device->id) && !find_same_partition(other, own))
            same = other;
    }
    return same;
}

static void compare_processes(struct differences *differences, struct device_run old, struct device_run new)
{
    bool unpaired = !old.count || !new.count;
    for (size_t i = 0; i < old.count; i++)
        compare_devices(differences, old.devices[i], find_counterpart(old.devices[i], old, new), unpaired);
    for (size_t i = 0; i < new.count; i++)
        if (!find_counterpart(new.devices[i], new, old))
            compare_devices(differences, NULL, new.devices[i], unpaired);
}

static int compare_roles(const struct device_run *a, const struct device_run *b)
{
    const struct process *first = a->devices[0]->process, *second = b->devices[0]->process;
    return compare_numbers((unsigned)first->rank, (unsigned)second->rank);
}

/* Processes with no rank, or the same one, are paired in the order of their programs, labels and starts. */
static int compare_by_role(const void *a, const void *b)
{
    const struct process *first = ((const struct device_run *)a)->devices[0]->process;
    const struct process *second = ((const struct device_run *)b)->devices[0]->process;
    int order = compare_roles(a, b);
    order = order ? order : compare_text(first->program, second->program);
    order = order ? order : compare_text(first->label, second->label);
    order = order ? order : compare_numbers(first->start_us, second->start_us);
    return order ? order : compare_numbers(first->index, second->index);
}

static struct device_run *list_processes(const struct analysis *analysis, size_t *count)
{
    struct device_run *runs = allocate_zeroed(analysis->device_count, sizeof *runs);
    *count = 0;
    for (size_t i = 0; i < analysis->device_count; i++) {
        if (!i || analysis->devices[i]->process != analysis->devices[i - 1]->process)
            runs[(*count)++].devices = &analysis->devices[i];
        runs[*count - 1].count++;
    }
    qsort(runs, *count, sizeof *runs, compare_by_role);
    return runs;
}

struct device_difference *compare_runs(const struct analysis *old, const struct analysis *new, size_t *count)
{
    struct differences differences = {0};
    size_t old_count, new_count;
    struct device_run *olds = list_processes(old, &old_count), *news = list_processes(new, &new_count), none = {0};
    for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
        int order = i == old_count ? 1 : j == new_count ? -1 : compare_roles(&olds[i], &news[j]);
        order = old_count == 1 && new_count == 1 ? 0 : order;
        compare_processes(&differences, order <= 0 ? olds[i] : none, order >= 0 ? news[j] : none);
        i += order <= 0;
        j += order >= 0;
    }
    free(olds);
    free(news);
    *count = differences.count;
    return differences.items;
}

void differences_free(struct device_difference *differences, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(differences[i].changed);
    free(differences);
}

static int compare_by_increase(const void *a, const void *b, void *metric)
{
    const struct owner_difference *first = *(struct owner_difference *const *)a;
    const struct owner_difference *second = *(struct owner_difference *const *)b;
    int order = compare_numbers((uint64_t)get_change(second->metrics[*(enum metric *)metric]),
                                (uint64_t)get_change(first->metrics[*(enum metric *)metric]));
    return order ? order : (first > second) - (first < second);
}

const struct owner_difference **list_grown_owners(const struct device_difference *difference, enum metric metric,
                                                  size_t *count)
{
    const struct owner_difference **grown = allocate_zeroed(difference->changed_count, sizeof *grown);
    *count = 0;
    for (size_t i = 0; i < difference->changed_count; i++)
        if (get_change(difference->changed[i].metrics[metric]) > 0)
            grown[(*count)++] = &difference->changed[i];
    qsort_r((void *)grown, *count, sizeof *grown, compare_by_increase, &metric);
    return grown;
}

enum { MAX_COMPARED_CALLERS = 256 };

/* The stacks are asked, not the callers, since the other run's stacks may diverge elsewhere. */
static int64_t sum_bytes_on_path(const struct owner_usage *usage, const struct caller *const *path, size_t length,
                                 bool any_line)
{
    uint64_t bytes = 0;
    for (size_t i = 0; usage && i < usage->stack_count; i++) {
        const struct origin *origin = &usage->stacks[i].origin;
        bool follows = true;
        for (size_t level = 0; follows && level < length; level++) {
            const struct caller *caller = path[level];
            const struct frame *frame = caller->depth < origin->depth ? origin->path->details[caller->depth] : NULL;
            follows =
                frame && !compare_functions(frame, caller->frame) && (any_line || frame->line == caller->frame->line);
        }
        bytes += follows ? usage->stacks[i].bytes : 0;
    }
    return (int64_t)bytes;
}

/* Sets path[level], if any has grown. Lines only tell apart the calls of one function. */
static int64_t select_top_grown_caller(struct callers callers, const struct owner_usage *const usages[SIDES],
                                       const struct caller **path, size_t level)
{
    const struct caller *best = NULL;
    int64_t most = 0, max_at_line = 0;
    for (size_t i = 0; i < vram_min(callers.count, MAX_COMPARED_CALLERS); i++) {
        path[level] = &callers.items[i];
        int64_t bytes = sum_bytes_on_path(usages[NEW], path, level + 1, true) -
                        sum_bytes_on_path(usages[OLD], path, level + 1, true);
        int64_t at_line = sum_bytes_on_path(usages[NEW], path, level + 1, false) -
                          sum_bytes_on_path(usages[OLD], path, level + 1, false);
        if (bytes > most || (best && bytes == most && at_line > max_at_line)) {
            best = path[level];
            most = bytes;
            max_at_line = at_line;
        }
    }
    path[level] = best;
    return most;
}

struct call_chain find_top_grown_callers(const struct owner_difference *pair, enum metric metric)
{
    const struct owner_usage *const *usages = pair->usages[metric];
    struct call_chain chain = {0};
    if (!usages[NEW] || (usages[OLD] && !usages[OLD]->largest.depth))
        return chain;
    const struct caller *path[CALLER_LEVELS];
    for (struct callers callers = usages[NEW]->callers; callers.count; callers = path[chain.length++]->callers) {
        int64_t bytes = select_top_grown_caller(callers, usages, path, chain.length);
        if (!path[chain.length])
            break;
        chain.frames[chain.length] = path[chain.length]->frame;
        chain.bytes = (uint64_t)bytes;
    }
    return chain;
}
