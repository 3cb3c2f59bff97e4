#include "views/export.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "commands/logs.h"

#include <string.h>

enum { NO_FORMAT = -1 };

static int format = NO_FORMAT;
static const char *output_path;

static const struct flag export_flags[] = {
    {"--to", "csv|jsonl|perfetto|folded", "the format. An output named *.csv, *.jsonl or *.folded needs none",
     .choice = &format},
    {"--output", "FILE", "write there, whole or not at all, rather than to standard output", "-o",
     .text = &output_path},
    {0},
};

static int detect_format(const char *path)
{
    const char *ending = path ? strrchr(path, '.') : NULL;
    if (ending && strcasecmp(ending, ".csv") == 0)
        return EXPORT_CSV;
    if (ending && strcasecmp(ending, ".folded") == 0)
        return EXPORT_FOLDED;
    return ending && strcasecmp(ending, ".jsonl") == 0 ? EXPORT_JSONL : NO_FORMAT;
}

static int run(const struct arguments *arguments)
{
    if (format == NO_FORMAT && (format = detect_format(output_path)) == NO_FORMAT) {
        print_error("export needs a format: --to csv, --to jsonl, --to perfetto or --to folded.");
        return STATUS_ERROR;
    }
    struct output output;
    if (!output_open(&output, output_path, arguments->operands, arguments->operand_count))
        return STATUS_ERROR;

    struct exporter exporter = {.stream = output.stream, .format = (enum export_format)format};
    struct analysis_options options = options_from_flags();
    options.observe = format == EXPORT_FOLDED ? NULL : export_event;
    options.observe_loss = format == EXPORT_PERFETTO ? end_slice : NULL;
    options.context = &exporter;
    if (is_terminal(output.stream))
        options.progress = NULL;
    struct analysis analysis;
    bool usable = load_analysis(&analysis, &options, arguments->operands, arguments->operand_count);
    export_finish(&exporter, usable);
    if (!usable) {
        output_discard(&output);
        return STATUS_ERROR;
    }
    if (format == EXPORT_FOLDED)
        export_folded(output.stream, &analysis);
    bool written = output_commit(&output, analysis.reading.files, analysis.reading.file_count);
    analysis_clear(&analysis);
    return written ? STATUS_OK : STATUS_ERROR;
}

const struct command export_command = {
    .name = "export",
    .operands = "LOG...",
    .summary = "every event as CSV, JSON Lines or a Perfetto trace; or folded stacks",
    .description = "Writes each event with its device's live bytes after it. A free gets the size, shape and tag of "
                   "its block, even from a log that leaves them out. In CSV, text that a spreadsheet would run as a "
                   "formula starts with an apostrophe. Folded stacks are those at the peak, with their bytes.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = {export_flags, filter_flags},
    .examples =
        (const struct example[]){
            {"vram export run.log --to csv -o run.csv", "A table for a spreadsheet or pandas."},
            {"vram export logs/ --to perfetto -o job.json", "Every rank on one time axis, for ui.perfetto.dev."},
            {"vram export run.log --to folded | flamegraph.pl > peak.svg", "The peak, for a flame-graph tool."},
            {"vram export run.log --to jsonl --tag weights", "One tag's events, an object to a line."},
            {0},
        },
    .run = run,
};
