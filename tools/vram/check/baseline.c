/* --baseline: has a peak, or what is left at the end, grown since an older run? */
#include "analysis/arithmetic.h"
#include "analysis/difference.h"
#include "check/checks.h"
#include "cli/format.h"
#include "views/warnings.h"

#include <stdlib.h>

enum { MAX_LISTED_OWNERS = 3 };

static const struct measure {
    enum metric metric;
    const char *verb;
    unsigned hiding_defects;
} measures[] = {
    {AT_PEAK_BYTES, "peaks at", DEFECTS_HIDING_EVENTS},
    {AT_END_BYTES, "ends with", DEFECTS_HIDING_LEAKS},
};

static uint64_t get_metric_bytes(const struct device_analysis *device, enum metric metric)
{
    return !device ? 0 : metric == AT_PEAK_BYTES ? device->peak.live_bytes : device->leaked.live_bytes;
}

static bool is_tolerated(struct tolerance tolerance, uint64_t old_bytes, uint64_t new_bytes)
{
    uint64_t excess = saturating_subtract(saturating_subtract(new_bytes, old_bytes), tolerance.bytes);
    return (double)excess * 100 <= (double)old_bytes * tolerance.percent;
}

static const char *describe_grown_owner(const struct owner_difference *pair, enum metric metric)
{
    struct call_chain callers = find_top_grown_callers(pair, metric);
    const char *detail =
        join_strings(format_size_change(get_change(pair->metrics[metric])), ", ", pair->owners[OLD] ? NULL : "new");
    if (callers.length)
        detail = format_string("%s; %s called by %s", detail, format_size_change((int64_t)callers.bytes),
                               format_call_chain(&callers));
    return format_string("%s (%s)", describe_owner(pair->owners[NEW]), detail);
}

static const char *describe_grown_owners(const struct device_difference *difference, enum metric metric)
{
    size_t count;
    const struct owner_difference **grown = list_grown_owners(difference, metric, &count);
    const char *list = NULL;
    for (size_t i = 0; i < vram_min(count, MAX_LISTED_OWNERS); i++)
        list = join_strings(list, ", ", describe_grown_owner(grown[i], metric));
    free((void *)grown);
    return count > MAX_LISTED_OWNERS
               ? format_string("%s and %s more, which vram diff lists", list, format_count(count - MAX_LISTED_OWNERS))
               : list;
}

static void compare_metric(struct findings *findings, const struct device_difference *difference,
                           const struct measure *measure)
{
    const struct gate *gate = findings->gate;
    const struct device_analysis *old = difference->devices[OLD], *new = difference->devices[NEW];
    uint64_t old_bytes = get_metric_bytes(old, measure->metric), new_bytes = get_metric_bytes(new, measure->metric);
    unsigned overstating =
        DEFECT_LOST_LINES | (measure->metric == AT_END_BYTES ? DEFECT_UNTRACED_END | DEFECT_RUNNING : 0);
    unsigned understating = measure->hiding_defects | DEFECTS_MISSING_END;
    unsigned defects = (overstating & new->defects) | (understating & gate->baseline->defects);
    if (is_tolerated(gate->tolerance, old_bytes, new_bytes) || defects & ~gate->allowed_defects)
        return;
    const char *share = old_bytes ? format_string(" (%s)", format_percent(new_bytes - old_bytes, old_bytes)) : "";
    const char *owners = describe_grown_owners(difference, measure->metric);
    add_finding(findings, STATUS_FAILED, new,
                format_string("%s %s %s, %s%s over the baseline's %s.%s", format_device_title(findings->analysis, new),
                              measure->verb, format_size(new_bytes), format_size(new_bytes - old_bytes), share,
                              format_size(old_bytes), owners ? format_string(" Grown: %s.", owners) : ""));
}

/* One that has gone may only have lost its log. A rank that is known to be missing has a check of its own. */
static void report_unpaired_process(struct findings *findings, const struct device_difference *difference)
{
    const struct device_analysis *old = difference->devices[OLD], *new = difference->devices[NEW];
    if (!new && (findings->gate->allowed_defects | findings->analysis->defects) & DEFECT_MISSING_RANKS)
        return;
    const char *message =
        new ? format_string("%s has no counterpart in the baseline.", format_device_title(findings->analysis, new))
            : format_string("%s of the baseline has no counterpart. --allow-missing-ranks compares the rest.",
                            format_device_title(findings->gate->baseline, old));
    add_finding(findings, STATUS_ERROR, new, message);
}

static const char *describe_tolerance(struct tolerance tolerance)
{
    if (tolerance.bytes)
        return format_string(" by more than %s", format_size(tolerance.bytes));
    return tolerance.percent > 0 ? format_string(" by more than %g%%", tolerance.percent) : "";
}

void check_baseline(struct findings *findings)
{
    const struct gate *gate = findings->gate;
    size_t count;
    findings->check = "baseline";
    struct device_difference *differences = compare_runs(gate->baseline, findings->analysis, &count);
    for (const struct device_difference *difference = differences; difference < differences + count; difference++) {
        if (difference->is_unpaired_process)
            report_unpaired_process(findings, difference);
        else if (difference->devices[NEW])
            for (size_t i = 0; i < VRAM_COUNT(measures); i++)
                compare_metric(findings, difference, &measures[i]);
    }
    differences_free(differences, count);

    const char *defect =
        describe_defect(gate->baseline, (DEFECTS_HIDING_EVENTS | DEFECTS_MISSING_END) & ~gate->allowed_defects);
    if (defect && !has_finding(findings))
        add_finding(findings, STATUS_ERROR, NULL, format_string("The baseline is no measure: %s", defect));
    const char *if_passed =
        format_string("No peak, and nothing left at the end, has grown%s.", describe_tolerance(gate->tolerance));
    finish_check(findings, if_passed, DEFECTS_HIDING_EVENTS | DEFECT_RUNNING, "Whether it has grown is unknown");
}
