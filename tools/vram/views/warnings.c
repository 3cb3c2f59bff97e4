#include "views/warnings.h"

#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "util/memory.h"
#include "views/ranks.h"
#include "views/trends.h"

#include <inttypes.h>
#include <time.h>

enum { MAX_LISTED_JOBS = 4 };

static const char *format_affected_input(const struct analysis *analysis, const struct affected *affected)
{
    const struct process *process = affected->process;
    bool needs_name = analysis->reading.process_count > analysis->reading.file_count;
    const char *text = needs_name ? format_string("%s (%s)", escape_text(process->input), format_process_name(process))
                                  : escape_text(process->input);
    return affected->process_count > 1
               ? format_string("%s, like %s more,", text, format_count(affected->process_count - 1))
               : text;
}

static const char *describe_lost_lines(const struct affected *affected)
{
    const struct device_analysis *device = affected->device;
    if (affected->process->mixed)
        return "other processes' lines are spliced into its own";
    if (!device)
        return format_string(
            "%s damaged or missing",
            affected->process->malformed_line_count == 1
                ? "1 line is"
                : format_string("%s lines are", format_count(affected->process->malformed_line_count)));
    const struct cross_check *check = &device->cross_check;
    if (check->line)
        return format_string("line %" PRIu64
                             " says that %s were live on %s, but its events add up to %s. Its own counters "
                             "reach %s",
                             check->line, format_quantity(check->logged_bytes, "byte"), device->name,
                             format_count(check->counted_bytes), format_size(check->logged_peak_bytes));
    if (device->missing_frees)
        return format_string("%s took an address that was still live, so it lacks frees",
                             format_quantity(device->missing_frees, "allocation"));
    return format_string("%s matched no allocation", format_quantity(device->unmatched_frees, "free"));
}

static const char *describe_job(const struct job *job)
{
    const struct process *first = job->first;
    const char *text = first->job != UNKNOWN ? format_string("job %" PRIu64, first->job)
                       : first->launch       ? format_string("launch %s", escape_text(first->launch))
                                             : "a job";
    text = join_strings(text, " of ", job->ranks ? format_quantity((uint64_t)job->ranks, "rank") : NULL);
    char date[32];
    time_t seconds = (time_t)(first->start_us / 1000000);
    struct tm parts;
    if (first->start_us != UNKNOWN && gmtime_r(&seconds, &parts) && strftime(date, sizeof date, "%F %T UTC", &parts))
        text = format_string("%s from %s", text, date);
    return format_string("%s (%s%s)", text, escape_text(first->input),
                         job->process_count > 1 ? format_string(" and %s more", format_count(job->process_count - 1))
                                                : "");
}

static const char *describe_mixed_jobs(const struct analysis *analysis)
{
    const char *list = NULL;
    for (size_t i = 0; i < vram_min(analysis->job_count, MAX_LISTED_JOBS); i++)
        list = join_strings(list, "; ", describe_job(&analysis->jobs[i]));
    return format_string("These logs are of %s: %s%s. If some are left from an earlier run, remove them.",
                         format_quantity(analysis->job_count, "job"), list,
                         analysis->job_count > MAX_LISTED_JOBS ? "; ..." : "");
}

static const char *describe_unread_files(const struct read_notes *notes)
{
    return format_string(
        "%s%s could not be read, and may be a log that is in none of these figures.",
        escape_text(notes->unread_files[0]),
        notes->unread_count > 1 ? format_string(", like %s more,", format_count(notes->unread_count - 1)) : "");
}

static const char *describe_single_defect(const struct analysis *analysis, enum defect defect)
{
    const struct affected *affected = &analysis->affected[__builtin_ctz(defect)];
    const char *input = affected->process ? format_affected_input(analysis, affected) : NULL;
    if (!input)
        return defect == DEFECT_MIXED_JOBS      ? describe_mixed_jobs(analysis)
               : defect == DEFECT_MISSING_RANKS ? describe_missing_ranks(analysis)
                                                : describe_unread_files(&analysis->reading.notes);
    switch (defect) {
    case DEFECT_LOST_LINES:
        return format_string("%s has lost lines, so its figures may be off either way: %s.", input,
                             describe_lost_lines(affected));
    case DEFECT_GAP:
        return format_string("%s has a gap at line %" PRIu64 ": tracing was off for a while, and what happened then is "
                             "unknown. The true peak may be higher.",
                             input, affected->process->gap_line);
    case DEFECT_UNLISTED_BLOCKS:
        return format_string(
            "%s starts in mid-run%s. Blocks from before the log are in none of these figures, so the true "
            "peak may be higher.",
            input,
            affected->device ? format_string(": %s matched no allocation",
                                             format_quantity(affected->device->unmatched_frees, "free"))
                             : "");
    case DEFECT_NO_START:
        return format_string(
            "%s starts in mid-run, so it has only part of its run. The true peak may have come earlier.", input);
    case DEFECT_ROTATED_START:
        return format_string(
            "%s starts in mid-run. It has the whole run's peak and failures, but only the later calls.", input);
    case DEFECT_UNTRACED_END:
        return format_string("%s was not traced to its end, so it has only part of its run.", input);
    case DEFECT_LOST_TAGS:
        return format_string(
            "%s lacks the tags of blocks that were logged at level 1 or summed, so --tag may miss them.", input);
    case DEFECT_RUNNING:
        return format_string("%s is from a job that is still running.", input);
    default:
        return format_string("%s %s, so its figures cover only part of a run.", input,
                             affected->process->expects_trailer ? "did not end cleanly" : "is cut short");
    }
}

const char *describe_defect(const struct analysis *analysis, unsigned defects)
{
    defects &= analysis->defects;
    return defects ? describe_single_defect(analysis, (enum defect)(defects & -defects)) : NULL;
}

struct messages list_defect_warnings(const struct analysis *analysis, unsigned defects)
{
    struct messages messages = {0};
    for (defects &= analysis->defects; defects; defects &= defects - 1)
        APPEND(messages.items, messages.count, describe_defect(analysis, defects));
    return messages;
}

struct messages list_completeness_warnings(const struct analysis *analysis)
{
    return list_defect_warnings(analysis, DEFECTS_WITH_WARNING);
}

static const struct {
    const char *key;
    const char *brief;
    const char *reason;
} names[DEFECT_COUNT] = {
    {"lost_lines", "lost lines", "a log has lost lines"},
    {"unread_file", NULL, "a file could not be read"},
    {"gap", "a gap", "a log has a gap"},
    {"unlisted_blocks", "older blocks missing", "a log lacks the blocks from before its start"},
    {"no_start", "no start", "a log starts in mid-run"},
    {"summed_start", NULL, "a log starts in mid-run"},
    {"blind_end", "no end", "tracing stopped early"},
    {"running", "still running", "a job is still running"},
    {"cut", "cut short", "a log is cut short"},
    {"missing_ranks", NULL, "a rank has no log"},
    {"mixed_jobs", NULL, "the logs are of several jobs"},
    {"lost_tags", "lost tags", "a log lacks some blocks' tags"},
};

const char *get_defect_reason(unsigned defects)
{
    return names[__builtin_ctz(defects)].reason;
}

const char *format_defect_list(unsigned defects)
{
    const char *text = NULL;
    for (unsigned bit = 0; bit < DEFECT_COUNT; bit++)
        text = join_strings(text, ", ", defects >> bit & 1 ? names[bit].brief : NULL);
    return text;
}

const char *get_defect_key(unsigned bit)
{
    return names[bit].key;
}

const char *get_peak_qualifier(const struct device_analysis *device)
{
    return device->defects & DEFECT_LOST_LINES       ? "perhaps "
           : device->defects & DEFECTS_HIDING_EVENTS ? "at least "
                                                     : "";
}

static const char *describe_log_limitation(const struct analysis_options *options, const struct device_analysis *device)
{
    static const char *const of_format[] = {
        [FORMAT_CNTK] =
            "A CNTK log has no tags, times or marks, and seldom sites. libvram's has all with VRAM_TRACE=2.",
        [FORMAT_RMM] = "An RMM log has no sites, shapes, marks or pool size. libvram's has them all with VRAM_TRACE=2.",
        [FORMAT_PYTORCH] = NULL,
        [FORMAT_PLAIN] = "A plain trace has only sizes: no sites, times, marks or pool size.",
    };
    const struct process *process = device->process;
    if (process->format == FORMAT_PYTORCH && !device->has_sites)
        return "This snapshot has no frames. Record them with torch.cuda.memory._record_memory_history().";
    if (process->format != FORMAT_VRAM)
        return of_format[process->format];
    if (process->level < 2 && !device->has_sites)
        return "Level 1 cannot tell sites, tags, times, reserved memory or growth per step. VRAM_TRACE=2 can.";
    if (!device->has_stacks && (options->by == BY_STACK || options->skipped_frames.count))
        return "This log has no call stacks. VRAM_TRACE=3 records them.";
    if (!device->has_stacks && options->by == BY_MODULE)
        return "Without call stacks, a site that names its file does not name its module. VRAM_TRACE=3 records them.";
    if (process->preloaded && !device->mark_count)
        return "With no marks, growth per step is unknown. Under vram run, NVTX ranges count as marks.";
    if (!device->has_tags && options->by == BY_TAG)
        return "No block has a tag. Name a group of allocations with vram_tag_push and vram_tag_pop.";
    if (!device->mark_count && process->level >= 2)
        return "With no marks, growth per step is unknown. Call vram_mark(\"step\") once in each step.";
    return NULL;
}

struct messages list_log_limitations(const struct analysis *analysis)
{
    const struct analysis_options *options = &analysis->options;
    struct messages messages = {0};
    for (size_t i = 0; i < analysis->device_count; i++) {
        const struct device_analysis *device = analysis->devices[i];
        add_message(&messages, describe_log_limitation(options, device));
        if (is_peak_behind_wrapper(device))
            add_message(&messages,
                        "One site holds nearly all of the peak. If it is a wrapper, VRAM_TRACE=3 shows its callers.");
        if (device->lost_marks)
            add_message(&messages, "Later steps are unknown: the log fell to level 1, which has no marks.");
    }
    return messages;
}
