#include "commands/resolve.h"

#include "cli/command.h"
#include "cli/format.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "readers/resolve.h"

static bool has_job_ended;

static const struct flag resolve_flags[] = {
    {"--ended", NULL, "the job has ended: also rewrite another host's crashed log or captured output",
     .on = &has_job_ended},
    {0},
};

struct outcome {
    bool quiet;
    bool failed;
};

static const char *format_summary(const struct frame_counts *frames)
{
    if (frames->named_by_binary + frames->named_by_log + frames->unnamed == 0)
        return "it has no offsets to name";
    const char *summary = frames->named_by_binary
                              ? format_string("named %s", format_quantity(frames->named_by_binary, "frame"))
                              : "nothing to add";
    if (frames->named_by_log)
        summary = format_string("%s; %s had names already", summary, format_count(frames->named_by_log));
    if (frames->unnamed)
        summary =
            format_string("%s; %s in binaries that are stripped, missing or rebuilt", summary,
                          format_string("%s %s", format_count(frames->unnamed), frames->unnamed == 1 ? "is" : "are"));
    return summary;
}

static void print_resolution(void *context, const struct resolution *resolution)
{
    struct outcome *outcome = context;
    progress_end();
    outcome->failed |= resolution->problem != NULL;
    if (resolution->problem)
        print_error("%s", resolution->problem);
    else if (!outcome->quiet)
        printf("%s: %s.\n", resolution->name, format_summary(&resolution->frames));
}

static void show_progress(void *context, uint64_t bytes_done, uint64_t bytes_total)
{
    (void)context;
    progress_show("Resolving", bytes_done, bytes_total);
}

static bool resolve_logs(char *const *paths, size_t path_count, bool quiet)
{
    struct outcome outcome = {.quiet = quiet};
    struct reading reading = {.progress = show_progress};
    bool usable = resolve_files(&reading, paths, path_count, has_job_ended, print_resolution, &outcome);
    progress_end();
    for (size_t i = 0; !quiet && i < reading.notes.count; i++)
        print_error("%s", reading.notes.messages[i]);
    if (!usable && !quiet)
        print_error("%s", reading.error);
    reading_clear(&reading);
    return usable && !outcome.failed;
}

void resolve_launch_logs(char *const *paths, size_t path_count)
{
    has_job_ended = true;
    resolve_logs(paths, path_count, true);
}

static int run(const struct arguments *arguments)
{
    return resolve_logs(arguments->operands, arguments->operand_count, false) ? STATUS_OK : STATUS_ERROR;
}

const struct command resolve_command = {
    .name = "resolve",
    .operands = "LOG...",
    .summary = "write function names and lines into logs",
    .description = "A log names code by module and offset, which mean nothing after the next build. This adds the "
                   "functions, files and lines, so that the log needs no binary. It only adds lines, and replaces "
                   "each file whole or not at all. The log of a running job is left as it is.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = {resolve_flags},
    .examples =
        (const struct example[]){
            {"vram resolve run.log", "Before you rebuild, or send the log to somebody else."},
            {"vram resolve logs/", "Every rank, on a machine that has the job's binaries."},
            {0},
        },
    .run = run,
};
