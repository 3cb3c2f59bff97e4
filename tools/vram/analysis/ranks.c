#include "analysis/ranks.h"

#include "analysis/arithmetic.h"
#include "util/memory.h"

#include <stdlib.h>

/* As an unsigned number, an unknown rank comes last. */
int compare_devices_by_rank(const struct device_analysis *first, const struct device_analysis *second)
{
    int order = compare_numbers((unsigned)first->process->rank, (unsigned)second->process->rank);
    if (!order)
        order = compare_numbers(first->process->index, second->process->index);
    order = order ? order : compare_numbers(first->kind, second->kind);
    return order ? order : compare_numbers((uint64_t)llabs(first->id), (uint64_t)llabs(second->id));
}

static int compare_by_rank(const void *a, const void *b)
{
    return compare_devices_by_rank(*(struct device_analysis *const *)a, *(struct device_analysis *const *)b);
}

static void find_imbalance(struct analysis *analysis)
{
    const struct device_analysis *heaviest = NULL, *lightest = NULL;
    long double sum_bytes = 0;
    size_t count = 0;
    bool several_processes = false;
    for (size_t i = 0; i < analysis->device_count; i++) {
        const struct device_analysis *device = analysis->devices[i];
        if (device->kind != DEVICE_GPU)
            continue;
        several_processes |= heaviest && heaviest->process != device->process;
        if (!heaviest || device->peak.live_bytes > heaviest->peak.live_bytes)
            heaviest = device;
        if (!lightest || device->peak.live_bytes < lightest->peak.live_bytes)
            lightest = device;
        sum_bytes += device->peak.live_bytes;
        count++;
    }
    if (several_processes) {
        analysis->heaviest = heaviest;
        analysis->lightest = lightest;
        analysis->mean_peak_bytes = (uint64_t)(sum_bytes / count);
    }
}

static uint64_t get_failure_time_us(const struct device_analysis *device)
{
    uint64_t start_us = device->process->start_us, time_us = device->first_failure->when.time_us;
    return start_us == UNKNOWN || !device->timed ? UNKNOWN : saturating_add(start_us, time_us);
}

static void find_first_failure(struct analysis *analysis)
{
    const struct device_analysis *first = NULL;
    for (size_t i = 0; i < analysis->device_count; i++) {
        const struct device_analysis *device = analysis->devices[i];
        if (!device->first_failure)
            continue;
        if (first && first->process == device->process) {
            if (device->first_failure->when.line < first->first_failure->when.line)
                first = device;
        } else if (first && (get_failure_time_us(first) == UNKNOWN || get_failure_time_us(device) == UNKNOWN)) {
            return;
        } else if (!first || get_failure_time_us(device) < get_failure_time_us(first)) {
            first = device;
        }
    }
    analysis->failed_first = first;
}

static bool has_limit_on_known_gpu(const struct device_analysis *device)
{
    const struct device_description *label = &device->label;
    return device->kind == DEVICE_GPU && label->uuid && *label->uuid && label->limit_bytes != UNKNOWN &&
           label->gpu_bytes != UNKNOWN;
}

/* A rank that appears twice is from two runs, which do not compete. */
static bool is_rerun(const struct process *process, const struct process *earlier)
{
    return process != earlier && process->rank >= 0 && process->rank == earlier->rank;
}

static int compare_by_gpu(const void *a, const void *b)
{
    const struct overcommit *first = a, *second = b;
    int order = compare_text(first->host, second->host);
    return order ? order : compare_text(first->uuid, second->uuid);
}

static void find_overcommits(struct analysis *analysis)
{
    struct overcommit *limits = allocate_zeroed(analysis->device_count, sizeof *limits);
    size_t count = 0;
    const struct device_analysis *previous = NULL;
    for (size_t i = 0; i < analysis->device_count; i++) {
        const struct device_analysis *device = analysis->devices[i];
        const struct device_description *label = &device->label;
        if (!has_limit_on_known_gpu(device) || (previous && is_rerun(device->process, previous->process)))
            continue;
        bool is_new = !previous || previous->process != device->process || previous->label.uuid != label->uuid;
        limits[count++] =
            (struct overcommit){device->process->host, label->uuid, label->gpu_bytes, label->limit_bytes, is_new};
        previous = device;
    }
    qsort(limits, count, sizeof *limits, compare_by_gpu);
    for (size_t i = 0; i < count;) {
        struct overcommit gpu = limits[i++];
        for (; i < count && compare_by_gpu(&gpu, &limits[i]) == 0; i++) {
            gpu.limit_sum_bytes = saturating_add(gpu.limit_sum_bytes, limits[i].limit_sum_bytes);
            gpu.process_count += limits[i].process_count;
        }
        if (gpu.process_count > 1 && gpu.limit_sum_bytes > gpu.gpu_bytes)
            APPEND(analysis->overcommits, analysis->overcommit_count, gpu);
    }
    free(limits);
}

void compare_ranks(struct analysis *analysis)
{
    qsort((void *)analysis->devices, analysis->device_count, sizeof *analysis->devices, compare_by_rank);
    if (analysis->reading.process_count < 2)
        return;
    find_imbalance(analysis);
    find_first_failure(analysis);
    find_overcommits(analysis);
}
