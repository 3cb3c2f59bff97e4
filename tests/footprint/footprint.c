#include "footprint.h"

#include "support/support.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PASS_COUNT = 10, QUIET_PASS_COUNT = 3 };

struct replay {
    const struct workload *trace;
    enum call_style style;
    bool growth;
};

bool load_trace_set(struct trace_set *set, const char *directory)
{
    char pattern[4096];
    glob_t paths;
    const char *data = getenv("VRAM_TEST_DATA");
    snprintf(pattern, sizeof pattern, "%s/%s/*.trace.gz", data ? data : ".", directory);
    if (glob(pattern, 0, NULL, &paths) != 0) {
        printf("Skipped: nothing matches %s\n", pattern);
        return false;
    }
    for (; set->count < paths.gl_pathc && set->count < MAX_TRACE_COUNT; set->count++)
        set->traces[set->count] = logged_workload(paths.gl_pathv[set->count]);
    globfree(&paths);
    return true;
}

static bool allocate_block(void **out, size_t bytes, enum call_style style)
{
    static const uint32_t flags[] = {[ASYNC_CALLS] = VRAM_ASYNC, [PAGE_ALIGNED_CALLS] = VRAM_PAGE_ALIGNED};
    vram_status status = vram_allocate(out, &(vram_request){.bytes = bytes, .flags = VRAM_QUIET | flags[style]});
    if (status != VRAM_ERR_OUT_OF_MEMORY)
        assert_ok(status);
    return status == VRAM_OK;
}

static void free_block(void **slot, enum call_style style)
{
    assert_ok(style == ASYNC_CALLS ? vram_free_async(*slot, NULL) : vram_free(*slot));
    *slot = NULL;
}

/* One pass, which leaves nothing live. False if it ran out of memory. */
static bool run_pass(const struct replay *replay)
{
    const struct workload *trace = replay->trace;
    void **slots = calloc(trace->slot_count, sizeof *slots);
    ck_assert_ptr_nonnull(slots);
    bool fits = true;
    for (const struct step *step = trace->steps; fits && step < trace->steps + trace->trace_count; step++) {
        if (step->is_free)
            free_block(&slots[step->slot], replay->style);
        else
            fits = allocate_block(&slots[step->slot], step->bytes, replay->style);
    }
    for (size_t slot = 0; slot < trace->slot_count; slot++)
        free_block(&slots[slot], replay->style);
    free((void *)slots);
    return fits;
}

/* A `limit_bytes` of 0 is no limit. */
static void restart_library(size_t gpu_bytes, size_t limit_bytes, bool growth)
{
    assert_ok(vram_shutdown());
    assert_ok(vram_set_simulate(1, gpu_bytes));
    assert_ok(limit_bytes ? vram_set_limit(VRAM_ALL_GPUS, limit_bytes) : vram_set_option("VRAM_LIMIT", NULL));
    assert_ok(vram_set_growth(VRAM_ALL_GPUS, growth));
}

static vram_stats run_pass_and_get_stats(const struct workload *trace, enum call_style style)
{
    vram_stats stats;
    ck_assert(run_pass(&(struct replay){trace, style, true}));
    assert_ok(vram_device_stats(NULL, &stats));
    ck_assert_uint_eq(stats.peak_live_bytes, trace->peak_live_bytes);
    return stats;
}

static uint64_t count_driver_calls(vram_stats stats)
{
    return stats.driver_allocations + stats.driver_frees;
}

struct footprint measure_footprint(const struct trace_set *set, enum call_style style)
{
    struct footprint result = {.mean_reserved = 1, .mean_driver_calls = 1};
    double weight = 1 / (double)set->count;
    for (const struct workload *trace = set->traces; trace < set->traces + set->count; trace++) {
        vram_stats previous = {0}, stats = {0};
        restart_library(80 * GIB, 0, true);
        for (int pass = 0; pass < PASS_COUNT; pass++) {
            previous = stats;
            stats = run_pass_and_get_stats(trace, style);
        }
        double reserved = (double)stats.peak_reserved_bytes / (double)stats.peak_live_bytes;
        result.mean_reserved *= pow(reserved, weight);
        result.max_reserved = fmax(result.max_reserved, reserved);
        result.mean_driver_calls *= pow((double)count_driver_calls(stats), weight);
        result.synchronizations_per_1000_calls +=
            weight * 1000 * (double)(stats.device_waits - previous.device_waits) / (double)trace->trace_count;
    }
    printf("Call style %d: reserved %.3f, at most %.2f; %.0f driver calls; %.0f synchronizations in 1,000 calls\n",
           style, result.mean_reserved, result.max_reserved, result.mean_driver_calls,
           result.synchronizations_per_1000_calls);
    fflush(stdout);
    return result;
}

static bool fits_under_limit(size_t limit_bytes, void *context)
{
    const struct replay *replay = context;
    restart_library(80 * GIB, limit_bytes, replay->growth);
    return run_pass(replay);
}

double measure_mean_smallest_limit(const struct trace_set *set, enum call_style style, bool growth)
{
    double mean = 1;
    for (const struct workload *trace = set->traces; trace < set->traces + set->count; trace++) {
        size_t limit_bytes = smallest_limit_bytes(trace, fits_under_limit, &(struct replay){trace, style, growth});
        ck_assert_uint_ge(limit_bytes, trace->peak_live_bytes);
        mean *= pow((double)limit_bytes / (double)trace->peak_live_bytes, 1 / (double)set->count);
    }
    printf("Call style %d, growth %s: smallest limit %.3f\n", style, growth ? "on" : "off", mean);
    fflush(stdout);
    return mean;
}

void assert_driver_calls_stop(const struct trace_set *set, enum call_style style, int max_pass)
{
    for (size_t i = 0; i < set->count; i++) {
        uint64_t call_count = 0;
        restart_library(80 * GIB, 0, true);
        for (int pass = 1, last_busy_pass = 0; pass <= last_busy_pass + QUIET_PASS_COUNT; pass++) {
            uint64_t previous_count = call_count;
            call_count = count_driver_calls(run_pass_and_get_stats(&set->traces[i], style));
            last_busy_pass = call_count != previous_count ? pass : last_busy_pass;
            ck_assert_msg(last_busy_pass < max_pass, "trace %zu, call style %d: driver calls in pass %d", i, style,
                          pass);
        }
    }
}

void assert_fits_small_gpus(const struct trace_set *set, enum call_style style)
{
    static const double factors[] = {1.3, 1.35, 1.4, 1.5, 1.6, 1.75, 2, 2.5, 3, 4};
    for (size_t i = 0; i < set->count; i++) {
        for (const double *factor = factors; factor < factors + sizeof factors / sizeof *factors; factor++) {
            restart_library((size_t)(*factor * (double)set->traces[i].peak_live_bytes), 0, true);
            ck_assert_msg(run_pass(&(struct replay){&set->traces[i], style, true}),
                          "trace %zu, call style %d: out of memory on a GPU of %.2f times its peak", i, style, *factor);
        }
    }
}
