#include "analysis/job_limits.h"

#include "base/compiler.h"
#include "util/memory.h"

static void merge_job_limit(struct job_limit *job, const struct job_limit *other)
{
    struct job_limit merged = job->name && job->latest_time_us > other->latest_time_us ? *job : *other;
    merged.peak_bytes = vram_max(job->peak_bytes, other->peak_bytes);
    merged.max_process_count = vram_max(job->max_process_count, other->max_process_count);
    merged.context_bytes = vram_max(job->context_bytes, other->context_bytes);
    *job = merged;
}

void job_limit_record(struct job_limit *job, const struct event *event)
{
    const struct job_usage *usage = event->job;
    if (usage->used_bytes == UNKNOWN || usage->limit_bytes == UNKNOWN)
        return;
    merge_job_limit(job, &(struct job_limit){
                             .name = usage->name ? usage->name : "",
                             .limit_bytes = usage->limit_bytes,
                             .peak_bytes = usage->used_bytes,
                             .latest_bytes = usage->used_bytes,
                             .latest_time_us = known_or(event->process->start_us, 0) + known_or(event->time_us, 0),
                             .max_process_count = known_or(usage->process_count, 1),
                             .context_bytes = known_or(usage->context_bytes, 0),
                         });
}

const struct job_limit *find_job_limit(const struct analysis *analysis, const struct device_analysis *device)
{
    for (size_t i = 0; device->job_limit.name && i < analysis->job_limit_count; i++) {
        const struct job_limit *job = &analysis->job_limits[i];
        if (job->name == device->job_limit.name && job->uuid == device->label.uuid &&
            job->host == device->process->host)
            return job;
    }
    return NULL;
}

void merge_job_limits(struct analysis *analysis)
{
    for (size_t i = 0; i < analysis->device_count; i++) {
        const struct device_analysis *device = analysis->devices[i];
        struct job_limit own = device->job_limit, *job = (struct job_limit *)find_job_limit(analysis, device);
        own.uuid = device->label.uuid;
        own.host = device->process->host;
        if (job)
            merge_job_limit(job, &own);
        else if (own.name)
            APPEND(analysis->job_limits, analysis->job_limit_count, own);
    }
}
