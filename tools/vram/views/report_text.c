/* The report model as text: the diagnosis, then who holds the memory, then the next command. */
#include "cli/format.h"
#include "views/chart.h"
#include "views/ranks.h"
#include "views/report.h"
#include "views/usage_table.h"
#include "views/warnings.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PEAK_ROWS = 5, OTHER_ROWS = 3, RANK_ROWS = 32, FAILURES_SHOWN = 3, LABEL_WIDTH = 14 };

struct report {
    const struct analysis *analysis;
    const struct report_style *style;
};

static size_t get_rows(const struct report *report, size_t default_count)
{
    return get_row_limit(report->style->top, default_count);
}

static const char *format_label(enum style style, const char *label)
{
    return format_string("  %s%*s", apply_style(style, label), LABEL_WIDTH - (int)strlen(label), "");
}

static void print_fact(enum style style, const char *label, const char *text)
{
    print_wrapped(stdout, format_label(style, label), text);
}

static const enum style severity_styles[] = {STYLE_PLAIN, STYLE_GOOD, STYLE_WARNING, STYLE_BAD};

static void print_facts(struct facts facts)
{
    for (const struct fact *fact = facts.items; fact && fact < facts.items + facts.count; fact++)
        print_fact(severity_styles[fact->severity], fact->label,
                   join_strings(fact->value ? apply_style(STYLE_BOLD, fact->value) : NULL, " ", fact->detail));
    free(facts.items);
}

static void print_report_table(struct report_table model, bool has_title)
{
    struct table table = {.indent = has_title ? 4 : 2};
    for (size_t i = 0; i < MAX_REPORT_COLUMNS && model.headings[i]; i++) {
        bool is_numeric = *model.headings[i] == '>';
        table.columns[i] = (struct column){model.headings[i] + is_numeric, is_numeric, STYLE_PLAIN};
    }
    for (size_t row = 0; row < model.row_count; row++) {
        const char *cells[TABLE_COLUMNS] = {0};
        for (size_t i = 0; i < MAX_REPORT_COLUMNS; i++)
            cells[i] = model.rows[row].cells[i].text;
        table_add(&table, cells);
    }
    if (has_title && model.row_count)
        print_section_heading(model.title);
    table_print(&table);
    free(model.rows);
}

static bool has_same_usage(const struct state *a, const struct state *b)
{
    if (a->live_bytes != b->live_bytes || a->live_blocks != b->live_blocks || a->usage_count != b->usage_count)
        return false;
    for (size_t i = 0; i < a->usage_count; i++)
        if (a->usages[i].owner != b->usages[i].owner || a->usages[i].bytes != b->usages[i].bytes)
            return false;
    return true;
}

/* States with the same owners share one table. */
static void print_owners(const struct report *report, const struct device_analysis *device)
{
    const struct state *states[] = {&device->peak, &device->at_failure, get_end_state(device)};
    const char *snapshots[] = {"the peak", "the failure", "the end"};
    for (size_t i = 0; i < VRAM_COUNT(states); i++) {
        if (!snapshots[i])
            continue;
        const char *earlier = NULL, *last = snapshots[i];
        for (size_t later = i + 1; later < VRAM_COUNT(states); later++) {
            if (has_same_usage(states[i], states[later])) {
                earlier = join_strings(earlier, ", at ", last);
                last = snapshots[later];
                snapshots[later] = NULL;
            }
        }
        const char *heading = format_string("Held at %s", join_strings(earlier, " and at ", last));
        print_usages(i == 2 ? get_end_label(device) : heading, states[i], report->analysis->options.by,
                     get_rows(report, i ? OTHER_ROWS : PEAK_ROWS));
    }
}

static void print_device(const struct report *report, const struct device_analysis *device)
{
    const char *gpu = describe_gpu(device);
    printf("\n%s\n", join_strings(apply_style(STYLE_BOLD, format_device_title(report->analysis, device)), "  ",
                                  gpu ? apply_style(STYLE_DIM, gpu) : NULL));
    print_facts(list_failure_facts(device, get_rows(report, FAILURES_SHOWN)));
    print_facts(list_device_facts(report->analysis, device, report->style->details));
    print_chart(report->analysis, device);
    if (device->untracked.grows || report->style->details)
        print_untracked_chart(device);
    print_owners(report, device);
    print_report_table(build_growth_table(device, get_rows(report, OTHER_ROWS)), true);
    if (report->style->details) {
        print_report_table(build_size_table(device), true);
        print_report_table(build_short_lived_table(device, get_rows(report, PEAK_ROWS)), true);
    }
}

static void print_messages(enum style style, const char *label, struct messages messages)
{
    for (size_t i = 0; i < messages.count; i++)
        print_fact(style, label, messages.items[i]);
    free((void *)messages.items);
}

/* Never wrapped or shortened, so that it can be pasted. */
static void print_suggestion(const char **label, const char *command, const char *purpose)
{
    const char *line = format_string("%s%s", format_label(STYLE_BOLD, *label), command);
    const char *explained = format_string("%s  %s", line, apply_style(STYLE_DIM, format_string("# %s", purpose)));
    puts(get_display_width(explained) <= terminal_get_width() ? explained : line);
    *label = "";
}

static const char *format_check_command(const struct report *report)
{
    const struct analysis_options *options = &report->analysis->options;
    const char *gate = format_string("vram check %s", report->style->logs);
    if (options->warmup_steps)
        gate = format_string("%s --warmup %" PRIu64, gate, options->warmup_steps);
    return join_strings(gate, " --step ", options->step_mark ? quote_shell_word(options->step_mark) : NULL);
}

static void print_next_steps(const struct report *report)
{
    const struct device_analysis *focus = get_focus_device(report->analysis);
    const struct report_style *style = report->style;
    const char *label = "Next";
    if (has_several_processes(report->analysis) && !style->details)
        print_suggestion(&label, format_string("vram report %s --details", style->logs), "every process in full");
    else if (has_steady_growth(focus))
        print_suggestion(&label, format_check_command(report), "fails until the growth is gone");
    else if (focus->process->running)
        print_suggestion(&label, format_string("vram watch %s", style->logs), "follows the job");
    else if (focus->process->preloaded && report->analysis->options.by != BY_MODULE)
        print_suggestion(&label, format_string("vram report %s --by module", style->logs), "which library holds what");
    else if (focus->allocations && !focus->process->preloaded)
        print_suggestion(&label, format_string("vram fit %s", style->logs), "which limit is safe");
    if (style->html)
        print_suggestion(&label, format_string("xdg-open %s", quote_shell_word(style->html)), "the timeline, by owner");
    else
        print_suggestion(&label, format_string("vram report %s --html report.html", style->logs),
                         "the timeline, by owner");
}

static void print_title(const struct report *report)
{
    const struct analysis *analysis = report->analysis;
    const char *logs =
        has_several_processes(analysis) ? report->style->title : escape_text(analysis->devices[0]->process->input);
    uint64_t malformed_line_count = analysis->reading.notes.malformed_line_count;
    const char *damage =
        malformed_line_count ? apply_style(STYLE_WARNING, format_quantity(malformed_line_count, "damaged line")) : NULL;
    print_wrapped(
        stdout, "",
        format_string("%s: %s", apply_style(STYLE_BOLD, logs), join_strings(describe_scope(analysis), ", ", damage)));
}

void print_report(const struct analysis *analysis, const struct report_style *style)
{
    const struct report report = {analysis, style};
    bool several = has_several_processes(analysis);
    print_title(&report);
    struct diagnosis diagnosis = diagnose_run(analysis);
    print_wrapped(stdout, "",
                  apply_style(severity_styles[diagnosis.severity], format_string("%s.", diagnosis.headline)));
    if (several) {
        putchar('\n');
        print_report_table(build_device_table(analysis, get_rows(&report, style->details ? SIZE_MAX : RANK_ROWS)),
                           false);
    }
    if (several && analysis->heaviest) {
        putchar('\n');
        print_fact(STYLE_PLAIN, "Imbalance", describe_imbalance(analysis));
    }
    print_messages(STYLE_WARNING, "Warning", list_warnings(analysis));
    for (size_t i = 0; i < analysis->device_count; i++)
        if (!several || style->details || analysis->devices[i] == diagnosis.device)
            print_device(&report, analysis->devices[i]);

    putchar('\n');
    print_messages(STYLE_DIM, "Note", list_log_limitations(analysis));
    print_next_steps(&report);
}
