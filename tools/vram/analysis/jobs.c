#include "analysis/jobs.h"

#include "analysis/arithmetic.h"
#include "analysis/filters.h"
#include "util/memory.h"

#include <limits.h>
#include <stdlib.h>

enum { MAX_STORED_RANKS = 64, MAX_MATCHED_RANKS = 1 << 22, CLOCK_SLACK_US = 300000000 };

struct member {
    const struct process *process;
    uint64_t end_us; /* since the epoch, as far as its log shows */
};

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* A log may claim a job of any size, so those past the listed ones are counted at once if --rank does not ask. */
static void record_missing_ranks(struct analysis *analysis, int from_rank, int to_rank)
{
    bool all_selected = !analysis->options.ranks.count;
    for (int rank = from_rank; rank < to_rank && (all_selected || rank < MAX_MATCHED_RANKS); rank++) {
        bool is_listed = analysis->missing_ranks_listed < MAX_STORED_RANKS;
        if (all_selected && !is_listed) {
            analysis->missing_rank_count += (size_t)(to_rank - rank);
            return;
        }
        if (!is_rank_selected(&analysis->options, rank))
            continue;
        analysis->missing_rank_count++;
        if (is_listed)
            APPEND(analysis->missing_ranks, analysis->missing_ranks_listed, rank);
    }
}

/* When no log gives the job's size, gaps among several ranks still show. */
static void add_job(struct analysis *analysis, const struct member *members, size_t member_count)
{
    struct job job = {.first = members->process, .process_count = member_count};
    size_t missing_before = analysis->missing_rank_count, count = 0;
    int *ranks = allocate_zeroed(member_count, sizeof *ranks);
    for (size_t i = 0; i < member_count; i++) {
        const struct process *process = members[i].process;
        if (process->rank >= 0 && process->rank != INT_MAX)
            ranks[count++] = process->rank;
        job.ranks = process->ranks > job.ranks ? process->ranks : job.ranks;
    }
    qsort(ranks, count, sizeof *ranks, compare_ints);
    if (count && (job.ranks || ranks[0] != ranks[count - 1])) {
        for (size_t i = 0; i < count; i++)
            record_missing_ranks(analysis, i ? ranks[i - 1] + 1 : 0, ranks[i]);
        record_missing_ranks(analysis, ranks[count - 1] + 1, job.ranks);
    }
    free(ranks);
    job.missing_rank_count = analysis->missing_rank_count - missing_before;
    if (job.ranks > analysis->ranks_expected)
        analysis->ranks_expected = job.ranks;
    APPEND(analysis->jobs, analysis->job_count, job);
}

static int compare_labels(const struct process *a, const struct process *b)
{
    int order = compare_numbers(a->job, b->job);
    order = order ? order : compare_text(a->launch, b->launch);
    return order ? order : compare_numbers((unsigned)a->ranks, (unsigned)b->ranks);
}

/* A log that has lost its first line has neither labels nor a start. It comes last, and joins the job before it. */
static int compare_by_job(const void *a, const void *b)
{
    const struct process *first = ((const struct member *)a)->process, *second = ((const struct member *)b)->process;
    int order = compare_labels(first, second);
    order = order ? order : compare_numbers(first->start_us, second->start_us);
    return order ? order : compare_numbers(first->index, second->index);
}

/* Without a launcher's name for it, a job ends where a rank starts long after all the others have stopped. */
static bool belongs_to_job(const struct process *process, const struct process *first, uint64_t job_end_us)
{
    if (process->start_us == UNKNOWN)
        return true;
    return compare_labels(process, first) == 0 &&
           (process->launch || process->start_us <= saturating_add(job_end_us, CLOCK_SLACK_US));
}

static struct member *list_members(const struct analysis *analysis, size_t *count)
{
    const struct reading *reading = &analysis->reading;
    struct member *members = allocate_zeroed(reading->process_count, sizeof *members);
    for (size_t i = 0; i < analysis->device_count; i++) {
        struct member *member = &members[analysis->devices[i]->process->index];
        member->end_us = vram_max(member->end_us, known_or(analysis->devices[i]->end.when.time_us, 0));
    }
    *count = 0;
    for (size_t i = 0; i < reading->process_count; i++) {
        const struct process *process = reading->processes[i];
        if (process->rank >= 0)
            members[(*count)++] = (struct member){process, saturating_add(process->start_us, members[i].end_us)};
    }
    qsort(members, *count, sizeof *members, compare_by_job);
    return members;
}

void find_jobs(struct analysis *analysis)
{
    size_t count;
    struct member *members = list_members(analysis, &count);
    for (size_t start = 0, end = 0; start < count; start = end) {
        uint64_t end_us = members[end++].end_us;
        for (; end < count && belongs_to_job(members[end].process, members[start].process, end_us); end++)
            end_us = vram_max(end_us, members[end].end_us);
        add_job(analysis, members + start, end - start);
    }
    free(members);
}
