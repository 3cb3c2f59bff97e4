#include "views/ranks.h"

#include "base/compiler.h"
#include "cli/format.h"

enum { MAX_LISTED_RANKS = 8, MAX_LISTED_GPUS = 8 };

const char *describe_imbalance(const struct analysis *analysis)
{
    const struct device_analysis *heaviest = analysis->heaviest, *lightest = analysis->lightest;
    if (!heaviest)
        return NULL;
    uint64_t max_bytes = heaviest->peak.live_bytes, mean_bytes = analysis->mean_peak_bytes;
    if (max_bytes == lightest->peak.live_bytes)
        return format_string("none: every peak is %s", format_size(max_bytes));
    return format_string("%s peaks at %s, %s over the mean of %s; %s at only %s",
                         format_device_title(analysis, heaviest), format_size(max_bytes),
                         format_percent(max_bytes - mean_bytes, mean_bytes), format_size(mean_bytes),
                         format_device_title(analysis, lightest), format_size(lightest->peak.live_bytes));
}

/* Of the first job that lacks any. */
const char *describe_missing_ranks(const struct analysis *analysis)
{
    const struct job *job = analysis->jobs;
    while (!job->missing_rank_count)
        job++;
    const char *list = NULL;
    size_t named = vram_min(vram_min(analysis->missing_ranks_listed, job->missing_rank_count), MAX_LISTED_RANKS);
    for (size_t i = 0; i < named; i++)
        list = join_strings(list, ", ", format_string("%d", analysis->missing_ranks[i]));
    if (job->missing_rank_count > named)
        list = format_string("%s and %s more", list, format_count(job->missing_rank_count - named));
    list = join_strings(list, " ", job->ranks ? format_string("in a job of %d", job->ranks) : NULL);
    if (analysis->job_count > 1)
        list = format_string("%s, that of %s", list, escape_text(job->first->input));
    size_t others = analysis->missing_rank_count - job->missing_rank_count;
    return format_string("No log from rank%s %s%s.", job->missing_rank_count == 1 ? "" : "s", list,
                         others ? format_string(", nor from %s of other jobs", format_count(others)) : "");
}

static const char *describe_first_failure(const struct analysis *analysis)
{
    const struct device_analysis *first = analysis->failed_first;
    if (first)
        return format_string("The first to fail was %s, at %s.", format_device_title(analysis, first),
                             format_timestamp(first, first->first_failure->when));
    for (size_t i = 0; i < analysis->device_count; i++)
        if (analysis->devices[i]->first_failure)
            return "Several processes failed. Telling which was first takes the times that VRAM_TRACE=2 logs.";
    return NULL;
}

const char *describe_job_limit(const struct job_limit *job, uint64_t used_bytes)
{
    return format_string("%s of the limit of %s that up to %s of job \"%s\" share, contexts included",
                         format_percent(used_bytes, job->limit_bytes), format_size(job->limit_bytes),
                         format_quantity(job->max_process_count, "process"), format_log_text(job->name));
}

static bool is_same_launch(const struct process *a, const struct process *b)
{
    return a->launch ? a->launch == b->launch : a->job != UNKNOWN && a->job == b->job;
}

/* A launcher that drops the variable leaves its child unlimited. Only the first launch that has it is examined. */
static const char *describe_missing_limit(const struct reading *reading, const char *variable)
{
    const struct process *limited = NULL, *unlimited = NULL;
    size_t count = 0;
    for (size_t i = 0; !limited && i < reading->process_count; i++)
        limited = get_logged_setting(reading->processes[i], variable) ? reading->processes[i] : NULL;
    for (size_t i = reading->process_count; limited && i-- > 0;) {
        if (is_same_launch(limited, reading->processes[i]) && !get_logged_setting(reading->processes[i], variable)) {
            unlimited = reading->processes[i];
            count++;
        }
    }
    if (!unlimited)
        return NULL;
    return format_string("%s%s ran without %s=%s, which %s of the same launch had.", format_process_name(unlimited),
                         count > 1 ? format_string(" and %s more", format_count(count - 1)) : "", variable,
                         format_log_text(get_logged_setting(limited, variable)), format_process_name(limited));
}

void add_rank_warnings(struct messages *messages, const struct analysis *analysis)
{
    static const char *const limits[] = {"VRAM_LIMIT", "VRAM_FRACTION", "VRAM_JOB_LIMIT"};
    for (size_t i = 0; i < VRAM_COUNT(limits); i++)
        add_message(messages, describe_missing_limit(&analysis->reading, limits[i]));
    if (analysis->reading.process_count > 1)
        add_message(messages, describe_first_failure(analysis));
    if (analysis->missing_rank_count)
        add_message(messages, describe_missing_ranks(analysis));
    for (size_t i = 0; i < vram_min(analysis->overcommit_count, MAX_LISTED_GPUS); i++) {
        const struct overcommit *gpu = &analysis->overcommits[i];
        add_message(
            messages,
            format_string("%s share %s, and their limits add up to %s: more than the GPU's %s. Running together, they "
                          "can fail below their limits.",
                          format_quantity(gpu->process_count, "process"),
                          join_strings(escape_text(gpu->uuid), " on ", gpu->host ? escape_text(gpu->host) : NULL),
                          format_size(gpu->limit_sum_bytes), format_size(gpu->gpu_bytes)));
    }
    if (analysis->overcommit_count > MAX_LISTED_GPUS)
        add_message(messages, format_string("The same goes for %s.",
                                            format_quantity(analysis->overcommit_count - MAX_LISTED_GPUS, "more GPU")));
}
