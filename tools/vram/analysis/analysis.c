/* Hands each event to its device's tracker, and gathers the results. */
#include "analysis/analysis.h"

#include "analysis/filters.h"
#include "analysis/job_limits.h"
#include "analysis/jobs.h"
#include "analysis/ranks.h"
#include "analysis/tracker.h"
#include "base/text.h"

#include <inttypes.h>

/* A log describes every device, and most are never used. */
struct known_device {
    int id;
    struct device_description label;
    bool has_calls;
    struct tracker *tracker; /* from its first event on */
};

struct tracked_process {
    struct known_device *devices;
    size_t device_count;
    size_t gpus_in_use;
    bool has_earlier_peak;
    struct steps steps; /* its marks, for devices that it has not used yet */
};

struct pass {
    struct origins origins;
    struct tracked_process *processes;
    size_t process_count;
    bool *tags_seen;
    char *error;
    bool has_overflowed;
};

static struct tracked_process *get_tracked_process(struct pass *pass, const struct process *process)
{
    while (pass->process_count <= process->index)
        APPEND(pass->processes, pass->process_count, (struct tracked_process){0});
    return &pass->processes[process->index];
}

static struct known_device *get_device(struct tracked_process *process, int id)
{
    for (size_t i = 0; i < process->device_count; i++)
        if (process->devices[i].id == id)
            return &process->devices[i];
    struct known_device device = {id, {.gpu_bytes = UNKNOWN, .limit_bytes = UNKNOWN, .growth = true}, false, NULL};
    APPEND(process->devices, process->device_count, device);
    return &process->devices[process->device_count - 1];
}

static void broadcast_event(const struct analysis_options *options, struct tracked_process *process,
                            const struct event *event)
{
    for (size_t i = 0; i < process->device_count; i++) {
        struct tracker *tracker = process->devices[i].tracker;
        if (tracker && event->kind == EVENT_MARK)
            tracker_mark(tracker, event, process->gpus_in_use > 1);
        else if (tracker)
            tracker_clear_blocks(tracker, event);
    }
    if (event->kind != EVENT_MARK)
        return;
    steps_record_mark(&process->steps, &(struct sources){0}, options, event, &(struct state){.when.time_us = UNKNOWN},
                      false);
    if (options->observe && is_rank_selected(options, event->process->rank))
        options->observe(options->context, event, NULL, NULL);
}

static struct tracker *get_tracker(struct analysis *analysis, struct tracked_process *process,
                                   struct known_device *device, const struct event *event)
{
    if (!device->tracker)
        device->tracker = tracker_create(&analysis->options, &analysis->pass->origins, event->process, device->id,
                                         &device->label, &process->steps);
    return device->tracker;
}

/* The log gives a GPU's sample under its first partition only. */
static void forward_sample_to_partitions(struct analysis *analysis, struct tracked_process *process,
                                         const struct known_device *first, const struct event *event)
{
    for (struct known_device *device = process->devices; device < process->devices + process->device_count; device++)
        if (device != first && device->id >= 0 && first->label.uuid && device->label.uuid == first->label.uuid)
            tracker_consume(get_tracker(analysis, process, device, event), event);
}

static void dispatch_device_event(struct analysis *analysis, struct tracked_process *process, const struct event *event)
{
    struct pass *pass = analysis->pass;
    struct known_device *device = get_device(process, event->device);
    if (event->kind == EVENT_DEVICE) {
        device->label = *event->label;
        if (device->tracker)
            tracker_set_label(device->tracker, event->label);
        return;
    }
    if (event->kind == EVENT_UNTRACKED)
        forward_sample_to_partitions(analysis, process, device, event);
    if (event->kind == EVENT_ALLOCATE && analysis->options.tags.count)
        record_tag_match(&analysis->options.tags, pass->tags_seen, event->tag);
    if (event->kind == EVENT_ALLOCATE && !device->has_calls) {
        device->has_calls = true;
        process->gpus_in_use += event->device >= 0;
    }
    process->has_earlier_peak |= event->kind == EVENT_PEAK && !analysis->options.tags.count;
    if (tracker_consume(get_tracker(analysis, process, device, event), event))
        return;
    pass->has_overflowed = true;
    free(pass->error);
    pass->error = allocate_formatted("%s, line %" PRIu64 ": a block of %" PRIu64
                                     " bytes makes over 8 EiB live on one device, so the log is damaged.",
                                     vram_escape_string(event->process->input).text, event->line, event->bytes);
}

static void consume_event(void *context, const struct event *event)
{
    struct analysis *analysis = context;
    if (analysis->pass->has_overflowed)
        return;
    struct tracked_process *process = get_tracked_process(analysis->pass, event->process);
    if (event->kind == EVENT_MARK || event->kind == EVENT_CLEAR)
        broadcast_event(&analysis->options, process, event);
    else
        dispatch_device_event(analysis, process, event);
}

static void show_progress(void *context, uint64_t bytes_done, uint64_t bytes_total)
{
    const struct analysis *analysis = context;
    analysis->options.progress(bytes_done, bytes_total);
}

void analysis_begin(struct analysis *analysis, const struct analysis_options *options)
{
    *analysis = (struct analysis){
        .options = *options,
        .reading = {.sink = {consume_event, analysis}, .progress = options->progress ? show_progress : NULL},
        .pass = allocate_zeroed(1, sizeof *analysis->pass),
    };
    analysis->pass->tags_seen = allocate_zeroed(options->tags.count, sizeof(bool));
}

static char *explain_no_devices(const struct analysis *analysis)
{
    const struct analysis_options *options = &analysis->options;
    const struct pass *pass = analysis->pass;
    char names[256];
    struct vram_text list = vram_text_init(names, sizeof names);
    bool any_events = false, any_selected = false, any_tags = false;
    for (size_t p = 0; p < pass->process_count; p++) {
        for (size_t i = 0; i < pass->processes[p].device_count; i++) {
            const struct tracker *tracker = pass->processes[p].devices[i].tracker;
            if (!tracker)
                continue;
            any_events |= !tracker->selected || tracker->device.end.when.event;
            any_selected |= tracker->selected && tracker->device.end.when.event;
            any_tags |= tracker->device.has_tags;
            if (!tracker->selected && !strstr(names, tracker->device.name))
                vram_text_append(&list, "%s%s", list.length ? ", " : "", tracker->device.name);
        }
    }
    if (!any_events && analysis->reading.process_count && analysis->reading.processes[0]->preloaded)
        return allocate_formatted("the program loaded the CUDA driver, but no allocation was seen. " WHY_NO_ALLOCATION);
    if (options->ranks.count && !any_selected)
        return allocate_formatted("no events are from the rank that --rank names%s. Leave it out to list the ranks.",
                                  options->devices.count ? ", on that device" : "");
    if (options->devices.count && !any_selected && list.length)
        return allocate_formatted("no events are on the device that --device names. The others are: %s.", names);
    if (options->tags.count && any_tags)
        return allocate_formatted("no block has a tag that --tag names. List them with: vram report LOG --by tag");
    if (options->tags.count && any_selected)
        return allocate_formatted("the log has no tags for --tag to match. They need vram_tag_push and VRAM_TRACE=2.");
    return allocate_formatted("the log has no allocations, frees or failures.");
}

static bool has_events(const struct device_analysis *device)
{
    return device->allocations || device->frees || device->failure_count || device->earlier_failures ||
           device->peak.live_bytes;
}

static bool has_tagged_allocation(const struct analysis *analysis)
{
    for (size_t i = 0; i < analysis->device_count; i++)
        if (analysis->devices[i]->allocations)
            return true;
    return false;
}

static void record_defects(struct analysis *analysis, unsigned defects, const struct process *process,
                           const struct device_analysis *device)
{
    analysis->defects |= defects;
    for (; defects; defects &= defects - 1) {
        struct affected *affected = &analysis->affected[__builtin_ctz(defects)];
        if (!affected->process_count++)
            *affected = (struct affected){process, device, 1};
    }
}

static void publish_process(struct analysis *analysis, const struct process *process)
{
    const struct tracked_process *tracked = get_tracked_process(analysis->pass, process);
    unsigned process_defects = get_process_defects(process, tracked->has_earlier_peak), noted = 0;
    for (size_t i = 0; analysis->options.tags.count && i < tracked->device_count; i++)
        process_defects |= tracked->devices[i].tracker && tracked->devices[i].tracker->lost_tags ? DEFECT_LOST_TAGS : 0;
    for (size_t i = 0; i < tracked->device_count; i++) {
        struct tracker *tracker = tracked->devices[i].tracker;
        if (!tracker || !has_events(&tracker->device))
            continue;
        tracker_publish(tracker);
        unsigned device_defects = get_event_defects(&tracker->device);
        tracker->device.defects = device_defects | process_defects;
        record_defects(analysis, device_defects & ~noted, process, &tracker->device);
        noted |= device_defects;
        APPEND(analysis->devices, analysis->device_count, &tracker->device);
    }
    record_defects(analysis, process_defects & ~noted, process, NULL);
    analysis->complete &= process->complete;
}

static void clear_results(struct analysis *analysis)
{
    free((void *)analysis->devices);
    free(analysis->unmatched_filters);
    free(analysis->jobs);
    free(analysis->missing_ranks);
    free(analysis->overcommits);
    free(analysis->job_limits);
    memset(&analysis->error, 0, sizeof *analysis - offsetof(struct analysis, error));
    analysis->complete = true;
}

bool analysis_refresh(struct analysis *analysis)
{
    struct pass *pass = analysis->pass;
    clear_results(analysis);
    for (size_t i = 0; i < analysis->reading.process_count; i++)
        if (is_rank_selected(&analysis->options, analysis->reading.processes[i]->rank))
            publish_process(analysis, analysis->reading.processes[i]);

    bool nothing_left = !analysis->device_count || (analysis->options.tags.count && !has_tagged_allocation(analysis));
    if (!pass->has_overflowed) {
        free(pass->error);
        pass->error = nothing_left ? explain_no_devices(analysis) : NULL;
    }
    analysis->error = analysis->reading.error ? analysis->reading.error : pass->error;
    if (analysis->error)
        return false;

    compare_ranks(analysis);
    find_jobs(analysis);
    merge_job_limits(analysis);
    find_unmatched_filters(analysis, pass->tags_seen);
    record_defects(analysis,
                   (analysis->reading.notes.unread_count ? DEFECT_UNREAD_FILE : 0) |
                       (analysis->missing_rank_count ? DEFECT_MISSING_RANKS : 0) |
                       (analysis->job_count > 1 ? DEFECT_MIXED_JOBS : 0),
                   NULL, NULL);
    return true;
}

bool analyze_logs(struct analysis *analysis, const struct analysis_options *options, char *const *paths,
                  size_t path_count)
{
    analysis_begin(analysis, options);
    read_logs(&analysis->reading, paths, path_count);
    return analysis_refresh(analysis);
}

void analysis_clear(struct analysis *analysis)
{
    struct pass *pass = analysis->pass;
    clear_results(analysis);
    for (size_t p = 0; p < pass->process_count; p++) {
        struct tracked_process *process = &pass->processes[p];
        for (size_t i = 0; i < process->device_count; i++)
            if (process->devices[i].tracker)
                tracker_destroy(process->devices[i].tracker);
        free(process->devices);
        steps_clear(&process->steps);
    }
    origins_clear(&pass->origins);
    free(pass->tags_seen);
    free(pass->processes);
    free(pass->error);
    free(pass);
    reading_clear(&analysis->reading);
}

const char *get_logged_setting(const struct process *process, const char *variable)
{
    for (size_t i = 0; i < process->setting_count; i++)
        if (strcmp(process->settings[i].variable, variable) == 0)
            return process->settings[i].value;
    return NULL;
}

bool is_partition(const struct device_analysis *device)
{
    const struct device_description *label = &device->label;
    return (label->partition && *label->partition) ||
           (label->limit_bytes != UNKNOWN && get_logged_setting(device->process, "VRAM_PARTITIONS"));
}
