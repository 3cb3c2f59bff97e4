#include "views/model.h"

#include "cli/format.h"
#include "util/memory.h"
#include "views/failures.h"
#include "views/ranks.h"
#include "views/trends.h"
#include "views/warnings.h"

const char *get_severity_name(enum severity severity)
{
    static const char *const names[] = {"neutral", "good", "warning", "error"};
    return names[severity];
}

const struct state *get_end_state(const struct device_analysis *device)
{
    return has_clean_exit(device) || device->abandoned_bytes ? &device->leaked : &device->end;
}

const char *get_end_label(const struct device_analysis *device)
{
    return get_end_state(device) == &device->leaked ? "Never freed" : "Live at end";
}

static const char *format_device_suffix(const struct analysis *analysis, const struct device_analysis *device)
{
    return analysis->device_count > 1 ? format_string(" on %s", format_device_title(analysis, device)) : "";
}

static const char *format_failure_headline(const struct analysis *analysis, const struct device_analysis *device)
{
    const char *title = format_device_title(analysis, device);
    if (!device->first_failure)
        return format_string("%s failed on %s", format_quantity(device->earlier_failures, "request"), title);
    if (is_failure_from_growth(device))
        return format_string("Steady growth ran %s out of memory", title);
    const char *cause = device->first_failure->failure.cause;
    bool is_shortage = strcmp(cause, "unknown") != 0 && strcmp(cause, "injected") != 0;
    return format_string("%s on %s", is_shortage ? "Out of memory" : "A request failed", title);
}

/* For a run with no failure and no growth. Only a log with no defect gets SEVERITY_GOOD. */
static struct diagnosis diagnose_end(const struct analysis *analysis, const struct device_analysis *focus)
{
    const struct device_analysis *largest = focus;
    const char *no_failure = "Nothing ran out";
    bool has_unknown_increase = false;
    for (size_t i = 0; i < analysis->device_count; i++) {
        const struct device_analysis *device = analysis->devices[i];
        largest = get_end_state(device)->live_bytes > get_end_state(largest)->live_bytes ? device : largest;
        no_failure = device->handled_failure_count ? "Nothing ran out unexpectedly" : no_failure;
        has_unknown_increase |= has_suspected_growth(device) || device->has_framework_cache;
    }
    const struct state *end = get_end_state(largest);
    const struct process *truncated = analysis->affected[__builtin_ctz(DEFECT_TRUNCATED)].process;
    struct diagnosis diagnosis = {SEVERITY_WARNING, no_failure, focus};
    if (analysis->defects & DEFECT_RUNNING)
        diagnosis = (struct diagnosis){SEVERITY_NEUTRAL, "The job is still running", focus};
    else if (truncated)
        diagnosis.headline = truncated->expects_trailer ? "The run did not end cleanly" : "The log is truncated";
    else if (analysis->missing_rank_count)
        diagnosis.headline = "Not every rank left a log";
    else if (end->live_blocks && end == &largest->leaked)
        diagnosis.headline = format_string("%s was never freed%s", format_size(end->live_bytes),
                                           format_device_suffix(analysis, largest));
    else if (analysis->defects)
        diagnosis.headline = "The logs do not show the whole of one run";
    else if (end->live_blocks || has_unknown_increase)
        diagnosis.severity = SEVERITY_NEUTRAL;
    else
        diagnosis = (struct diagnosis){
            SEVERITY_GOOD,
            format_string("%s, and nothing %sleaked", no_failure, analysis->options.allowed_leaks.count ? "else " : ""),
            focus};
    return diagnosis;
}

struct diagnosis diagnose_run(const struct analysis *analysis)
{
    const struct device_analysis *focus = get_focus_device(analysis);
    if (count_unhandled_failures(focus))
        return (struct diagnosis){SEVERITY_ERROR, format_failure_headline(analysis, focus), focus};
    if (has_steady_growth(focus))
        return (struct diagnosis){SEVERITY_WARNING,
                                  format_string("Memory grows steadily%s, from %s",
                                                format_device_suffix(analysis, focus),
                                                describe_contributor(focus->growth.contributors)),
                                  focus};
    if (format_untracked_warning(analysis))
        return (struct diagnosis){SEVERITY_WARNING, "The GPU is filling up outside the log's blocks", focus};
    return diagnose_end(analysis, focus);
}

struct messages list_warnings(const struct analysis *analysis)
{
    struct messages warnings = list_completeness_warnings(analysis);
    add_message(&warnings, format_untracked_warning(analysis));
    add_rank_warnings(&warnings, analysis);
    return warnings;
}

/* Does nothing if `value` and `detail` are NULL. */
static void add_fact(struct facts *facts, enum severity severity, const char *label, const char *value,
                     const char *detail)
{
    if (value || detail)
        APPEND(facts->items, facts->count, ((struct fact){severity, label, value, detail}));
}

static bool is_duplicate_failure(const struct failed_request *a, const struct failed_request *b)
{
    return strcmp(a->failure.cause, b->failure.cause) == 0 && is_handled_failure(a) == is_handled_failure(b) &&
           a->origin.site == b->origin.site && (a->origin.site || a->bytes == b->bytes);
}

/* Counts `failed` and its later duplicates. Returns 0 if it duplicates an earlier failure. */
static size_t count_duplicates(const struct device_analysis *device, const struct failed_request *failed)
{
    size_t count = 0;
    for (const struct failed_request *it = device->failures; it < device->failures + device->failures_listed; it++) {
        if (is_duplicate_failure(it, failed) && it < failed)
            return 0;
        count += is_duplicate_failure(it, failed);
    }
    return count;
}

static void add_failure(struct facts *facts, const struct device_analysis *device, const struct failed_request *failed,
                        size_t count)
{
    struct explanation explanation = explain_failure(device, failed);
    const char *request = join_strings(explanation.request, " ",
                                       count > 1 ? format_string("%s more like it.", format_count(count - 1)) : NULL);
    if (is_handled_failure(failed)) {
        add_fact(facts, SEVERITY_NEUTRAL, failed->is_recovered ? "Recovered" : "Expected", NULL, request);
        return;
    }
    const char *cause = failed == device->first_failure && is_failure_from_growth(device)
                            ? "growth"
                            : escape_text(failed->failure.cause);
    add_fact(facts, SEVERITY_ERROR, "Failure", NULL, request);
    add_fact(facts, SEVERITY_NEUTRAL, "  Cause", format_string("%s.", cause), explanation.cause);
    add_fact(facts, SEVERITY_NEUTRAL, "  Suggestion", NULL, explanation.suggestion);
}

struct facts list_failure_facts(const struct device_analysis *device, size_t max_count)
{
    struct facts facts = {0};
    uint64_t unlisted_count = device->failure_count;
    for (int is_handled = 0; is_handled <= 1; is_handled++) {
        for (size_t i = 0; max_count && i < device->failures_listed; i++) {
            const struct failed_request *failed = &device->failures[i];
            size_t count = is_handled_failure(failed) == is_handled ? count_duplicates(device, failed) : 0;
            if (count)
                add_failure(&facts, device, failed, count);
            unlisted_count -= count;
            max_count -= count != 0;
        }
    }
    if (unlisted_count)
        add_fact(
            &facts, device->first_failure ? SEVERITY_ERROR : SEVERITY_NEUTRAL, "Failures", NULL,
            format_string("%s more, of %s in all", format_count(unlisted_count), format_count(device->failure_count)));
    if (device->earlier_failures)
        add_fact(&facts, SEVERITY_ERROR, "Failures", NULL,
                 format_string("%s before the log's start", format_count(device->earlier_failures)));
    return facts;
}

/* "(7,690,048 bytes)" after a size that is rounded, and otherwise NULL. */
static const char *format_byte_count(uint64_t bytes)
{
    return bytes < VRAM_KIB ? NULL : format_string("(%s)", format_quantity(bytes, "byte"));
}

static void add_peak(struct facts *facts, const struct device_analysis *device)
{
    const struct state *peak = &device->peak;
    if (!peak->live_bytes) {
        add_fact(facts, SEVERITY_NEUTRAL, "Peak", device->defects & DEFECTS_HIDING_EVENTS ? "unknown" : "0 B", NULL);
        return;
    }
    add_fact(facts, SEVERITY_NEUTRAL, "Peak",
             format_string("%s%s", get_peak_qualifier(device), format_size(peak->live_bytes)),
             join_strings(join_strings(format_byte_count(peak->live_bytes), ", ", format_peak_share(device)), ", ",
                          format_string("at %s", format_timestamp(device, peak->when))));
    add_fact(facts, SEVERITY_NEUTRAL, "  Of which", NULL, describe_kinds(peak));
}

static void add_end(struct facts *facts, const struct device_analysis *device)
{
    const struct state *end = get_end_state(device);
    bool is_leak = end == &device->leaked;
    const char *detail = end->block_count
                             ? join_strings(format_byte_count(end->live_bytes), " ",
                                            format_string("in %s", format_quantity(end->live_blocks, "block")))
                             : NULL;
    const char *excluded = is_leak ? describe_excluded_leaks(&device, 1) : NULL;
    detail = join_strings(detail, ", ", excluded ? format_string("besides %s", excluded) : NULL);
    if (device->abandoned_bytes)
        detail = join_strings(detail, "; ",
                              format_string("a reset or exec released %s", format_size(device->abandoned_bytes)));
    add_fact(facts, is_leak && end->block_count ? SEVERITY_WARNING : SEVERITY_NEUTRAL, get_end_label(device),
             end->block_count ? format_size(end->live_bytes) : "nothing", detail);
}

static void add_reserved(struct facts *facts, const struct device_analysis *device)
{
    const char *detail = "at most";
    if (get_reserved_ratio(device) > 0)
        detail = format_string("%s, %.2f x the peak", detail, get_reserved_ratio(device));
    if (device->reserves)
        detail = format_string("%s, in %s", detail, format_quantity(device->reserves, "driver allocation"));
    add_fact(facts, SEVERITY_NEUTRAL, "Reserved", format_size(get_peak_reserved_bytes(device)), detail);
    if (device->has_framework_regions && device->peak.reserved_bytes != UNKNOWN)
        add_fact(facts, SEVERITY_NEUTRAL, "Cache",
                 format_size(saturating_subtract(device->peak.reserved_bytes, device->peak.live_bytes)),
                 "at the peak, which the framework had reserved and was not using. It is no leak");
}

static void add_free_space(struct facts *facts, const char *when, const struct state *state)
{
    if (state->largest_free_block_bytes != UNKNOWN && state->reserved_bytes != UNKNOWN)
        add_fact(facts, SEVERITY_NEUTRAL, "Unused",
                 format_size(saturating_subtract(state->reserved_bytes, state->live_bytes)),
                 format_string("of %s at %s; the largest free block was %s",
                               format_quantity(state->region_count, "region"), when,
                               format_size(state->largest_free_block_bytes)));
}

static const char *describe_calls(const struct device_analysis *device)
{
    const char *text = format_quantity(device->allocations, "allocation");
    if (device->older_blocks)
        text = format_string("%s (%s older than the log)", text, format_count(device->older_blocks));
    text = format_string("%s, %s", text, format_quantity(device->frees, "free"));
    if (device->unmatched_frees)
        text = format_string("%s (%s unmatched)", text, format_count(device->unmatched_frees));
    return join_strings(text, ", ",
                        device->synchronizations ? format_quantity(device->synchronizations, "device synchronization")
                                                 : NULL);
}

struct facts list_device_facts(const struct analysis *analysis, const struct device_analysis *device, bool details)
{
    struct facts facts = {0};
    add_peak(&facts, device);
    add_fact(&facts, has_steady_growth(device) ? SEVERITY_WARNING : SEVERITY_NEUTRAL, "Growth",
             format_growth_value(device), describe_growth_detail(device));
    add_end(&facts, device);
    if (device->peak_graph_bytes > device->peak.graph_bytes)
        add_fact(&facts, SEVERITY_NEUTRAL, "Graphs", format_size(device->peak_graph_bytes),
                 "at most, which the program had freed");
    if (known_or(device->untracked.peak.bytes, 0))
        add_fact(&facts, device->untracked.grows ? SEVERITY_WARNING : SEVERITY_NEUTRAL, "Outside",
                 format_size(device->untracked.peak.bytes), describe_untracked(device));
    const struct job_limit *job = find_job_limit(analysis, device);
    if (job)
        add_fact(&facts, SEVERITY_NEUTRAL, "Job", format_size(job->peak_bytes),
                 format_string("at most, %s", describe_job_limit(job, job->peak_bytes)));
    if (get_displayed_reserved_bytes(analysis, device) != UNKNOWN)
        add_reserved(&facts, device);
    if (details && includes_all_blocks(analysis)) {
        add_free_space(&facts, "the peak", &device->peak);
        add_free_space(&facts, "the failure", &device->at_failure);
    }
    add_fact(&facts, SEVERITY_NEUTRAL, "Calls", NULL, describe_calls(device));
    return facts;
}
