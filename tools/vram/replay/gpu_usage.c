#include "replay/gpu_usage.h"

#include "analysis/arithmetic.h"
#include "analysis/derived.h"
#include "memory/limit.h"

#include <string.h>

uint64_t get_context_bytes(uint64_t context_bytes)
{
    return known_or(context_bytes, VRAM_CONTEXT_ESTIMATE_BYTES);
}

static bool has_times(const struct device_analysis *device)
{
    return device->timed && device->process->start_us != UNKNOWN;
}

static bool is_same_gpu(const struct device_analysis *a, const struct device_analysis *b)
{
    return a->id >= 0 && b->id >= 0 && a->process->host == b->process->host && a->label.uuid == b->label.uuid &&
           (a->label.uuid || a->id == b->id);
}

static bool ran_together(const struct device_analysis *a, const struct device_analysis *b)
{
    uint64_t a_us = a->process->start_us, b_us = b->process->start_us;
    return has_times(a) && has_times(b) && a_us < saturating_add(b_us, b->end.when.time_us) &&
           b_us < saturating_add(a_us, a->end.when.time_us);
}

/* Where the log cannot tell, the pools of other processes whose logs are here are taken off, and they share the rest.
 */
static uint64_t get_untracked_share(const struct fit *fit, const struct trace *trace, uint64_t start_bytes)
{
    const struct device_analysis *device = trace->device;
    const struct untracked_history *outside = &device->untracked;
    if (outside->peak.own_bytes != UNKNOWN || outside->peak.bytes == UNKNOWN)
        return known_or(outside->peak.own_bytes, 0);
    uint64_t bytes = outside->peak.bytes, sharing_count = 1;
    if (start_bytes != UNKNOWN)
        return start_bytes + saturating_subtract(bytes, outside->first.bytes);
    for (size_t i = 0; bytes && device->label.uuid && i < fit->traces.count; i++) {
        const struct device_analysis *other = fit->traces.items[i].device;
        if (other->process == device->process || !is_same_gpu(device, other) || !ran_together(device, other))
            continue;
        bytes = saturating_subtract(bytes, known_or(other->peak_reserved_bytes, other->peak.live_bytes));
        sharing_count += !shares_gpu_with_previous(&fit->traces, i);
    }
    return bytes / sharing_count;
}

struct gpu_usage get_gpu_usage(const struct fit *fit, uint64_t context_bytes)
{
    struct gpu_usage usage = {.pool_bytes = get_limit_to_set(fit->common[GPU_LIMIT_KIND])};
    uint64_t sum_bytes = 0;
    for (size_t i = 0; i < fit->traces.count; i++) {
        const struct trace *trace = &fit->traces.items[i];
        if (get_limit_kind(trace) != GPU_LIMIT_KIND)
            continue;
        sum_bytes = (shares_gpu_with_previous(&fit->traces, i) ? sum_bytes : 0) + get_limit_to_set(fit->limits[i]);
        usage.pool_bytes = vram_max(usage.pool_bytes, sum_bytes);

        uint64_t bytes = get_untracked_share(fit, trace, context_bytes);
        if (bytes > vram_max(usage.untracked_bytes, get_context_bytes(context_bytes))) {
            usage.untracked_bytes = bytes;
            usage.may_be_others = trace->device->untracked.peak.own_bytes == UNKNOWN;
        }
    }
    return usage;
}

/* What a job limit charges a process beyond its logged blocks. A simulated GPU has no context. */
static uint64_t get_job_overhead(const struct device_analysis *device, uint64_t context_bytes)
{
    bool is_simulated = device->label.gpu_name && strcmp(device->label.gpu_name, "Simulated GPU") == 0;
    uint64_t logged_bytes = vram_max(device->job_limit.context_bytes, known_or(device->untracked.peak.own_bytes, 0));
    if (context_bytes != UNKNOWN || logged_bytes)
        return vram_max(known_or(context_bytes, 0), logged_bytes);
    return is_simulated ? 0 : VRAM_CONTEXT_ESTIMATE_BYTES;
}

/* Ranks may reach their peaks together in another run, so all the processes on a GPU add up. */
uint64_t get_job_limit(const struct fit *fit, uint64_t context_bytes)
{
    const struct trace_set *traces = &fit->traces;
    uint64_t max_bytes = 0;
    for (size_t i = 0; i < traces->count && traces->analysis.reading.process_count > 1; i++) {
        uint64_t sum_bytes = 0;
        for (size_t k = i; k < traces->count; k++) {
            if (!is_same_gpu(traces->items[i].device, traces->items[k].device))
                continue;
            sum_bytes += vram_max(get_limit_to_set(fit->limits[k]), fit->reserved_bytes[k]);
            sum_bytes +=
                shares_gpu_with_previous(traces, k) ? 0 : get_job_overhead(traces->items[k].device, context_bytes);
        }
        max_bytes = vram_max(max_bytes, sum_bytes);
    }
    return max_bytes ? vram_round_up(max_bytes, VRAM_MIB) : UNKNOWN;
}
