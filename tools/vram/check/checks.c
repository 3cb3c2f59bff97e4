#include "check/checks.h"

#include "analysis/arithmetic.h"
#include "analysis/filters.h"
#include "cli/format.h"
#include "util/memory.h"
#include "views/failures.h"
#include "views/ranks.h"
#include "views/trends.h"
#include "views/warnings.h"

#include <inttypes.h>

void add_finding(struct findings *findings, enum exit_status outcome, const struct device_analysis *device,
                 const char *message)
{
    APPEND(findings->items, findings->count, ((struct finding){findings->check, outcome, message, device}));
}

bool has_finding(const struct findings *findings)
{
    return findings->count && findings->items[findings->count - 1].check == findings->check;
}

static unsigned get_blocking_defects(const struct findings *findings, unsigned defects, unsigned hiding_defects)
{
    return defects & hiding_defects & ~findings->gate->allowed_defects;
}

void finish_check(struct findings *findings, const char *message, unsigned hiding_defects, const char *unknown)
{
    unsigned defects = findings->analysis->defects, blocking = get_blocking_defects(findings, defects, hiding_defects);
    if (has_finding(findings))
        return;
    if (blocking)
        message = format_string("%s: %s.", unknown, get_defect_reason(blocking));
    else if (defects & (hiding_defects | DEFECT_TRUNCATED))
        message = format_string("%s That is as far as the log goes.", message);
    add_finding(findings, blocking ? STATUS_ERROR : STATUS_OK, NULL, message);
}

static struct finding make_failed_finding(const char *message)
{
    return (struct finding){.outcome = STATUS_FAILED, .message = message};
}

static struct finding make_unanswered_finding(const char *message)
{
    return (struct finding){.outcome = STATUS_ERROR, .message = message};
}

static const struct finding no_finding;

static struct finding evaluate_peak(const struct findings *findings, const struct device_analysis *device)
{
    uint64_t max_bytes = findings->gate->max_peak_bytes, bytes = device->peak.live_bytes;
    uint64_t logged_bytes = includes_all_blocks(findings->analysis) ? device->cross_check.logged_peak_bytes : UNKNOWN;
    if (get_blocking_defects(findings, device->defects, DEFECT_LOST_LINES) &&
        get_verified_peak_bytes(findings->analysis, device) <= max_bytes)
        return no_finding;
    if (bytes > max_bytes)
        return make_failed_finding(format_string("peaks at %s, %s over the %s allowed, %s.", format_exact_size(bytes),
                                                 format_size(bytes - max_bytes), format_size(max_bytes),
                                                 describe_top_owner(&device->peak)));
    if (known_or(logged_bytes, 0) > max_bytes)
        return make_failed_finding(format_string("peaks at %s by the log's own counter, over the %s allowed.",
                                                 format_exact_size(logged_bytes), format_size(max_bytes)));
    return no_finding;
}

static struct finding evaluate_leaks(const struct findings *findings, const struct device_analysis *device)
{
    const struct state *leaked = &device->leaked;
    if (device->process->ends_with_tracing_off)
        return make_unanswered_finding("was not traced to its end, so its leaks are unknown.");
    if (!leaked->block_count && device->has_framework_cache)
        return make_unanswered_finding(
            "has only the segments of a framework's cache in its log, so its leaks are unknown.");
    if (!leaked->block_count || get_blocking_defects(findings, device->defects, DEFECT_LOST_LINES | DEFECT_RUNNING))
        return no_finding;
    return make_failed_finding(format_string("never freed %s in %s, %s.", format_exact_size(leaked->live_bytes),
                                             format_quantity(leaked->live_blocks, "block"),
                                             describe_top_owner(leaked)));
}

static bool has_bounds(const struct gate *gate)
{
    return gate->max_peak_bytes != UNKNOWN || gate->max_untracked_bytes != UNKNOWN || gate->no_leaks || gate->baseline;
}

static struct finding evaluate_growth(const struct findings *findings, const struct device_analysis *device)
{
    const struct growth *growth = &device->growth;
    uint64_t max_bytes = known_or(findings->gate->max_growth_bytes, 0);
    if (get_blocking_defects(findings, device->defects, DEFECT_LOST_LINES | DEFECT_GAP))
        return no_finding;
    bool is_within_bound = growth->status == GROWTH_NONE || (growth->is_per_step && growth->contributor_count &&
                                                             (uint64_t)round_rate(growth->bytes_per_tick) <= max_bytes);
    if (!has_steady_growth(device) && device->lost_marks && !(findings->gate->allowed_defects & DEFECT_GAP))
        return make_unanswered_finding("has steps that are not measured: the log fell to level 1, which has no marks.");
    if (is_within_bound)
        return no_finding;
    if (!has_steady_growth(device))
        return make_unanswered_finding(format_string("growth is %s.", describe_growth(device)));
    if (max_bytes && !growth->is_per_step)
        return make_unanswered_finding(format_string(
            "grows %s. A bound per step needs a vram_mark or an NVTX range in each step, and VRAM_TRACE=2.",
            describe_growth(device)));
    return make_failed_finding(
        format_string("grows %s.%s", describe_growth(device),
                      max_bytes ? format_string(" The most allowed is %s.", format_size(max_bytes)) : ""));
}

static bool has_gpu(const struct analysis *analysis)
{
    for (size_t i = 0; i < analysis->device_count; i++)
        if (analysis->devices[i]->kind == DEVICE_GPU)
            return true;
    return false;
}

static struct finding evaluate_untracked(const struct findings *findings, const struct device_analysis *device)
{
    uint64_t bytes = device->untracked.peak.bytes, max_bytes = findings->gate->max_untracked_bytes;
    if (bytes == UNKNOWN && (device->kind == DEVICE_GPU || !has_gpu(findings->analysis)))
        return make_unanswered_finding("has no usage sample for a GPU, so the memory outside the pool is unknown.");
    if (known_or(bytes, 0) <= max_bytes)
        return no_finding;
    return make_failed_finding(format_string("has too much outside its pool: %s %s. The most allowed is %s.",
                                             format_size(bytes), describe_untracked(device), format_size(max_bytes)));
}

static struct finding evaluate_failures(const struct findings *findings, const struct device_analysis *device)
{
    (void)findings;
    if (is_failure_from_growth(device))
        return make_failed_finding(format_string("ran out of memory through steady growth, from %s. The request: %s",
                                                 describe_contributor(device->growth.contributors),
                                                 explain_failure(device, device->first_failure).request));
    if (device->first_failure)
        return make_failed_finding(format_string(
            "had %s. The first, with cause %s: %s",
            format_quantity(device->failure_count - device->handled_failure_count, "failed allocation"),
            escape_text(device->first_failure->failure.cause), explain_failure(device, device->first_failure).request));
    if (device->earlier_failures)
        return make_failed_finding(format_string("had %s before the log's start.",
                                                 format_quantity(device->earlier_failures, "failed allocation")));
    return no_finding;
}

struct check {
    const char *name;
    struct finding (*evaluate)(const struct findings *, const struct device_analysis *);
    unsigned hiding_defects;
    const char *unknown;
};

static const struct check peak_check = {"peak", evaluate_peak, DEFECTS_HIDING_EVENTS | DEFECT_RUNNING,
                                        "The true peak is unknown"};
static const struct check leak_check = {"leaks", evaluate_leaks, DEFECTS_HIDING_LEAKS, "The leaks are unknown"};
static const struct check growth_check = {"growth", evaluate_growth, DEFECTS_HIDING_GROWTH | DEFECT_RUNNING,
                                          "Growth is unknown"};
static const struct check untracked_check = {"outside", evaluate_untracked, DEFECTS_HIDING_EVENTS | DEFECT_RUNNING,
                                             "The most that was outside is unknown"};
static const struct check failure_check = {"failures", evaluate_failures, DEFECTS_HIDING_EVENTS,
                                           "Whether one failed is unknown"};

static void check_devices(struct findings *findings, const struct check *check, const char *if_passed)
{
    const struct analysis *analysis = findings->analysis;
    findings->check = check->name;
    for (size_t i = 0; i < analysis->device_count; i++) {
        const struct device_analysis *device = analysis->devices[i];
        struct finding finding = check->evaluate(findings, device);
        if (finding.outcome != STATUS_OK)
            add_finding(findings, finding.outcome, device,
                        format_string("%s %s", format_device_title(analysis, device), finding.message));
    }
    finish_check(findings, if_passed, check->hiding_defects, check->unknown);
}

static void check_completeness(struct findings *findings)
{
    const struct analysis *analysis = findings->analysis;
    bool allows_truncation = findings->gate->allowed_defects & DEFECT_TRUNCATED;
    findings->check = "complete";
    for (size_t i = 0; !allows_truncation && i < analysis->reading.process_count; i++) {
        const struct process *process = analysis->reading.processes[i];
        if (is_rank_selected(&analysis->options, process->rank) && !process->complete && !process->running)
            add_finding(findings, STATUS_FAILED, NULL,
                        format_string("%s: %s.", escape_text(process->input), describe_process(process)));
    }
    unsigned defects = get_blocking_defects(findings, analysis->defects, DEFECTS_HIDING_EVENTS | DEFECT_RUNNING);
    findings->reported_defects |= defects;
    for (; defects; defects &= defects - 1)
        add_finding(findings, STATUS_ERROR, NULL,
                    format_string("%s %s evaluates what there is.", describe_defect(analysis, defects),
                                  defects == DEFECT_RUNNING ? "--allow-incomplete" : "--allow-gaps"));
    if (has_finding(findings) || allows_truncation)
        return;
    const char *defect = describe_defect(analysis, DEFECTS_HIDING_EVENTS | DEFECT_ROTATED_START);
    add_finding(findings, STATUS_OK, NULL, join_strings("No log was cut short.", " ", defect));
    findings->reported_defects |= DEFECT_ROTATED_START;
}

static void check_ranks(struct findings *findings)
{
    const struct analysis *analysis = findings->analysis;
    findings->check = "ranks";
    if (findings->gate->allowed_defects & DEFECT_MISSING_RANKS)
        return;
    if (analysis->missing_rank_count)
        add_finding(findings, STATUS_FAILED, NULL, describe_missing_ranks(analysis));
    else if (analysis->job_count > 1 && !analysis->ranks_expected)
        add_finding(findings, STATUS_ERROR, NULL,
                    "Whether one is missing is unknown: the logs are of several jobs, and give no job's size.");
    else if (analysis->ranks_expected > 1 && !analysis->options.ranks.count)
        add_finding(findings, STATUS_OK, NULL,
                    analysis->job_count > 1 ? "Each job has all of its own."
                                            : format_string("All %d have a log.", analysis->ranks_expected));
}

static const char *describe_passed_growth(const struct findings *findings)
{
    const struct analysis *analysis = findings->analysis;
    uint64_t max_bytes = known_or(findings->gate->max_growth_bytes, 0);
    if (max_bytes)
        return format_string("No device grows by more than %s per step.", format_size(max_bytes));
    return format_string("No steady growth%s%s.", analysis->device_count == 1 ? " " : "",
                         analysis->device_count == 1 ? describe_growth_detail(analysis->devices[0]) : "");
}

/* Without --max-growth, steady growth still fails. An unknown result is only listed as not checked, unless memory was
 * still rising and no other bound was given. */
static void check_default_growth(struct findings *findings)
{
    size_t count = findings->count;
    check_devices(findings, &growth_check, describe_passed_growth(findings));
    size_t end = findings->count;
    for (size_t i = findings->count = count; i < end; i++) {
        struct finding finding = findings->items[i];
        bool is_suspected = finding.device && has_suspected_growth(finding.device) && !has_bounds(findings->gate);
        if (finding.outcome != STATUS_ERROR || is_suspected)
            findings->items[findings->count++] = finding;
        else if (!findings->skipped_count)
            APPEND(findings->skipped, findings->skipped_count, finding);
    }
}

static void list_unrequested_checks(struct findings *findings)
{
    const struct gate *gate = findings->gate;
    const struct {
        bool is_skipped;
        struct finding finding;
    } checks[] = {
        {gate->allow_growth && gate->max_growth_bytes == UNKNOWN, {"growth", .message = "--allow-growth is given."}},
        {gate->max_peak_bytes == UNKNOWN && !gate->baseline,
         {"peak", .message = "Give --max-peak SIZE or --baseline OLD."}},
        {!gate->no_leaks && !gate->baseline,
         {"leaks", .message = "Give --no-leaks to fail on blocks that were never freed."}},
    };
    for (size_t i = 0; i < VRAM_COUNT(checks); i++)
        if (checks[i].is_skipped)
            APPEND(findings->skipped, findings->skipped_count, checks[i].finding);
}

static void check_bounds(struct findings *findings)
{
    const struct analysis *analysis = findings->analysis;
    const struct gate *gate = findings->gate;
    uint64_t peak_bytes = 0, untracked_bytes = 0;
    for (size_t i = 0; i < analysis->device_count; i++) {
        peak_bytes = vram_max(peak_bytes, analysis->devices[i]->peak.live_bytes);
        untracked_bytes = max_known(untracked_bytes, analysis->devices[i]->untracked.peak.bytes);
    }
    if (gate->max_peak_bytes != UNKNOWN)
        check_devices(findings, &peak_check,
                      format_string("The highest is %s, of %s allowed.", format_size(peak_bytes),
                                    format_size(gate->max_peak_bytes)));
    if (gate->no_leaks)
        check_devices(findings, &leak_check,
                      format_string("%s.", join_strings("Every block was freed", ", besides ",
                                                        describe_excluded_leaks(
                                                            (const struct device_analysis *const *)analysis->devices,
                                                            analysis->device_count))));
    if (gate->max_growth_bytes != UNKNOWN)
        check_devices(findings, &growth_check, describe_passed_growth(findings));
    if (gate->max_untracked_bytes != UNKNOWN)
        check_devices(findings, &untracked_check,
                      format_string("The most is %s, of %s allowed.", format_size(untracked_bytes),
                                    format_size(gate->max_untracked_bytes)));
    if (gate->baseline)
        check_baseline(findings);
}

static bool has_outcome(const struct findings *findings, enum exit_status outcome)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->items[i].outcome == outcome)
            return true;
    return false;
}

/* A question that was asked and has no answer outranks a failure. One that nobody asked only prevents a pass. */
struct findings run_checks(const struct analysis *analysis, const struct gate *gate)
{
    struct findings findings = {.analysis = analysis, .gate = gate};
    check_bounds(&findings);
    bool bound_unanswered = has_outcome(&findings, STATUS_ERROR);
    if (gate->max_growth_bytes == UNKNOWN && !gate->allow_growth)
        check_default_growth(&findings);
    list_unrequested_checks(&findings);
    if (!gate->allow_failures)
        check_devices(&findings, &failure_check, "No allocation failed unexpectedly.");
    check_completeness(&findings);
    check_ranks(&findings);
    if (!bound_unanswered && has_outcome(&findings, STATUS_FAILED))
        findings.status = STATUS_FAILED;
    else if (has_outcome(&findings, STATUS_ERROR))
        findings.status = STATUS_ERROR;
    return findings;
}
