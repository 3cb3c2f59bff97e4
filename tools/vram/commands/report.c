#include "commands/report.h"

#include "cli/format.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "commands/logs.h"
#include "html/page.h"
#include "views/chart.h"
#include "views/report.h"

#include <string.h>

enum { MAX_LISTED_LOGS = 4 };

static struct report_style style = {.top = UNKNOWN};
static bool as_json;

static const struct flag report_flags[] = {
    {"--json", NULL, "print JSON", .on = &as_json},
    {"--top", "N", "rows in each table; 0 for all", .count = &style.top},
    {"--details", NULL,
     "add sizes, lifetimes, short-lived blocks and the pool's unused space, and show every process in full",
     .on = &style.details},
    {0},
};

const struct flag page_flags[] = {
    {"--html", "FILE", "also write the report as one web page, with a timeline to explore; - for standard output",
     .text = &style.html},
    {0},
};

static const char *format_log_arguments(char *const *paths, size_t path_count)
{
    if (path_count > MAX_LISTED_LOGS)
        return "LOG...";
    const char *text = NULL;
    for (size_t i = 0; i < path_count; i++)
        text = join_strings(text, " ", strcmp(paths[i], "-") == 0 ? "LOG" : quote_shell_word(paths[i]));
    return text;
}

static bool save_page(struct output *page, const struct analysis *analysis)
{
    write_page(page->stream, analysis, style.title);
    return output_commit(page, analysis->reading.files, analysis->reading.file_count);
}

bool check_page_place(void)
{
    bool good = !style.html || output_can_open(style.html);
    style.html = good ? style.html : NULL;
    return good;
}

int report_logs(char *const *paths, size_t path_count)
{
    struct output page = {0};
    if (style.html && !output_open(&page, style.html, paths, path_count))
        return STATUS_ERROR;
    bool page_alone = page.stream == stdout;
    if (page_alone && as_json) {
        print_error("the page and the JSON cannot both go to standard output. Give --html a file.");
        return STATUS_ERROR;
    }

    struct analysis_options options = options_from_flags();
    options.timeline_buckets = as_json ? 0 : CHART_BUCKETS;
    if (style.html)
        prepare_for_page(&options, paths, path_count);
    struct analysis analysis;
    if (!(as_json || page_alone ? load_analysis : read_analysis)(&analysis, &options, paths, path_count)) {
        output_discard(&page);
        return STATUS_ERROR;
    }

    style.logs = format_log_arguments(paths, path_count);
    style.title = path_count > MAX_LISTED_LOGS ? format_quantity(path_count, "log") : style.logs;
    bool saved = !style.html || save_page(&page, &analysis);
    if (as_json)
        print_report_json(&analysis, style.top);
    else if (!page_alone)
        print_report(&analysis, &style);
    analysis_clear(&analysis);
    return saved ? STATUS_OK : STATUS_ERROR;
}

static int run(const struct arguments *arguments)
{
    return report_logs(arguments->operands, arguments->operand_count);
}

const struct command report_command = {
    .name = "report",
    .operands = "LOG...",
    .summary = "the peak and its owners, leaks, growth per step, and why memory ran out",
    .description = "Shows, for each device: the peak and who held it, a chart of live and reserved memory, what was "
                   "never freed, growth per marked step, and each failure with its cause and what would have helped. "
                   "Several logs, or a directory of them, give one report with a row for each rank and device.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = {page_flags, report_flags, owner_flags, step_flags, filter_flags},
    .examples =
        (const struct example[]){
            {"vram report run.log", "What happened to the memory, in one screen."},
            {"vram report run.log --html report.html", "A page to explore, and to send to others."},
            {"vram report run.log --by stack --skip-frame my_alloc", "The callers of a wrapper, from a level 3 log."},
            {"vram report logs/", "A job's ranks, side by side."},
            {"./solver 2>&1 | vram report - --json", "Figures for a script, from a program that logs to stderr."},
            {0},
        },
    .run = run,
};
