#include "watch/forecast.h"

#include "analysis/derived.h"
#include "base/compiler.h"

enum { RECENT_DIVISOR = 6 };

/* Of the latest part of the run, because a peak at start-up does not recur. */
static uint64_t get_recent_peak_bytes(const struct device_analysis *device)
{
    uint64_t start_us = device->end.when.time_us - device->end.when.time_us / RECENT_DIVISOR;
    uint64_t bytes = device->end.live_bytes;
    for (size_t i = device->sample_count;
         i-- > 0 && get_timeline_position(device, device->samples[i].when) >= start_us;)
        bytes = vram_max(bytes, device->samples[i].live_bytes);
    return bytes;
}

/* Growth is over if its steps ended long before the latest call. */
static double get_current_rate(const struct device_analysis *device)
{
    const struct growth *growth = &device->growth;
    if (!device->timed || !growth->contributor_count)
        return 0;
    uint64_t idle_us = device->end.when.time_us - growth->to.time_us;
    uint64_t tick_us = (growth->to.time_us - growth->from.time_us) / growth->tick_count;
    bool has_ended = growth->is_per_step && idle_us > vram_max(device->end.when.time_us / 8, 2 * tick_us);
    return has_ended ? 0 : get_bytes_per_second(growth, growth->bytes_per_tick);
}

static double get_job_rate(const struct analysis *analysis, const struct job_limit *job)
{
    double rate = 0;
    for (size_t i = 0; i < analysis->device_count; i++)
        if (analysis->devices[i]->process->running && find_job_limit(analysis, analysis->devices[i]) == job)
            rate += get_current_rate(analysis->devices[i]);
    return rate;
}

static void update_forecast(struct forecast *forecast, const char *event, uint64_t capacity_bytes, uint64_t used_bytes,
                            double bytes_per_second)
{
    if (capacity_bytes == UNKNOWN || bytes_per_second <= 0)
        return;
    double seconds = (double)saturating_subtract(capacity_bytes, used_bytes) / bytes_per_second;
    if (forecast->seconds_left < 0 || seconds < forecast->seconds_left)
        *forecast = (struct forecast){forecast->bytes_per_second, seconds, capacity_bytes, event};
}

struct forecast get_forecast(const struct analysis *analysis, const struct device_analysis *device)
{
    double rate = get_current_rate(device);
    struct forecast forecast = {rate, -1, UNKNOWN, NULL};
    if (!device->process->running || !includes_all_blocks(analysis))
        return forecast;
    uint64_t bytes = get_recent_peak_bytes(device);
    update_forecast(&forecast, "reaches its limit", device->label.limit_bytes, bytes, rate);
    const struct job_limit *job = find_job_limit(analysis, device);
    if (job && rate > 0)
        update_forecast(&forecast, "reaches the job's limit", job->limit_bytes, job->latest_bytes,
                        get_job_rate(analysis, job));
    if (device->kind == DEVICE_GPU && device->label.growth)
        update_forecast(&forecast, "fills the GPU", device->label.gpu_bytes,
                        saturating_add(bytes, known_or(device->untracked.last.bytes, 0)),
                        rate + device->untracked.bytes_per_second);
    return forecast;
}
