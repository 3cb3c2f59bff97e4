#include "replay/trace.h"

#include "analysis/arithmetic.h"
#include "cli/terminal.h"
#include "commands/logs.h"
#include "replay/framework_cache.h"
#include "runtime/shared_pages.h"
#include "util/address_map.h"
#include "util/table.h"

#include <stdlib.h>

enum { GUARD_BYTES = 512 }; /* the least that VRAM_DEBUG=guard has ever added */

static bool ignore_failures;

const struct flag trace_flags[] = {
    {"--ignore-failures", NULL, "leave out the requests that failed in the log, which are otherwise tried again",
     .on = &ignore_failures},
    {0},
};

/* Gives an index to each thread, stream or page. */
struct index_entry {
    uint64_t key[2];
    uint32_t number;
    UT_hash_handle hh;
};

struct trace_builder {
    struct trace trace;      /* its device is the key */
    struct address_map live; /* from a block's address to the index of its call, plus one */
    uint32_t *free_slots;
    size_t free_slot_count;
    struct index_entry *streams;
    struct index_entry *threads;
    struct index_entry *pages;
    uint64_t latest_thread;
    uint32_t latest_thread_number;
    uint64_t restarts;
    bool has_mapped_segments; /* of a framework's cache; likewise the next */
    bool is_recovering;       /* from a failed request, by releasing segments */
    UT_hash_handle hh;
};

/* A log from before the key `Margin` has only the setting. */
static uint64_t get_guard_bytes(const struct process *process)
{
    const char *modes = get_logged_setting(process, "VRAM_DEBUG");
    return process->guard_bytes || (modes && strcasestr(modes, "guard")) ? GUARD_BYTES : 0;
}

static struct trace_builder *get_builder(struct trace_builder **builders, const struct device_analysis *device)
{
    struct trace_builder *builder;
    HASH_FIND_PTR(*builders, &device, builder);
    if (!builder) {
        builder = allocate_zeroed(1, sizeof *builder);
        builder->trace.device = device;
        builder->latest_thread = UNKNOWN;
        HASH_ADD_PTR(*builders, trace.device, builder);
    }
    return builder;
}

static uint32_t get_index(struct index_entry **table, uint64_t first, uint64_t second)
{
    uint64_t key[2] = {first, second};
    struct index_entry *item;
    HASH_FIND(hh, *table, key, sizeof key, item);
    if (!item) {
        item = allocate_zeroed(1, sizeof *item);
        *item = (struct index_entry){.key = {first, second}, .number = HASH_COUNT(*table)};
        HASH_ADD(hh, *table, key, sizeof key, item);
    }
    return item->number;
}

static uint32_t get_stream_index(struct trace_builder *builder, const struct event *event)
{
    if (!event->async)
        return SYNCHRONOUS_CALL;
    uint64_t handle = vram_max(event->stream, LEGACY_STREAM);
    uint32_t number = get_index(&builder->streams, handle, handle == PER_THREAD_STREAM ? event->thread : 0);
    builder->trace.stream_count = HASH_COUNT(builder->streams);
    return handle == LEGACY_STREAM ? LEGACY_STREAM : LEGACY_STREAM + 1 + number;
}

/* A line with no thread, such as a trim's, goes with the one before it. */
static uint32_t get_thread_index(struct trace_builder *builder, const struct event *event)
{
    if (event->thread != UNKNOWN && event->thread != builder->latest_thread) {
        builder->latest_thread = event->thread;
        builder->latest_thread_number = get_index(&builder->threads, event->thread, 0);
        builder->trace.thread_count = HASH_COUNT(builder->threads);
    }
    return builder->latest_thread_number;
}

static bool has_memory_kind(const struct event *event, const char *kind)
{
    return event->memory_kind && strcmp(event->memory_kind, kind) == 0;
}

static struct call make_call(struct trace_builder *builder, const struct event *event, enum call_kind kind)
{
    bool is_aligned = event->alignment && event->alignment != UNKNOWN;
    bool is_ordinary = !event->memory_kind || has_memory_kind(event, "driver");
    enum cache_model cache = find_cache_model(event->memory_kind);
    return (struct call){
        .kind = kind,
        .cache = cache == CACHE_PYTORCH && builder->has_mapped_segments ? CACHE_EXACT : cache,
        .alignment_log2 = is_aligned ? get_size_class(event->alignment) : 0,
        .no_wait = event->no_wait,
        .synchronized = event->synchronized,
        /* What a graph retains is still the pool's. */
        .is_external = event->process->preloaded || (event->memory_kind && !has_memory_kind(event, "graph")),
        .is_poolable = is_ordinary || cache || has_memory_kind(event, "async"),
        .is_opaque = !is_ordinary && !cache,
        .stream = get_stream_index(builder, event),
        .thread = get_thread_index(builder, event),
    };
}

uint64_t get_footprint(const struct trace *trace, struct call call)
{
    return round_block_size(call.bytes + (call.is_external ? 0 : 2 * trace->guard_bytes));
}

static void add_call(struct trace_builder *builder, struct call call, uint64_t bytes)
{
    call.bytes = vram_min(bytes, (UINT64_C(1) << SIZE_BITS) - 1);
    APPEND(builder->trace.calls, builder->trace.call_count, call);
}

/* The call that made the block, which is live. */
static uint32_t find_allocation_index(const struct trace_builder *builder, const struct block *logged)
{
    return (uint32_t)((uintptr_t)address_map_find(&builder->live, logged->address) - 1);
}

static void add_free(struct trace_builder *builder, const struct block *logged, struct call call)
{
    call.allocation = find_allocation_index(builder, logged);
    struct call allocation = builder->trace.calls[call.allocation];
    call.slot = allocation.slot;
    call.is_external = allocation.is_external;
    call.cache = allocation.cache;
    builder->free_slots[builder->free_slot_count++] = call.slot;
    add_call(builder, call, allocation.bytes);
    address_map_remove(&builder->live, logged->address);
}

static void add_allocation(struct trace_builder *builder, const struct block *logged, struct call call)
{
    struct trace *trace = &builder->trace;
    if (builder->free_slot_count) {
        call.slot = builder->free_slots[--builder->free_slot_count];
    } else {
        call.slot = (uint32_t)trace->slot_count;
        APPEND(builder->free_slots, trace->slot_count, 0); /* capacity for when it is free */
    }
    call.owner = (uint32_t)logged->owner->index;
    add_call(builder, call, logged->bytes);
    address_map_add(&builder->live, logged->address, (void *)trace->call_count);
}

/* The program expected a quiet failure, and an injected one says nothing about memory. */
static bool should_retry(const struct event *event)
{
    const struct failure *failure = event->failure;
    bool injected = failure->cause && strcmp(failure->cause, "injected") == 0;
    return !ignore_failures && !failure->quiet && !injected && event->bytes != UNKNOWN;
}

/* The analysis has found that this allocation is the retry of the thread's latest failures. */
static void mark_recovered_failures(struct trace *trace, struct call retry, uint64_t bytes)
{
    for (size_t i = trace->call_count; i-- > 0 && trace->retry_count;) {
        struct call *call = &trace->calls[i];
        if (call->thread == retry.thread && call->kind == CALL_ALLOCATE)
            return;
        if (call->thread == retry.thread && call->kind == CALL_RETRY && call->bytes == bytes) {
            call->kind = CALL_RECOVERED;
            trace->retry_count--;
        }
    }
}

static void record_block(struct trace_builder *builder, const struct event *event, const struct block *logged)
{
    struct trace *trace = &builder->trace;
    struct call call = make_call(builder, event, event->kind == EVENT_ALLOCATE ? CALL_ALLOCATE : CALL_FREE);
    trace->has_deferred_frees |= has_memory_kind(event, "graph") || has_memory_kind(event, "async");
    if (call.kind == CALL_FREE) {
        add_free(builder, logged, call);
        return;
    }
    if (trace->device->first_recovered_event)
        mark_recovered_failures(trace, call, event->bytes);
    if (call.is_external && !call.cache && logged->bytes < VRAM_DRIVER_PAGE_BYTES)
        call.page = get_index(&builder->pages, logged->address / VRAM_DRIVER_PAGE_BYTES, 0);
    trace->page_count = HASH_COUNT(builder->pages);
    add_allocation(builder, logged, call);
}

/* A block whose free is not in the log is freed by the thread that made it. */
static void observe_loss(void *builders, const struct event *event, const struct device_analysis *device,
                         const struct block *logged)
{
    (void)event;
    if (device->id == CPU_DEVICE)
        return;
    struct trace_builder *builder = get_builder(builders, device);
    uint32_t thread = builder->trace.calls[find_allocation_index(builder, logged)].thread;
    add_free(builder, logged, (struct call){.kind = CALL_FREE, .thread = thread});
}

/* A cache releases segments when the program empties it, or when a request fails; a replay decides the second itself.
 */
static void observe_cache(struct trace_builder *builder, const struct event *event)
{
    bool is_of_cache = find_cache_model(event->memory_kind) != CACHE_NONE;
    if (event->kind == EVENT_FAILURE || event->kind == EVENT_ALLOCATE)
        builder->is_recovering = event->kind == EVENT_FAILURE;
    else if (is_of_cache && event->kind == EVENT_RESERVE) /* a mapped one has a name in place of an aligned address */
        builder->has_mapped_segments |= event->address % 256 != 0;
    else if (is_of_cache && event->kind == EVENT_RELEASE && !builder->is_recovering && builder->trace.call_count)
        add_call(builder, make_call(builder, event, CALL_TRIM), 0);
}

static void observe(void *builders, const struct event *event, const struct device_analysis *device,
                    const struct block *logged)
{
    if (!device || device->id == CPU_DEVICE)
        return;
    struct trace_builder *builder = get_builder(builders, device);
    struct trace *trace = &builder->trace;
    if (builder->restarts != event->process->restarts && trace->call_count)
        add_call(builder, make_call(builder, event, CALL_RESTART), 0);
    builder->restarts = event->process->restarts;

    observe_cache(builder, event);
    if (logged) {
        record_block(builder, event, logged);
    } else if (event->kind == EVENT_FAILURE && should_retry(event)) {
        add_call(builder, make_call(builder, event, CALL_RETRY), event->bytes);
        trace->retry_count++;
    } else if (event->kind == EVENT_TRIM && trace->call_count) {
        add_call(builder, make_call(builder, event, CALL_TRIM), 0);
    }
}

/* Only the whole log shows the settings of a preloaded process that was linked with libvram too. */
static void finish_trace(struct trace *trace)
{
    trace->guard_bytes = get_guard_bytes(trace->device->process);
    uint64_t used_bytes = 0;
    for (struct call *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        trace->has_cached |= call->cache != CACHE_NONE;
        trace->has_pooled |= is_request(*call) && !call->is_external;
        trace->has_external |= is_request(*call) && call->is_external;
        trace->has_opaque |= is_request(*call) && call->is_external && call->is_opaque;
        uint64_t bytes = get_footprint(trace, *call);
        if (is_request(*call))
            trace->needed_bytes = vram_max(trace->needed_bytes, saturating_add(used_bytes, bytes));
        used_bytes += call->kind == CALL_ALLOCATE ? bytes : call->kind == CALL_FREE ? -bytes : 0;
    }
}

static void free_builder(struct trace_builder *builder)
{
    address_map_clear(&builder->live);
    TABLE_CLEAR(builder->streams, free);
    TABLE_CLEAR(builder->threads, free);
    TABLE_CLEAR(builder->pages, free);
    free(builder->free_slots);
    free(builder->trace.calls);
    free(builder);
}

/* A synchronization of the GPU by any pool that uses it lets the others merge what they have freed. */
static void find_shared_synchronization(struct trace_set *traces)
{
    for (size_t i = 1; i < traces->count; i++) {
        struct trace *trace = &traces->items[i];
        const struct device_analysis *device = trace->device;
        for (size_t k = i; k-- > 0 && traces->items[k].device->process == device->process;) {
            const struct device_analysis *other = traces->items[k].device;
            if (trace->has_pooled && traces->items[k].has_pooled &&
                (other->id < 0 || device->id < 0 || other->label.uuid == device->label.uuid))
                traces->items[k].shares_synchronization = trace->shares_synchronization = true;
        }
    }
}

bool load_traces(struct trace_set *traces, char *const *paths, size_t path_count)
{
    struct trace_builder *builders = NULL;
    struct analysis_options options = options_from_flags();
    options.observe = observe;
    options.observe_loss = observe_loss;
    options.context = &builders;
    *traces = (struct trace_set){0};
    bool usable = load_analysis(&traces->analysis, &options, paths, path_count);
    for (size_t i = 0; usable && i < traces->analysis.device_count; i++) {
        struct trace *trace = &get_builder(&builders, traces->analysis.devices[i])->trace;
        if (!trace->call_count)
            continue;
        finish_trace(trace);
        APPEND(traces->items, traces->count, *trace);
        trace->calls = NULL;
    }
    TABLE_CLEAR(builders, free_builder);
    find_shared_synchronization(traces);
    if (usable && !traces->count) {
        print_error("there is nothing to replay: the log has no allocation that a GPU's pool would serve.");
        traces_clear(traces);
        return false;
    }
    return usable;
}

void traces_clear(struct trace_set *traces)
{
    for (size_t i = 0; i < traces->count; i++)
        free(traces->items[i].calls);
    free(traces->items);
    analysis_clear(&traces->analysis);
}

bool shares_gpu_with_previous(const struct trace_set *traces, size_t index)
{
    const struct device_analysis *device = traces->items[index].device;
    const struct device_analysis *previous = index ? traces->items[index - 1].device : NULL;
    return previous && device->id >= 0 && previous->id >= 0 && previous->process == device->process &&
           device->label.uuid && previous->label.uuid == device->label.uuid;
}
