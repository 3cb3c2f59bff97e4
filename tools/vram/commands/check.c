/* A gate for CI. The checks themselves are in check/. */
#include "check/checks.h"
#include "cli/format.h"
#include "cli/terminal.h"
#include "commands/logs.h"
#include "config/values.h"
#include "views/report.h"
#include "views/trends.h"
#include "views/warnings.h"

#include <stdlib.h>
#include <string.h>

static struct gate gate = {.max_peak_bytes = UNKNOWN, .max_growth_bytes = UNKNOWN, .max_untracked_bytes = UNKNOWN};
static bool allow_incomplete, allow_gaps, allow_missing_ranks, as_json;
static const char *baseline_path, *tolerance;

static const struct flag check_flags[] = {
    {"--max-peak", "SIZE", "the most live bytes that any process may have on a device", .bytes = &gate.max_peak_bytes},
    {"--no-leaks", NULL, "every block must have been freed", .on = &gate.no_leaks},
    {"--max-growth", "SIZE", "the steady growth that is allowed per marked step. By default: none",
     .bytes = &gate.max_growth_bytes},
    {"--max-outside", "SIZE", "the most that a GPU may hold beyond a process's pools and logged blocks",
     .bytes = &gate.max_untracked_bytes},
    {"--baseline", "OLD", "no peak, and nothing left at the end, may be more than in this log or directory",
     .text = &baseline_path},
    {"--tolerance", "5%|SIZE", "by how much they may be more. By default: not at all", .text = &tolerance},
    {"--allow-growth", NULL, "pass although memory grows steadily", .on = &gate.allow_growth},
    {"--allow-failures", NULL, "pass although an allocation failed", .on = &gate.allow_failures},
    {"--allow-incomplete", NULL, "pass although a run did not end cleanly, or is still running",
     .on = &allow_incomplete},
    {"--allow-gaps", NULL, "evaluate what there is, although a log lacks its start, a stretch or some lines",
     .on = &allow_gaps},
    {"--allow-missing-ranks", NULL, "pass although a rank has no log", .on = &allow_missing_ranks},
    {"--json", NULL, "print JSON", .on = &as_json},
    {0},
};

static const struct {
    const char *key;
    const char *label;
    enum style style;
} outcomes[] = {
    [STATUS_OK] = {"passed", "ok     ", STYLE_GOOD},
    [STATUS_FAILED] = {"failed", "FAILED ", STYLE_BAD},
    [STATUS_ERROR] = {"unanswered", "UNKNOWN", STYLE_WARNING},
};

static bool parse_tolerance(void)
{
    char *unit;
    size_t bytes = 0;
    double percent = strtod(tolerance, &unit);
    if (!baseline_path) {
        print_error("--tolerance needs --baseline OLD, the run to compare with.");
        return false;
    }
    if (unit > tolerance && unit == tolerance + strspn(tolerance, "0123456789.") && strcmp(unit, "%") == 0) {
        gate.tolerance.percent = percent;
    } else if (vram_parse_size(tolerance, &bytes)) {
        print_error("--tolerance \"%s\" is neither a share such as 5%% nor a size such as 64M.",
                    escape_text(tolerance));
        return false;
    }
    gate.tolerance.bytes = bytes;
    return true;
}

/* Outside memory is no part of a check that was not asked about it. */
static const char *get_unrequested_warning(const struct analysis *analysis)
{
    return gate.max_untracked_bytes == UNKNOWN ? format_untracked_warning(analysis) : NULL;
}

static json_object *findings_to_json(const struct findings *findings)
{
    json_object *root = json_object_new_object();
    json_put_bool(root, "ok", findings->status == STATUS_OK);
    json_object *checks = json_put_array(root, "checks");
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        json_object *object = json_push_object(checks);
        json_put_text(object, "check", finding->check);
        json_put_text(object, "outcome", outcomes[finding->outcome].key);
        json_put_text(object, "message", finding->message);
        json_put_device(object, finding->device);
    }
    json_object *skipped = json_put_array(root, "not_checked");
    for (size_t i = 0; i < findings->skipped_count; i++) {
        json_object *object = json_push_object(skipped);
        json_put_text(object, "check", findings->skipped[i].check);
        json_put_text(object, "message", findings->skipped[i].message);
    }
    json_put_defects(root, findings->analysis->defects);
    json_push_warnings(json_put_array(root, "warnings"), findings->analysis);
    return root;
}

static int run_and_print_checks(const struct analysis *analysis)
{
    gate.allowed_defects = (allow_incomplete ? DEFECTS_MISSING_END : 0) | (allow_gaps ? DEFECTS_HIDING_EVENTS : 0) |
                           (allow_missing_ranks ? DEFECT_MISSING_RANKS : 0);
    struct findings findings = run_checks(analysis, &gate);
    print_messages(list_defect_warnings(analysis, DEFECTS_WITH_WARNING & ~findings.reported_defects));
    if (get_unrequested_warning(analysis))
        print_error("%s --max-outside gates it.", get_unrequested_warning(analysis));
    for (size_t i = 0; i < findings.count; i++) {
        const struct finding *finding = &findings.items[i];
        const char *label = apply_style(outcomes[finding->outcome].style, outcomes[finding->outcome].label);
        if (!as_json)
            printf("%s %-8s  %s\n", label, finding->check, finding->message);
        if (finding->outcome == STATUS_ERROR && !is_terminal(stdout))
            print_error("%s", finding->message);
    }
    for (size_t i = 0; !as_json && i < findings.skipped_count; i++)
        printf("%s %-8s  Not checked. %s\n", apply_style(STYLE_DIM, "skipped"), findings.skipped[i].check,
               findings.skipped[i].message);
    if (as_json)
        json_write(stdout, findings_to_json(&findings), JSON_INDENTED);
    free(findings.skipped);
    free(findings.items);
    return (int)findings.status;
}

static int run(const struct arguments *arguments)
{
    struct analysis_options options = options_from_flags();
    struct analysis analysis, baseline;
    if ((tolerance && !parse_tolerance()) ||
        !read_analysis(&analysis, &options, arguments->operands, arguments->operand_count))
        return STATUS_ERROR;
    int status = STATUS_ERROR;
    if (!baseline_path) {
        status = run_and_print_checks(&analysis);
    } else if (load_analysis(&baseline, &options, (char *[]){(char *)baseline_path}, 1)) {
        gate.baseline = &baseline;
        status = run_and_print_checks(&analysis);
        gate.baseline = NULL;
        analysis_clear(&baseline);
    } else {
        print_error("%s cannot serve as the baseline.", quote_shell_word(baseline_path));
    }
    analysis_clear(&analysis);
    return status;
}

const struct command check_command = {
    .name = "check",
    .operands = "LOG...",
    .summary = "a gate for CI: bound the peak, leaks and growth",
    .description =
        "Exits with 1 if a bound is broken, and names the site behind it. Steady growth, a failed allocation, a run "
        "that did not end cleanly and a missing rank also fail, unless a flag allows them. A check that the log cannot "
        "answer, such as growth in too short a run or a peak across a gap, exits with 2.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = {check_flags, step_flags, owner_flags, filter_flags},
    .examples =
        (const struct example[]){
            {"vram check run.log --max-peak 6G --no-leaks", "The run stayed within 6 GiB, and freed everything."},
            {"vram check logs/ --max-growth 0 --warmup 5", "No rank keeps growing after its first five steps."},
            {"vram check new.log --baseline old.log --tolerance 5%", "It needs at most 5% more than it did."},
            {"vram check run.log --no-leaks --allow-leak tables.c", "Only that file's static buffers are left."},
            {0},
        },
    .run = run,
};
