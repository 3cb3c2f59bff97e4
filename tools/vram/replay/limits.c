#include "replay/limits.h"

#include "analysis/arithmetic.h"
#include "analysis/derived.h"
#include "cli/format.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "replay/interleave.h"
#include "replay/notes.h"
#include "replay/search.h"
#include "util/memory.h"

#include <stdlib.h>

/* Budgets are counts of calls, so that the answer repeats. */
enum {
    CALL_BUDGET = 10 * 1000 * 1000, /* about half a second's worth */
    CALLS_IN_OTHER_ORDERS = 1000 * 1000,
    MAX_OTHER_ORDERS = 32,
    CUDA_POOL_GROWTH_BYTES = 32 << 20,
    MAX_LAG = 1 << 14,
    MARGIN_DIVISOR = 8,              /* twice that with streams, as a log lacks the program's synchronizations */
    MIN_VIRTUAL_SAVING_DIVISOR = 20, /* or it is not worth what it breaks */
};

struct group {
    struct trace *items;
    size_t count;
};

int get_limit_kind(const struct trace *trace)
{
    return trace->device->id >= 0               ? GPU_LIMIT_KIND
           : trace->device->id == PINNED_DEVICE ? PINNED_LIMIT_KIND
                                                : MANAGED_LIMIT_KIND;
}

static const char *get_suggestion(const struct search *search)
{
    const struct trace *trace = search->traces;
    if (trace->has_external && !is_on(make_setup(trace->device, search->arguments).growth, true))
        return " With growth off the pool takes the whole limit, which leaves nothing for other libraries. Add "
               "--growth "
               "on.";
    return trace->retry_count ? " If a failed request was a mistake, add --ignore-failures." : "";
}

static enum exit_status run_search(struct fit *fit, enum exit_status (*method)(struct search *), struct search search,
                                   uint64_t *limit_bytes)
{
    search.arguments = fit->arguments;
    search.call_budget = search.call_budget ? search.call_budget : CALL_BUDGET;
    enum exit_status status = method(&search);
    progress_end();
    if (status == STATUS_FAILED)
        print_error("no limit up to %s works: the calls need at least %s at once.%s", format_size(MAX_SIMULATED_BYTES),
                    format_size(search.min_bytes), get_suggestion(&search));
    fit->replays += search.replays;
    *limit_bytes = search.limit_bytes;
    return status;
}

static struct search make_search(struct group group, uint64_t min_bytes)
{
    return (struct search){.traces = group.items, .trace_count = group.count, .min_bytes = min_bytes};
}

/* The log's order; and as many others as the budget allows: of thread schedules, of streams' progress, and of when
 * another pool synchronizes the GPU. */
static void add_orders(struct group *orders, const struct trace *logged, size_t trace_count)
{
    size_t affordable = vram_max(CALLS_IN_OTHER_ORDERS / trace_count / logged->call_count, 1);
    /* A framework orders its own threads, and its cache does not depend on the streams' progress. */
    bool has_others =
        !logged->has_cached && (logged->thread_count > 1 || logged->stream_count || logged->shares_synchronization);
    size_t count = has_others ? vram_min(affordable, MAX_OTHER_ORDERS) : 0;
    APPEND(orders->items, orders->count, *logged);
    for (unsigned seed = 0; seed < count; seed++) {
        struct trace order = interleave_threads(logged, seed);
        order.timing = (struct timing){
            .lag = seed % 2 ? 2 + seed / 2 : MAX_LAG / (1 + seed * seed),
            .synchronization_interval = logged->shares_synchronization ? 1 + seed % 4 * (1 + seed / 8) : 0,
            .as_captures = logged->has_deferred_frees && seed % 4 < 2,
        };
        APPEND(orders->items, orders->count, order);
    }
}

uint64_t get_limit_to_set(struct limits limits)
{
    return known_or(limits.safe_bytes, known_or(limits.smallest_bytes, 0));
}

/* The limit for calls that the log lacks. Where it still shows their peak, that is the replay's limit in proportion.
 * Otherwise libvram's reserved bytes are an upper bound; another allocator's are no guide. */
static uint64_t estimate_unlogged_limit(const struct fit *fit, const struct trace *logged, uint64_t limit_bytes)
{
    const struct device_analysis *device = logged->device;
    double peak_ratio = (double)device->peak.live_bytes / (double)vram_max(logged->needed_bytes, 1);
    uint64_t scaled_bytes = peak_ratio * (double)limit_bytes < (double)MAX_SIMULATED_BYTES
                                ? (uint64_t)(peak_ratio * (double)limit_bytes)
                                : MAX_SIMULATED_BYTES;
    bool is_peak_unknown = device->defects & DEFECTS_HIDING_EVENTS || is_from_early_library(device->process);
    if (device->process->format != FORMAT_VRAM || !device->label.growth || logged->has_cached)
        return scaled_bytes;
    uint64_t reserved_bytes = get_displayed_reserved_bytes(&fit->traces.analysis, device);
    if (is_peak_unknown || (logged->has_opaque && !logged->has_pooled))
        return vram_max(known_or(reserved_bytes, 0), device->peak.live_bytes);
    return vram_min(scaled_bytes, reserved_bytes);
}

/* A limit that works in every order that was tried, then a margin for those that were not, and that verified again. */
static enum exit_status find_safe_limit(struct fit *fit, struct group orders, struct limits *limits)
{
    const struct trace *logged = orders.items;
    bool is_lower_bound = logged->retry_count || logged->device->earlier_failures || has_steady_growth(logged->device);
    limits->safe_bytes = is_lower_bound ? UNKNOWN : limits->smallest_bytes;
    if (is_lower_bound || !describe_uncertainty(logged, fit->arguments))
        return STATUS_OK;

    uint64_t min_bytes = limits->smallest_bytes;
    for (size_t i = 0; i < orders.count; i++)
        min_bytes = vram_max(min_bytes, orders.items[i].needed_bytes);
    enum exit_status status = run_search(fit, search_upwards, make_search(orders, min_bytes), &min_bytes);
    if (status != STATUS_OK)
        return status;
    min_bytes = vram_max(min_bytes, estimate_unlogged_limit(fit, logged, min_bytes));
    uint64_t margin_bytes = min_bytes / MARGIN_DIVISOR * (logged->stream_count > 1 ? 2 : 1);
    margin_bytes /= logged->has_cached ? 2 : 1;
    margin_bytes += logged->has_opaque && logged->has_deferred_frees ? CUDA_POOL_GROWTH_BYTES : 0;
    return run_search(fit, search_upwards, make_search(orders, saturating_add(min_bytes, margin_bytes)),
                      &limits->safe_bytes);
}

/* The largest of the devices' own limits need not work for the others. */
static enum exit_status find_common_limits(struct fit *fit, struct group logged, struct group orders,
                                           struct limits *common)
{
    bool is_certain = common->safe_bytes == common->smallest_bytes && orders.count == logged.count;
    enum exit_status status =
        run_search(fit, search_for_smallest, make_search(logged, common->smallest_bytes), &common->smallest_bytes);
    common->safe_bytes = vram_max(common->safe_bytes, common->smallest_bytes);
    if (status != STATUS_OK || is_certain || common->safe_bytes == UNKNOWN)
        return status;
    return run_search(fit, search_upwards, make_search(orders, common->safe_bytes), &common->safe_bytes);
}

static enum exit_status try_virtual_memory(struct fit *fit, struct group gpus)
{
    uint64_t needed_bytes = 0, limit_bytes = fit->common[GPU_LIMIT_KIND].smallest_bytes;
    uint64_t worthwhile_bytes = limit_bytes - limit_bytes / MIN_VIRTUAL_SAVING_DIVISOR;
    for (size_t i = 0; i < gpus.count; i++) {
        struct setup setup = make_setup(gpus.items[i].device, fit->arguments);
        if (is_on(setup.virtual_memory, false) || !is_on(setup.pool, true))
            return STATUS_OK;
        needed_bytes = vram_max(needed_bytes, gpus.items[i].needed_bytes);
    }
    if (needed_bytes > worthwhile_bytes)
        return STATUS_OK;
    struct search search = make_search(gpus, needed_bytes);
    search.virtual_memory = true;
    search.call_budget = CALL_BUDGET / 10;
    enum exit_status status = run_search(fit, search_for_smallest, search, &limit_bytes);
    fit->virtual_bytes = limit_bytes <= worthwhile_bytes ? limit_bytes : UNKNOWN;
    return status;
}

static enum exit_status find_limits_of_kind(struct fit *fit, int kind)
{
    const struct trace_set *all = &fit->traces;
    struct group logged = {0}, orders = {0};
    struct limits common = {0};
    enum exit_status status = STATUS_OK;
    for (size_t i = 0; i < all->count && status == STATUS_OK; i++) {
        if (get_limit_kind(&all->items[i]) != kind)
            continue;
        size_t first = orders.count;
        APPEND(logged.items, logged.count, all->items[i]);
        add_orders(&orders, &all->items[i], all->count);
        struct search search = make_search((struct group){&all->items[i], 1}, all->items[i].needed_bytes);
        search.call_budget = vram_max(CALL_BUDGET / all->count, 1);
        status = run_search(fit, search_for_smallest, search, &fit->limits[i].smallest_bytes);
        if (status == STATUS_OK)
            status = find_safe_limit(fit, (struct group){orders.items + first, orders.count - first}, &fit->limits[i]);
        common.smallest_bytes = vram_max(common.smallest_bytes, fit->limits[i].smallest_bytes);
        common.safe_bytes = vram_max(common.safe_bytes, fit->limits[i].safe_bytes);
    }
    if (status == STATUS_OK && logged.count > 1)
        status = find_common_limits(fit, logged, orders, &common);
    fit->common[kind] = logged.count ? common : (struct limits){UNKNOWN, UNKNOWN};
    if (status == STATUS_OK && logged.count && kind == GPU_LIMIT_KIND)
        status = try_virtual_memory(fit, logged);

    for (size_t i = 1; i < orders.count; i++)
        if (orders.items[i].device == orders.items[i - 1].device)
            free(orders.items[i].calls);
    free(orders.items);
    free(logged.items);
    return status;
}

/* A pool keeps idle regions up to its own limit, and no other process can make it release them. */
static enum exit_status measure_reserved_bytes(struct fit *fit)
{
    for (size_t i = 0; i < fit->traces.count; i++) {
        const struct trace *trace = &fit->traces.items[i];
        if (get_limit_kind(trace) != GPU_LIMIT_KIND || is_partition(trace->device))
            continue;
        struct setup setup = apply_limit(make_setup(trace->device, fit->arguments), trace->device,
                                         get_limit_to_set(fit->common[GPU_LIMIT_KIND]));
        struct replay_result result;
        if (!replay_trace(trace, &setup, STOP_AT_FAILURE, &result))
            return STATUS_ERROR;
        fit->reserved_bytes[i] = result.stats.peak_reserved_bytes;
    }
    return STATUS_OK;
}

enum exit_status find_limits(struct fit *fit)
{
    fit->limits = allocate_zeroed(fit->traces.count, sizeof *fit->limits);
    fit->reserved_bytes = allocate_zeroed(fit->traces.count, sizeof *fit->reserved_bytes);
    fit->virtual_bytes = UNKNOWN;
    enum exit_status status = STATUS_OK;
    for (int kind = 0; kind < LIMIT_KIND_COUNT && status == STATUS_OK; kind++)
        status = find_limits_of_kind(fit, kind);
    return status == STATUS_OK && fit->traces.analysis.reading.process_count > 1 ? measure_reserved_bytes(fit) : status;
}
