#include "memory/limit.h"

#include "config/settings.h"

#include "cuda/nvml.h"
#include "memory/job.h"
#include "trace/run.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_KEY = VRAM_FIRST_MANAGED_ID - (VRAM_MAX_GPUS - 1), CPU_KEY = -1 };
enum { MEASUREMENT_INTERVAL_US = 500000 };

enum context_state { NO_CONTEXT, CONTEXT_ESTIMATED, CONTEXT_MEASURED };

struct vram_limit {
    atomic_size_t inverted_limit_bytes; /* ~limit_bytes, so that a zeroed counter is unlimited */
    atomic_size_t charged_bytes;
    atomic_size_t cumulative_bytes;

    /* Written under the mutex, as charged_bytes is. It is the last lock in the lock order. */
    pthread_mutex_t mutex;
    _Atomic(struct vram_job *) job;
    atomic_size_t job_limit_bytes;
    atomic_size_t context_bytes; /* all that the driver holds for this process beyond charged_bytes */
    size_t min_context_bytes;
    _Atomic enum context_state context_state;
    uint64_t next_measurement_us;
    bool is_simulated;
    char uuid[sizeof((vram_gpu_info){0}).uuid];
};

struct vram_limit_table {
    struct vram_limit limits[VRAM_MAX_GPUS - MIN_KEY];
};

static struct vram_limit_table own_table;
static struct vram_limit_table *table = &own_table;

struct vram_limit_table *vram_limit_get_table(void)
{
    return table;
}

void vram_limit_adopt_table(struct vram_limit_table *other_table)
{
    table = other_table;
}

struct vram_limit *vram_limit_find(int device_key)
{
    bool is_valid = device_key >= MIN_KEY && device_key < VRAM_MAX_GPUS && device_key != CPU_KEY;
    return is_valid ? &table->limits[device_key - MIN_KEY] : NULL;
}

int vram_limit_get_key(const vram_gpu_info *device)
{
    if (device->id >= 0)
        return device->cuda_ordinal;
    return device->id > VRAM_FIRST_MANAGED_ID ? device->id : VRAM_FIRST_MANAGED_ID - device->cuda_ordinal;
}

void vram_limit_set_bytes(struct vram_limit *limit, size_t limit_bytes)
{
    if (limit)
        limit->inverted_limit_bytes = ~limit_bytes;
}

bool vram_limit_has_job(const struct vram_limit *limit)
{
    return limit && limit->job;
}

size_t vram_limit_get_bytes(const struct vram_limit *limit)
{
    return limit ? vram_min(~limit->inverted_limit_bytes, limit->job ? limit->job_limit_bytes : SIZE_MAX) : SIZE_MAX;
}

size_t vram_limit_get_charged_bytes(const struct vram_limit *limit)
{
    return limit ? limit->charged_bytes : 0;
}

size_t vram_limit_get_cumulative_bytes(const struct vram_limit *limit)
{
    return limit ? limit->cumulative_bytes : 0;
}

static size_t get_process_available_bytes(const struct vram_limit *limit)
{
    size_t limit_bytes = ~limit->inverted_limit_bytes;
    return limit_bytes == SIZE_MAX ? SIZE_MAX : vram_saturating_sub(limit_bytes, limit->charged_bytes);
}

size_t vram_limit_get_available_bytes(const struct vram_limit *limit)
{
    if (!limit)
        return SIZE_MAX;
    const struct vram_job *job = limit->job;
    size_t job_bytes = job ? vram_saturating_sub(limit->job_limit_bytes, vram_job_get_used_bytes(job)) : SIZE_MAX;
    return vram_min(get_process_available_bytes(limit), job_bytes);
}

/* ---- Contexts. The static functions need the mutex and a job. ---- */

static void update_job_slot(struct vram_limit *limit)
{
    vram_job_set_own_bytes(limit->job, limit->charged_bytes + limit->context_bytes);
}

/* Until a process of the job has measured a context, an estimate must not use up a small limit. */
static size_t estimate_context_bytes(const struct vram_limit *limit)
{
    size_t hint_bytes = vram_job_get_context_hint(limit->job);
    return hint_bytes ? hint_bytes : vram_min(VRAM_CONTEXT_ESTIMATE_BYTES, limit->job_limit_bytes / 4);
}

static void set_context(struct vram_limit *limit, enum context_state state, size_t bytes)
{
    limit->context_state = state;
    limit->context_bytes = bytes;
    update_job_slot(limit);
}

static void assume_context(struct vram_limit *limit)
{
    if (limit->context_state == NO_CONTEXT && !limit->is_simulated)
        set_context(limit, CONTEXT_ESTIMATED, estimate_context_bytes(limit));
}

/* Charges change only under the mutex, and cover an allocation from before it is made until after it is freed. So the
 * difference can only be too low, and the first measurement is a lower bound for later ones. Without NVML's figure for
 * this process, the GPU's used memory is an upper bound. */
static void measure_context(struct vram_limit *limit, size_t gpu_used_bytes)
{
    size_t own_bytes = VRAM_UNKNOWN_BYTES, charged_bytes = limit->charged_bytes;
    bool is_first = limit->context_state != CONTEXT_MEASURED;
    limit->next_measurement_us = vram_clock_us(CLOCK_MONOTONIC_COARSE) + MEASUREMENT_INTERVAL_US;
    vram_nvml_list_other_processes(limit->uuid, vram_max(charged_bytes, 1), &own_bytes, NULL, 0);
    if (own_bytes == VRAM_UNKNOWN_BYTES && is_first && gpu_used_bytes != VRAM_UNKNOWN_BYTES)
        own_bytes = vram_min(gpu_used_bytes, charged_bytes + VRAM_CONTEXT_ESTIMATE_BYTES);
    if (own_bytes == VRAM_UNKNOWN_BYTES || own_bytes < charged_bytes)
        return;
    if (is_first) {
        limit->min_context_bytes = own_bytes - charged_bytes;
        vram_job_set_context_hint(limit->job, limit->min_context_bytes);
    }
    set_context(limit, CONTEXT_MEASURED, vram_max(limit->min_context_bytes, own_bytes - charged_bytes));
}

static bool lock_if_in_job(struct vram_limit *limit)
{
    if (!vram_limit_has_job(limit))
        return false;
    pthread_mutex_lock(&limit->mutex);
    if (limit->job)
        return true;
    pthread_mutex_unlock(&limit->mutex);
    return false;
}

bool vram_limit_begin_context(struct vram_limit *limit)
{
    if (!lock_if_in_job(limit))
        return true;
    size_t bytes = limit->context_state == NO_CONTEXT ? estimate_context_bytes(limit) : 0;
    bool fits = !bytes || vram_job_try_add(limit->job, bytes, limit->job_limit_bytes);
    if (fits && bytes) {
        set_context(limit, CONTEXT_ESTIMATED, bytes);
        vram_job_set_creating_context(limit->job, true);
    }
    pthread_mutex_unlock(&limit->mutex);
    return fits;
}

void vram_limit_end_context(struct vram_limit *limit, bool exists, size_t gpu_used_bytes)
{
    if (!lock_if_in_job(limit))
        return;
    if (exists)
        measure_context(limit, gpu_used_bytes);
    else
        set_context(limit, NO_CONTEXT, 0);
    vram_job_set_creating_context(limit->job, false);
    pthread_mutex_unlock(&limit->mutex);
}

void vram_limit_measure_context_if_due(struct vram_limit *limit, size_t gpu_used_bytes)
{
    if (!lock_if_in_job(limit))
        return;
    bool is_first_sample = gpu_used_bytes != VRAM_UNKNOWN_BYTES && limit->context_state != CONTEXT_MEASURED;
    if (!limit->is_simulated &&
        (is_first_sample || vram_clock_us(CLOCK_MONOTONIC_COARSE) >= limit->next_measurement_us))
        measure_context(limit, gpu_used_bytes);
    pthread_mutex_unlock(&limit->mutex);
}

bool vram_limit_has_context(const struct vram_limit *limit)
{
    return limit && limit->context_state != NO_CONTEXT;
}

void vram_limit_clear_ended_processes(struct vram_limit *limit)
{
    if (!lock_if_in_job(limit))
        return;
    vram_job_clear_stale_slots(limit->job);
    pthread_mutex_unlock(&limit->mutex);
}

/* ---- Charging ---- */

bool vram_limit_charge(struct vram_limit *limit, size_t bytes)
{
    if (!limit || !bytes)
        return true;
    pthread_mutex_lock(&limit->mutex);
    bool fits = bytes <= get_process_available_bytes(limit);
    if (fits && limit->job) {
        assume_context(limit);
        fits = vram_job_try_add(limit->job, bytes, limit->job_limit_bytes);
    }
    if (fits) {
        limit->charged_bytes += bytes;
        limit->cumulative_bytes += bytes;
    }
    if (fits && limit->job)
        update_job_slot(limit); /* a forked child's new slot lacks what it inherited */
    pthread_mutex_unlock(&limit->mutex);
    return fits;
}

void vram_limit_force_charge(struct vram_limit *limit, size_t bytes)
{
    if (!limit || !bytes)
        return;
    pthread_mutex_lock(&limit->mutex);
    limit->charged_bytes += bytes;
    if (limit->job)
        update_job_slot(limit);
    pthread_mutex_unlock(&limit->mutex);
}

void vram_limit_uncharge(struct vram_limit *limit, size_t bytes)
{
    vram_limit_force_charge(limit, -bytes);
}

/* ---- Membership and reports ---- */

vram_status vram_limit_set_job(struct vram_limit *limit, const char *job_name, const vram_gpu_info *gpu,
                               size_t limit_bytes)
{
    struct vram_job *job = NULL;
    if (job_name && !gpu->simulated)
        vram_nvml_is_available();
    pthread_mutex_lock(&limit->mutex);
    vram_status status = job_name ? vram_job_join(job_name, gpu->uuid, &job) : VRAM_OK;
    if (limit->job && limit->job != job)
        vram_job_set_own_bytes(limit->job, 0);
    limit->job_limit_bytes = limit_bytes;
    limit->is_simulated = gpu->simulated;
    limit->job = job;
    if (job) {
        memcpy(limit->uuid, gpu->uuid, sizeof limit->uuid);
        update_job_slot(limit);
        vram_job_clear_stale_slots(job);
    }
    pthread_mutex_unlock(&limit->mutex);
    return status;
}

struct vram_job_usage vram_limit_get_job_usage(const struct vram_limit *limit)
{
    const struct vram_job *job = limit ? limit->job : NULL;
    if (!job)
        return (struct vram_job_usage){.name = ""};
    return (struct vram_job_usage){.name = vram_job_get_name(job),
                                   .limit_bytes = limit->job_limit_bytes,
                                   .used_bytes = vram_job_get_used_bytes(job),
                                   .context_bytes = limit->context_bytes,
                                   .process_count = vram_job_get_process_count(job)};
}

void vram_limit_describe_job(const struct vram_limit *limit, struct vram_oom_info *info)
{
    struct vram_job_usage usage = vram_limit_get_job_usage(limit);
    info->job_limit_bytes = *usage.name ? vram_max(usage.limit_bytes, 1) : 0;
    info->job_used_bytes = usage.used_bytes;
}

void vram_limit_publish_owners(struct vram_limit *limit, const struct vram_owner_usage *owners, size_t count)
{
    if (!lock_if_in_job(limit))
        return;
    vram_job_publish_owners(limit->job, owners, count);
    pthread_mutex_unlock(&limit->mutex);
}

void vram_limit_list_job_processes(struct vram_limit *limit, struct vram_oom_report *report)
{
    enum { CAPACITY = 8 };
    if (report->info->cause != VRAM_CAUSE_JOB || !lock_if_in_job(limit))
        return;
    report->job = vram_limit_get_job_usage(limit);
    if ((report->job_processes = calloc(CAPACITY, sizeof *report->job_processes)))
        report->job_process_count = vram_job_list_other_processes(limit->job, report->job_processes, CAPACITY);
    pthread_mutex_unlock(&limit->mutex);
}

void vram_limit_after_fork_in_child(void)
{
    vram_job_after_fork_in_child();
    for (struct vram_limit *limit = table->limits; limit < table->limits + VRAM_COUNT(table->limits); limit++) {
        pthread_mutex_init(&limit->mutex, NULL);
        if (!limit->is_simulated) /* the child cannot use the GPU, and must not count its parent's memory again */
            limit->job = NULL;
    }
}
