#include "analysis/tracker.h"

#include "analysis/arithmetic.h"
#include "analysis/filters.h"
#include "analysis/growth.h"
#include "analysis/state.h"

#include <stdio.h>

static const struct state empty_state = {
    .when = {.time_us = UNKNOWN}, .reserved_bytes = UNKNOWN, .largest_free_block_bytes = UNKNOWN};

static void set_device_name(struct device_analysis *device, int id)
{
    static const char *const prefixes[] = {
        [DEVICE_GPU] = "gpu", [DEVICE_MANAGED] = "managed", [DEVICE_PINNED] = "pinned", [DEVICE_CPU] = "cpu"};
    device->id = id;
    device->kind = id >= 0               ? DEVICE_GPU
                   : id == CPU_DEVICE    ? DEVICE_CPU
                   : id == PINNED_DEVICE ? DEVICE_PINNED
                                         : DEVICE_MANAGED;
    int number = device->kind == DEVICE_GPU ? id : device->kind == DEVICE_MANAGED ? FIRST_MANAGED_DEVICE - id : 0;
    snprintf(device->name, sizeof device->name, "%s:%d", prefixes[device->kind], number);
}

void tracker_set_label(struct tracker *tracker, const struct device_description *label)
{
    tracker->device.label = *label;
    tracker->device.total_bytes = known_or(label->limit_bytes, label->gpu_bytes);
    tracker->selected = is_rank_selected(tracker->options, tracker->device.process->rank) &&
                        is_device_selected(tracker->options, &tracker->device);
}

struct tracker *tracker_create(const struct analysis_options *options, struct origins *origins,
                               const struct process *process, int id, const struct device_description *label,
                               const struct steps *earlier_steps)
{
    struct tracker *tracker = allocate_zeroed(1, sizeof *tracker);
    struct device_analysis *device = &tracker->device;
    device->process = process;
    set_device_name(device, id);
    device->peak_reserved_bytes = device->cross_check.logged_peak_bytes = UNKNOWN;
    device->peak = device->end = device->at_failure = empty_state;

    tracker->options = options;
    tracker->origins = origins;
    tracker->owners.by = options->by;
    tracker->sources.allowed_leaks = &options->allowed_leaks;

    tracker->steps = steps_copy(earlier_steps);
    tracker->timeline = (struct timeline){.device = device,
                                          .owners = &tracker->owners,
                                          .max_buckets = options->timeline_buckets,
                                          .max_shares = options->timeline_owners};
    tracker_set_label(tracker, label);
    untracked_init(&tracker->untracked, device);
    tracker->peak_changed = true;
    return tracker;
}

static void publish_peak(struct tracker *tracker)
{
    struct state *peak = &tracker->device.peak;
    bool is_before_the_log = peak->live_bytes && !peak->when.event;
    if (is_before_the_log && tracker->unowned_peak_bytes) {
        struct block rest = {.address = tracker->earlier_peak.serial, .bytes = tracker->unowned_peak_bytes};
        rest.origin.rows = rest.origin.cols = UNKNOWN;
        rest.owner = get_owner(&tracker->owners, &rest);
        block_table_add(&tracker->earlier_peak, &rest);
        tracker->unowned_peak_bytes = 0;
    }
    if (is_before_the_log)
        state_fill(peak, &tracker->earlier_peak, &(struct block_table){0}, VIEW_CURRENT, &tracker->owners, false);
    else
        state_fill(peak, &tracker->blocks, &tracker->regions, VIEW_SNAPSHOT, &tracker->owners,
                   tracker->options->keep_maps);
}

/* Growth that ends in a failure has not levelled off, whatever the program does afterwards. */
static void publish_growth(struct tracker *tracker)
{
    bool ends_in_failure = tracker->device.first_failure && tracker->growth_at_failure.status == GROWTH_STEADY;
    free(tracker->growth_at_end.contributors);
    tracker->growth_at_end = ends_in_failure ? (struct growth){0} : detect_growth(tracker);
    tracker->device.growth = ends_in_failure ? tracker->growth_at_failure : tracker->growth_at_end;
}

static void clear_results(struct device_analysis *device)
{
    if (device->leaked.usages != device->end.usages)
        state_clear(&device->leaked);
    state_clear(&device->end);
    free(device->samples);
}

void tracker_publish(struct tracker *tracker)
{
    const struct analysis_options *options = tracker->options;
    struct device_analysis *device = &tracker->device;
    if (!tracker->changed)
        return;
    tracker_commit_state(tracker);
    clear_results(device);
    device->samples = timeline_get_samples(&tracker->timeline, &device->sample_count);
    device->first_failure = NULL;
    for (size_t i = 0; !device->first_failure && i < device->failures_listed; i++)
        if (!is_handled_failure(&device->failures[i]))
            device->first_failure = &device->failures[i];
    if (!device->first_failure) {
        state_clear(&device->at_failure);
        device->at_failure = empty_state;
    }
    device->has_framework_cache = can_cache_hide_leak(tracker);
    publish_growth(tracker);
    device->marks = tracker->steps.marks;
    device->marks_listed = tracker->steps.marks_listed;
    device->mark_count = tracker->steps.mark_count;
    untracked_summarize(&tracker->untracked, device);

    if (tracker->peak_changed)
        publish_peak(tracker);
    state_fill(&device->end, &tracker->blocks, &tracker->regions, VIEW_CURRENT, &tracker->owners, options->keep_maps);
    device->leaked = get_leaked_state(&device->end, &tracker->blocks, &tracker->abandoned, &tracker->owners,
                                      &options->allowed_leaks);
    device->owners = tracker->owners.all;
    device->owner_count = tracker->owners.count;

    tracker->changed = tracker->peak_changed = false;
}

void tracker_destroy(struct tracker *tracker)
{
    struct device_analysis *device = &tracker->device;
    clear_results(device);
    free(device->failures);
    free(device->sizes);
    state_clear(&device->peak);
    state_clear(&device->at_failure);
    block_table_clear(&tracker->blocks);
    block_table_clear(&tracker->regions);
    block_table_clear(&tracker->earlier_peak);
    timeline_clear(&tracker->timeline);
    block_table_clear(&tracker->abandoned);
    free(tracker->growth_at_failure.contributors);
    free(tracker->growth_at_end.contributors);
    sources_clear(&tracker->sources);
    steps_clear(&tracker->steps);
    owners_clear(&tracker->owners);
    free(tracker);
}
