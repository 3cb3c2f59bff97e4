/* What logs come to. One pass over the events fills it in, and text, JSON and HTML all print it.
 * Its memory follows the live blocks and the distinct owners, never the length of a log.
 * As in event.h, text is raw, and UNKNOWN or NULL means that the log does not say. */
#pragma once

#include "analysis/defects.h"
#include "analysis/trends.h"
#include "analysis/usage.h"
#include "readers/read.h"

struct failed_request {
    struct timestamp when;
    uint64_t thread;
    uint64_t release_count; /* the tracker's, at the failure */
    bool is_pending;        /* its thread has not allocated since */
    bool is_recovered;      /* the thread freed memory, and its next allocation was of this size */
    struct failure failure;
    struct origin origin;
    uint64_t bytes;
    uint64_t live_bytes;
    uint64_t reserved_bytes;
    uint64_t free_bytes;
    uint64_t total_bytes;
    uint64_t graph_bytes;
};

/* Blocks that are too big for the power of two below. */
struct size_class {
    uint64_t up_to_bytes;
    uint64_t allocations;
    uint64_t bytes;
    uint64_t freed;
    double lifetime_events; /* summed over the freed ones */
    double lifetime_us;
};

enum { SIZE_CLASSES = 64, MAX_LISTED_FAILURES = 1000, MAX_LISTED_MARKS = 1024 };

enum device_kind { DEVICE_GPU, DEVICE_MANAGED, DEVICE_PINNED, DEVICE_CPU };

/* One job's usage of one GPU, contexts included. */
struct job_limit {
    const char *name; /* NULL: there is no VRAM_JOB_LIMIT */
    const char *host, *uuid;
    uint64_t limit_bytes, peak_bytes, latest_bytes;
    uint64_t latest_time_us; /* since the epoch */
    uint64_t max_process_count;
    uint64_t context_bytes; /* of a device: the most that was charged for its own context */
};

/* One logical device of one process. */
struct device_analysis {
    const struct process *process;
    int id;
    enum device_kind kind;
    char name[20];                   /* "gpu:0", "cpu:0", "pinned:0", "managed:0" */
    struct device_description label; /* with UNKNOWN and NULL if the log has none */
    uint64_t total_bytes;            /* its limit, or else its GPU's size */
    bool timed;                      /* its events have times, which are then the timeline's axis */

    uint64_t allocations;
    uint64_t older_blocks; /* those of the allocations that came before the log */
    uint64_t frees;
    uint64_t unmatched_frees;
    uint64_t missing_frees; /* times that a live address was allocated again */
    uint64_t allocated_bytes;
    uint64_t peak_reserved_bytes;
    uint64_t peak_graph_bytes; /* the most that only CUDA graphs kept */

    uint64_t synchronizations; /* frees that synchronized the device */
    uint64_t reserves;         /* regions taken from the driver during the log */
    bool has_sites;
    bool has_tags;
    bool has_stacks;
    bool has_framework_regions; /* a framework's segments are logged as regions, with its blocks in them */
    bool has_framework_cache;   /* a leak could hide in segments of a caching allocator whose blocks are not logged */
    bool lost_marks;            /* the log fell to level 1 after a mark */

    unsigned defects; /* its own and its process's */
    struct cross_check cross_check;

    struct state peak;       /* the first time that live bytes were highest */
    struct state end;        /* while events are read, its timestamp and two counters are the current ones */
    struct state at_failure; /* at first_failure */
    struct state leaked;     /* `end` and the abandoned blocks, less what graphs keep and what `allowed_leaks` covers */
    uint64_t abandoned_bytes; /* that a reset or exec released, and the program never freed */

    /* In order: the first MAX_LISTED_FAILURES, and as many handled ones. */
    struct failed_request *failures;
    size_t failures_listed;
    uint64_t failure_count;
    uint64_t handled_failure_count; /* quiet or recovered */
    uint64_t first_recovered_event; /* the earliest failure that the latest allocation recovered from, or 0 */
    uint64_t earlier_failures;      /* before the log's start, and in neither count */
    const struct failed_request *first_failure; /* the first that was not handled, or NULL */

    struct owner **owners;
    size_t owner_count;
    struct growth growth;
    struct job_limit job_limit; /* as this process saw it; find_job_limit has all processes' view */

    struct untracked_history untracked;
    struct size_class *sizes; /* those in use, the smallest first */
    size_t size_count;

    struct sample *samples; /* each bucket's highest sample and its last, in order */
    size_t sample_count;
    struct mark *marks; /* evenly thinned to MAX_LISTED_MARKS */
    size_t marks_listed;
    uint64_t mark_count;
};

/* Processes on one GPU whose limits add up to more than it has. */
struct overcommit {
    const char *host;
    const char *uuid;
    uint64_t gpu_bytes;
    uint64_t limit_sum_bytes;
    size_t process_count;
};

/* Processes that one launch started. */
struct job {
    const struct process *first; /* to start */
    size_t process_count;
    int ranks; /* 0 if not known */
    size_t missing_rank_count;
};

enum grouping { BY_SITE, BY_TAG, BY_SHAPE, BY_STACK, BY_MODULE, BY_DEFAULT /* site and tag, or else shape */ };

struct patterns {
    const char *const *items;
    size_t count;
};

struct analysis_options {
    enum grouping by;
    struct patterns devices; /* none: all. Likewise `ranks` and `tags` */
    struct patterns ranks;
    struct patterns tags;
    struct patterns skipped_frames;
    struct patterns allowed_leaks;
    const char *step_mark; /* NULL: the commonest */
    uint64_t warmup_steps;
    size_t timeline_buckets; /* 0: no timeline */
    size_t timeline_owners;
    bool keep_maps;

    /* All may be NULL. `observe` sees each event that passes the filters, after it has counted. `device` is NULL for a
     * mark; `block` is what was allocated or freed, and NULL for an unmatched free.
     * `observe_loss` sees each block that goes with no free, as the log lists what is live anew or reuses its address.
     */
    void (*observe)(void *context, const struct event *event, const struct device_analysis *device,
                    const struct block *block);
    void (*observe_loss)(void *context, const struct event *event, const struct device_analysis *device,
                         const struct block *block);
    void *context;
    void (*progress)(uint64_t bytes_done, uint64_t bytes_total);
};

struct analysis {
    struct analysis_options options;
    struct reading reading; /* processes, files and notes */
    struct pass *pass;      /* analysis.c's own */

    /* The rest is made anew by each refresh. */
    const char *error; /* why there is nothing to show: a message that is safe to print */
    bool complete;     /* every selected process ended cleanly */
    unsigned defects;  /* of every selected process and device, and of the logs as a whole */
    struct affected {
        const struct process *process;        /* the first that has it */
        const struct device_analysis *device; /* if only its counters show it */
        size_t process_count;
    } affected[DEFECT_COUNT]; /* by the defect's bit */

    struct filter {
        const char *flag;
        const char *pattern;
    } * unmatched_filters; /* of several, since one alone is an error */
    size_t unmatched_filter_count;

    struct device_analysis **devices; /* those with events, by rank, process and number */
    size_t device_count;

    /* For several processes. The devices are NULL if there is only one. */
    const struct device_analysis *heaviest; /* GPUs, by peak */
    const struct device_analysis *lightest;
    uint64_t mean_peak_bytes;
    const struct device_analysis *failed_first; /* also NULL if several failed and the logs have no times */
    struct job *jobs;
    size_t job_count;
    int ranks_expected; /* 0 if not known */
    int *missing_ranks; /* the first few */
    size_t missing_ranks_listed;
    size_t missing_rank_count;
    struct overcommit *overcommits;
    size_t overcommit_count;
    struct job_limit *job_limits;
    size_t job_limit_count;
};

/* False, with `error` set, if the logs are unusable or the filters leave nothing. Clear it either way. */
bool analyze_logs(struct analysis *analysis, const struct analysis_options *options, char *const *paths,
                  size_t path_count);

/* To look at logs while they are read: begin, give `reading` to a reader, and refresh after each batch of events.
 * The analysis must not move, and what it points to holds until the next event. Refreshing costs time only for devices
 * that have changed. It returns false, with `error` set, while there is nothing to show. */
void analysis_begin(struct analysis *analysis, const struct analysis_options *options);
bool analysis_refresh(struct analysis *analysis);

void analysis_clear(struct analysis *analysis);

#define WHY_NO_ALLOCATION \
    "It may have stopped before its first one, or found no GPU; or its work is done by a child that cleared " \
    "LD_PRELOAD, or by code that calls the driver in a way that is not hooked."

const struct job_limit *find_job_limit(const struct analysis *analysis,
                                       const struct device_analysis *device); /* or NULL */
int compare_devices_by_rank(const struct device_analysis *first, const struct device_analysis *second);

/* A partition need not have a name. */
bool is_partition(const struct device_analysis *device);
const char *get_logged_setting(const struct process *process, const char *variable); /* NULL at its default */

/* Where a timestamp lies on the device's timeline: its time, or else its event number. */
static inline uint64_t get_timeline_position(const struct device_analysis *device, struct timestamp when)
{
    if (!device->timed)
        return when.event;
    return when.time_us == UNKNOWN ? 0 : when.time_us;
}

static inline bool is_handled_failure(const struct failed_request *failed)
{
    return failed->failure.quiet || failed->is_recovered;
}

/* In the whole run, and without those that the program expected. */
static inline uint64_t count_unhandled_failures(const struct device_analysis *device)
{
    return device->failure_count - device->handled_failure_count + device->earlier_failures;
}

static inline uint64_t get_mean_lifetime(const struct size_class *class, double sum)
{
    double mean = class->freed ? sum / (double)class->freed : -1;
    return mean < 0 || mean >= (double)INT64_MAX ? UNKNOWN : (uint64_t)(2 * mean + 1) / 2;
}
