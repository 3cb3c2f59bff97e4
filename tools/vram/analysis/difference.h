/* Two runs side by side: their devices paired, and within each pair their owners. */
#pragma once

#include "analysis/analysis.h"

enum side { OLD, NEW, SIDES };
enum metric { AT_PEAK_BYTES, AT_END_BYTES, ALLOCATIONS, METRIC_COUNT };

struct owner_difference {
    const struct owner *owners[SIDES]; /* one may be NULL */
    uint64_t metrics[METRIC_COUNT][SIDES];
    const struct owner_usage *usages[ALLOCATIONS][SIDES]; /* NULL where it held nothing */
};

struct device_difference {
    const struct device_analysis *devices[SIDES]; /* one may be NULL */
    bool is_unpaired_process;                     /* the other run lacks the whole process, not just the device */
    struct owner_difference *changed;             /* the greatest change first */
    size_t changed_count;
};

struct device_difference *compare_runs(const struct analysis *old, const struct analysis *new, size_t *count);
void differences_free(struct device_difference *differences, size_t count);

/* Those that hold more than they did, the most first. The caller frees the array. */
const struct owner_difference **list_grown_owners(const struct device_difference *difference, enum metric metric,
                                                  size_t *count);

/* Of a wrapper, at the peak or at the end, with what they grew by. Callers are paired by function and file. */
struct call_chain find_top_grown_callers(const struct owner_difference *pair, enum metric metric);

static inline int64_t get_change(const uint64_t metric[SIDES])
{
    return (int64_t)(metric[NEW] - metric[OLD]);
}
