/* Every key here is documented in docs/tool.md, and stays for ever. */
#include "cli/format.h"
#include "readers/intern.h"
#include "views/describe.h"
#include "views/failures.h"
#include "views/model.h"
#include "views/report.h"
#include "views/trends.h"
#include "views/warnings.h"

#include <stdlib.h>

static void put_rank(json_object *object, const char *key, int rank)
{
    json_put_number(object, key, rank < 0 ? UNKNOWN : (uint64_t)rank);
}

void json_put_strings(json_object *object, const char *key, const char *const *messages, size_t count)
{
    json_object *array = json_put_array(object, key);
    for (size_t i = 0; i < count; i++)
        json_push(array, json_text(messages[i]));
}

static void put_messages(json_object *object, const char *key, struct messages messages)
{
    json_put_strings(object, key, messages.items, messages.count);
    free((void *)messages.items);
}

void json_put_defects(json_object *object, unsigned defects)
{
    json_object *array = json_put_array(object, "flaws");
    for (unsigned bit = 0; bit < DEFECT_COUNT; bit++)
        if (defects >> bit & 1)
            json_push(array, json_text(get_defect_key(bit)));
}

void json_push_warnings(json_object *array, const struct analysis *analysis)
{
    for (size_t i = 0; i < analysis->reading.notes.count; i++)
        json_push(array, json_text(analysis->reading.notes.messages[i]));
    struct messages warnings = list_warnings(analysis);
    for (size_t i = 0; i < warnings.count; i++)
        json_push(array, json_text(warnings.items[i]));
    free((void *)warnings.items);
}

void json_put_device(json_object *object, const struct device_analysis *device)
{
    json_put_text(object, "device", device ? device->name : NULL);
    put_rank(object, "rank", device ? device->process->rank : -1);
    json_put_number(object, "pid", device ? device->process->pid : UNKNOWN);
}

static void put_origin(json_object *object, const struct origin *origin)
{
    json_put_text(object, "site", origin->site);
    json_put_text(object, "tag", origin->tag);
    json_put_text(object, "shape", format_shape(origin));
    if (origin->depth)
        json_put_strings(object, "stack", origin->frames, origin->depth);
    else
        json_put(object, "stack", NULL);
}

void json_put_owner(json_object *object, const struct owner *owner)
{
    json_put_text(object, "name", format_owner_label(owner));
    put_origin(object, &owner->origin);
    json_put_text(object, "function", owner->function);
    json_put_text(object, "module", owner->module);
}

static void put_callers(json_object *parent, struct callers callers, size_t top)
{
    json_object *array = json_put_array(parent, "callers");
    for (size_t i = 0; i < vram_min(callers.count, top); i++) {
        const struct frame *frame = callers.items[i].frame;
        json_object *object = json_push_object(array);
        json_put_text(object, "name", escape_text(frame->text));
        json_put_text(object, "site", place_of(frame));
        json_put_text(object, "function", frame->function);
        json_put_text(object, "module", frame->module);
        json_put_number(object, "bytes", callers.items[i].bytes);
        json_put_number(object, "blocks", callers.items[i].blocks);
        put_callers(object, callers.items[i].callers, top);
    }
}

static json_object *timestamp_to_json(const struct device_analysis *device, struct timestamp when)
{
    json_object *object = json_object_new_object();
    json_put_number(object, "event", when.event);
    json_put_number(object, "time_us", device->timed ? when.time_us : UNKNOWN);
    return object;
}

static void put_state(json_object *parent, const char *key, const struct device_analysis *device,
                      const struct state *state, size_t top)
{
    json_object *object = json_put_object(parent, key);
    json_put(object, "when", timestamp_to_json(device, state->when));
    json_put_number(object, "live_bytes", state->live_bytes);
    json_put_number(object, "blocks", state->live_blocks);
    json_put_number(object, "reserved_bytes", state->reserved_bytes);
    json_put_number(object, "largest_hole_bytes", state->largest_free_block_bytes);
    json_put_number(object, "graph_bytes", state->graph_bytes);
    json_object *kinds = json_put_array(object, "kinds");
    for (size_t i = 0; i < state->kind_count; i++) {
        json_object *kind = json_push_object(kinds);
        json_put_text(kind, "kind", state->kinds[i].kind);
        json_put_number(kind, "bytes", state->kinds[i].bytes);
        json_put_number(kind, "blocks", state->kinds[i].blocks);
    }
    json_put_number(object, "owner_count", state->usage_count);
    json_object *owners = json_put_array(object, "owners");
    for (size_t i = 0; i < vram_min(state->usage_count, top); i++) {
        json_object *owner = json_push_object(owners);
        json_put_owner(owner, state->usages[i].owner);
        json_put_number(owner, "bytes", state->usages[i].bytes);
        json_put_number(owner, "blocks", state->usages[i].blocks);
        put_callers(owner, state->usages[i].callers, top);
    }
}

static void put_failures(json_object *parent, const struct device_analysis *device)
{
    json_put_number(parent, "failure_count", device->failure_count);
    json_object *failures = json_put_array(parent, "failures");
    for (size_t i = 0; i < device->failures_listed; i++) {
        const struct failed_request *failed = &device->failures[i];
        struct explanation explanation = explain_failure(device, failed);
        json_object *object = json_push_object(failures);
        json_put_number(object, "bytes", failed->bytes);
        json_put_text(object, "cause", failed->failure.cause);
        json_put_bool(object, "inferred", failed->failure.inferred);
        json_put_bool(object, "quiet", failed->failure.quiet);
        json_put_bool(object, "recovered", failed->is_recovered);
        json_put_bool(object, "from_growth", failed == device->first_failure && is_failure_from_growth(device));
        json_put(object, "when", timestamp_to_json(device, failed->when));
        put_origin(object, &failed->origin);
        json_put_number(object, "live_bytes", failed->live_bytes);
        json_put_number(object, "reserved_bytes", failed->reserved_bytes);
        json_put_number(object, "free_bytes", failed->free_bytes);
        json_put_number(object, "largest_hole_bytes", failed->failure.largest_free_block_bytes);
        json_put_number(object, "outside_bytes", failed->failure.untracked_bytes);
        json_put_text(object, "explanation", explanation.cause);
        json_put_text(object, "remedy", explanation.suggestion);
    }
}

static void put_step_rate(json_object *object, int64_t bytes_per_step, int64_t bytes, uint64_t rising_steps)
{
    json_put(object, "bytes_per_step", json_object_new_int64(bytes_per_step));
    json_put(object, "bytes", json_object_new_int64(bytes));
    json_put_number(object, "rising_steps", rising_steps);
}

static void put_time_rate(json_object *object, const struct device_analysis *device, uint64_t bytes,
                          double bytes_per_tick)
{
    json_put_number(object, "bytes", bytes);
    json_put_number(object, "bytes_per_second",
                    device->timed ? (uint64_t)round_rate(get_bytes_per_second(&device->growth, bytes_per_tick))
                                  : UNKNOWN);
}

static void put_contributors(json_object *parent, const struct device_analysis *device, size_t count, bool is_per_step)
{
    json_object *owners = json_put_array(parent, "owners");
    for (size_t i = 0; i < count; i++) {
        const struct contributor *it = &device->growth.contributors[i];
        json_object *object = json_push_object(owners);
        json_put_owner(object, it->owner);
        json_put_text(object, "called_by", format_call_chain(&it->callers));
        if (is_per_step)
            put_step_rate(object, round_rate(it->bytes_per_tick), (int64_t)it->bytes, it->rising_steps);
        else
            put_time_rate(object, device, it->bytes, it->bytes_per_tick);
    }
}

/* One result, per step under "growth" and per second under "floor". */
static void put_growth(json_object *parent, const struct device_analysis *device, size_t top)
{
    static const char *const statuses[] = {"none", "unknown", "steady"};
    const struct growth *growth = &device->growth;
    bool is_steady = has_steady_growth(device), has_step_rate = is_steady && growth->is_per_step;
    size_t count = is_steady ? vram_min(growth->contributor_count, top) : 0;
    json_put_text(parent, "growth_status", statuses[growth->status]);
    json_put(parent, "growth", NULL);
    json_put(parent, "floor", NULL);
    if (growth->steps) {
        json_object *object = json_put_object(parent, "growth");
        int64_t mean_bytes = round_rate((double)llabs(growth->net_bytes) / (double)growth->steps);
        json_put_text(object, "mark", growth->mark);
        json_put_number(object, "steps", growth->steps);
        put_step_rate(object,
                      has_step_rate           ? round_rate(growth->bytes_per_tick)
                      : growth->net_bytes < 0 ? -mean_bytes
                                              : mean_bytes,
                      growth->net_bytes, growth->rising_steps);
        json_put_bool(object, "steady", has_step_rate);
        put_contributors(object, device, has_step_rate ? count : 0, true);
    }
    if (growth->tick_count) {
        json_object *object = json_put_object(parent, "floor");
        json_put_bool(object, "rising", is_steady);
        json_put(object, "from", timestamp_to_json(device, growth->from));
        json_put(object, "to", timestamp_to_json(device, growth->to));
        json_put_number(object, "from_bytes", growth->from_bytes);
        json_put_number(object, "to_bytes", growth->to_bytes);
        put_time_rate(object, device, is_steady ? growth->bytes : 0, is_steady ? growth->bytes_per_tick : 0);
        put_contributors(object, device, count, false);
    }
}

static json_object *untracked_to_json(const struct untracked_history *untracked)
{
    if (untracked->peak.bytes == UNKNOWN)
        return NULL;
    json_object *object = json_object_new_object();
    json_put_number(object, "peak_bytes", untracked->peak.bytes);
    json_put_number(object, "first_bytes", untracked->first.bytes);
    json_put_number(object, "last_bytes", untracked->last.bytes);
    json_put_number(object, "peak_own_bytes", untracked->peak.own_bytes);
    json_put_number(object, "peak_others_bytes", untracked->peak.others_bytes);
    json_put_bool(object, "grows", untracked->grows);
    json_put_number(object, "bytes_per_step",
                    untracked->bytes_per_step ? (uint64_t)untracked->bytes_per_step : UNKNOWN);
    json_put_bool(object, "inferred", untracked->inferred);
    return object;
}

static void put_sizes(json_object *parent, const struct device_analysis *device)
{
    json_object *sizes = json_put_array(parent, "sizes");
    for (size_t i = 0; i < device->size_count; i++) {
        const struct size_class *class = &device->sizes[i];
        json_object *object = json_push_object(sizes);
        json_put_number(object, "up_to_bytes", class->up_to_bytes);
        json_put_number(object, "allocations", class->allocations);
        json_put_number(object, "bytes", class->bytes);
        json_put_number(object, "mean_lifetime_events", get_mean_lifetime(class, class->lifetime_events));
        json_put_number(object, "mean_lifetime_us",
                        device->timed ? get_mean_lifetime(class, class->lifetime_us) : UNKNOWN);
    }
}

static void put_short_lived(json_object *parent, const struct device_analysis *device, size_t top)
{
    json_object *array = json_put_array(parent, "short_lived");
    size_t count;
    const struct owner **owners = list_short_lived_owners(device, &count);
    for (size_t i = 0; i < vram_min(count, top); i++) {
        json_object *object = json_push_object(array);
        json_put_owner(object, owners[i]);
        json_put_number(object, "bytes", owners[i]->short_lived_bytes);
        json_put_number(object, "blocks", owners[i]->short_lived);
    }
    free((void *)owners);
}

static json_object *device_to_json(const struct device_analysis *device, size_t top)
{
    json_object *object = json_object_new_object();
    json_put_device(object, device);
    json_put_number(object, "process", device->process->index);
    json_put_text(object, "partition", device->label.partition);
    json_put_text(object, "card_name", device->label.gpu_name);
    json_put_text(object, "uuid", device->label.uuid);
    json_put_number(object, "card_bytes", device->label.gpu_bytes);
    json_put_number(object, "limit_bytes", device->label.limit_bytes);
    json_put_number(object, "allocations", device->allocations);
    json_put_number(object, "older_allocations", device->older_blocks);
    json_put_number(object, "frees", device->frees);
    json_put_number(object, "unmatched_frees", device->unmatched_frees);
    json_put_number(object, "missing_frees", device->missing_frees);
    json_put_number(object, "allocated_bytes", device->allocated_bytes);
    json_put_number(object, "peak_live_bytes", device->peak.live_bytes);
    json_put_number(object, "live_at_end_bytes", device->end.live_bytes);
    json_put_number(object, "leaked_bytes",
                    has_clean_exit(device) && !device->has_framework_cache ? device->leaked.live_bytes : UNKNOWN);
    json_put_number(object, "device_synchronizations", device->synchronizations);
    json_put_number(object, "peak_reserved_bytes", get_peak_reserved_bytes(device));
    json_put_number(object, "peak_graph_bytes", device->peak_graph_bytes);
    json_put_number(object, "driver_allocations",
                    get_peak_reserved_bytes(device) == UNKNOWN ? UNKNOWN : device->reserves);
    json_put_number(object, "marks", device->mark_count);
    json_put_defects(object, device->defects);
    json_put_number(object, "earlier_failure_count", device->earlier_failures);
    put_failures(object, device);
    put_state(object, "at_peak", device, &device->peak, top);
    put_state(object, "at_end", device, &device->end, top);
    if (device->first_failure)
        put_state(object, "at_failure", device, &device->at_failure, top);
    else
        json_put(object, "at_failure", NULL);
    put_growth(object, device, top);
    json_put(object, "outside", untracked_to_json(&device->untracked));
    put_sizes(object, device);
    put_short_lived(object, device, top);
    return object;
}

static json_object *process_to_json(const struct process *process)
{
    json_object *object = json_object_new_object();
    json_put_text(object, "input", process->input);
    json_put_text(object, "format", get_format_name(process->format));
    json_put_number(object, "level", process->format == FORMAT_VRAM ? (uint64_t)process->level : UNKNOWN);
    json_put_text(object, "program", process->program);
    json_put_text(object, "host", process->host);
    json_put_number(object, "pid", process->pid);
    put_rank(object, "rank", process->rank);
    json_put_bool(object, "starts_mid_run", process->starts_mid_run);
    json_put_bool(object, "complete", process->complete);
    json_put_bool(object, "running", process->running);
    json_put_bool(object, "preloaded", process->preloaded);
    return object;
}

static json_object *make_device_reference(const struct device_analysis *device)
{
    if (!device)
        return NULL;
    json_object *object = json_object_new_object();
    json_put_device(object, device);
    return object;
}

static json_object *imbalance_to_json(const struct analysis *analysis)
{
    if (!analysis->heaviest)
        return NULL;
    json_object *object = json_object_new_object();
    json_put(object, "heaviest", make_device_reference(analysis->heaviest));
    json_put_number(object, "highest_peak_bytes", analysis->heaviest->peak.live_bytes);
    json_put_number(object, "mean_peak_bytes", analysis->mean_peak_bytes);
    json_put_number(object, "lowest_peak_bytes", analysis->lightest->peak.live_bytes);
    return object;
}

static void put_job(json_object *report, const struct analysis *analysis)
{
    json_put(report, "imbalance", imbalance_to_json(analysis));
    json_put(report, "failed_first", make_device_reference(analysis->failed_first));
    json_put_number(report, "missing_rank_count", analysis->missing_rank_count);
    json_object *ranks = json_put_array(report, "missing_ranks");
    for (size_t i = 0; i < analysis->missing_ranks_listed; i++)
        json_push(ranks, json_object_new_int(analysis->missing_ranks[i]));
    json_object *jobs = json_put_array(report, "job_limits");
    for (size_t i = 0; i < analysis->job_limit_count; i++) {
        const struct job_limit *job = &analysis->job_limits[i];
        json_object *object = json_push_object(jobs);
        json_put_text(object, "name", job->name);
        json_put_text(object, "uuid", job->uuid);
        json_put_number(object, "limit_bytes", job->limit_bytes);
        json_put_number(object, "peak_bytes", job->peak_bytes);
        json_put_number(object, "latest_bytes", job->latest_bytes);
        json_put_number(object, "processes", job->max_process_count);
    }
    json_object *gpus = json_put_array(report, "overcommitted_cards");
    for (size_t i = 0; i < analysis->overcommit_count; i++) {
        const struct overcommit *gpu = &analysis->overcommits[i];
        json_object *object = json_push_object(gpus);
        json_put_text(object, "host", gpu->host);
        json_put_text(object, "uuid", gpu->uuid);
        json_put_number(object, "card_bytes", gpu->gpu_bytes);
        json_put_number(object, "caps_bytes", gpu->limit_sum_bytes);
        json_put_number(object, "processes", gpu->process_count);
    }
}

struct listing {
    const struct analysis *analysis;
    size_t top;
};

static json_object *make_device_item(const void *context, size_t index)
{
    const struct listing *listing = context;
    return device_to_json(listing->analysis->devices[index], listing->top);
}

void print_report_json(const struct analysis *analysis, uint64_t top)
{
    const struct reading *reading = &analysis->reading;
    json_object *report = json_object_new_object();
    struct diagnosis diagnosis = diagnose_run(analysis);
    json_object *diagnosis_object = json_put_object(report, "diagnosis");
    json_put_text(diagnosis_object, "severity", get_severity_name(diagnosis.severity));
    json_put_text(diagnosis_object, "headline", diagnosis.headline);
    json_put_device(diagnosis_object, diagnosis.device);
    json_put_bool(report, "complete", analysis->complete);
    json_object *processes = json_put_array(report, "processes");
    for (size_t i = 0; i < reading->process_count; i++)
        json_push(processes, process_to_json(reading->processes[i]));
    put_job(report, analysis);
    json_put_number(report, "damaged_lines", reading->notes.malformed_line_count);
    json_put_defects(report, analysis->defects);
    json_push_warnings(json_put_array(report, "warnings"), analysis);
    put_messages(report, "notes", list_log_limitations(analysis));
    const struct listing listing = {analysis, get_row_limit(top, JSON_OWNERS)};
    json_write_with_list(stdout, &(struct json_list){"devices", analysis->device_count, make_device_item, &listing},
                         report);
}
