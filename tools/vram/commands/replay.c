/* Replays each device's calls on a simulated GPU of its own, and says how it went. */
#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "cli/progress.h"
#include "cli/table.h"
#include "commands/logs.h"
#include "replay/notes.h"
#include "replay/replayer.h"
#include "util/memory.h"
#include "views/report.h"

#include <stdlib.h>

static bool as_json;

static const struct flag replay_flags[] = {
    {"--json", NULL, "print JSON", .on = &as_json},
    {0},
};

struct replay {
    struct trace_set traces;
    struct replay_result *results; /* one for each trace */
    vram_stats total;
    const char *overcommit; /* a message, if one process's partitions do not fit their GPU together */
};

/* Each was replayed alone, so the library could not reject their layout itself. */
static const char *describe_overcommit(const struct replay *replay)
{
    const struct trace_set *traces = &replay->traces;
    uint64_t sum_bytes = 0;
    for (size_t i = 0; i < traces->count; i++) {
        const struct replay_result *result = &replay->results[i];
        bool shares = shares_gpu_with_previous(traces, i);
        sum_bytes = saturating_add(shares ? sum_bytes : 0, result->device.total_bytes);
        if (shares && sum_bytes > result->gpu_bytes)
            return format_string("The limits of %s and the partitions before it add up to %s, but the GPU has %s.",
                                 format_device_title(&traces->analysis, traces->items[i].device),
                                 format_size(sum_bytes), format_size(result->gpu_bytes));
    }
    return NULL;
}

static bool has_succeeded(const struct replay *replay)
{
    return !replay->total.failures && !replay->overcommit;
}

static uint64_t get_limit_bytes(const struct replay_result *result)
{
    uint64_t bytes = result->device.total_bytes;
    return bytes < known_or(result->gpu_bytes, MAX_SIMULATED_BYTES) || !result->device.growth ? bytes : UNKNOWN;
}

static const char *describe_failure(const struct trace *trace, const struct replay_result *result)
{
    struct call call = trace->calls[result->failed_call];
    const struct owner *owner = call.kind == CALL_ALLOCATE ? trace->device->owners[call.owner] : NULL;
    const char *origin = owner ? "" : " that failed in the log too";
    if (owner && (owner->origin.site || owner->origin.tag))
        origin = format_string(" from %s", format_owner_name(owner));
    return format_string("Call %s of %s, for %s%s: %s.", format_count(result->failed_call + 1),
                         format_count(trace->call_count), format_exact_size(call.bytes), origin, result->reason);
}

static void put_stats(json_object *object, const vram_stats *stats)
{
    json_put_number(object, "peak_live_bytes", stats->peak_live_bytes);
    json_put_number(object, "peak_reserved_bytes", stats->peak_reserved_bytes);
    json_put_number(object, "allocations", stats->allocations);
    json_put_number(object, "failure_count", stats->failures);
    json_put_number(object, "driver_allocations", stats->driver_allocations);
    json_put_number(object, "driver_frees", stats->driver_frees);
    json_put_number(object, "device_waits", stats->device_waits);
    json_put_number(object, "stream_waits", stats->stream_waits);
}

static json_object *failure_json(const struct trace *trace, const struct replay_result *result)
{
    if (!result->stats.failures)
        return NULL;
    json_object *object = json_object_new_object();
    json_put_number(object, "call", result->failed_call + 1);
    json_put_number(object, "bytes", trace->calls[result->failed_call].bytes);
    json_put_text(object, "cause", result->cause);
    json_put_text(object, "explanation", describe_failure(trace, result));
    return object;
}

static void print_json(const struct replay *replay)
{
    json_object *root = json_object_new_object();
    json_put_bool(root, "ok", has_succeeded(replay));
    put_stats(root, &replay->total);
    json_object *devices = json_put_array(root, "devices");
    for (size_t i = 0; i < replay->traces.count; i++) {
        const struct trace *trace = &replay->traces.items[i];
        const struct replay_result *result = &replay->results[i];
        json_object *object = json_push_object(devices);
        json_put_device(object, trace->device);
        json_put_number(object, "card_bytes", result->gpu_bytes);
        json_put_number(object, "limit_bytes", get_limit_bytes(result));
        json_put_bool(object, "growth", result->device.growth);
        put_stats(object, &result->stats);
        json_put(object, "first_failure", failure_json(trace, result));
    }
    struct messages notes = collect_replay_notes(&replay->traces);
    if (replay->overcommit)
        APPEND(notes.items, notes.count, replay->overcommit);
    json_put_notes(root, notes);
    json_write(stdout, root, JSON_INDENTED);
}

static void print_table(const struct replay *replay)
{
    struct table table = {
        .columns = {{.heading = "Device"},
                    {"GPU", .right = true},
                    {"Limit", .right = true},
                    {.heading = "Growth"},
                    {"Peak live", .right = true},
                    {"Reserved", .right = true},
                    {"In the log", .right = true},
                    {"cudaMalloc", .right = true},
                    {"Waits", .right = true},
                    {"Failures", true, STYLE_BAD}},
        .indent = 2,
    };
    for (size_t i = 0; i < replay->traces.count; i++) {
        const struct device_analysis *logged = replay->traces.items[i].device;
        const struct replay_result *result = &replay->results[i];
        const vram_stats *stats = &result->stats;
        TABLE_ROW(&table, format_device_title(&replay->traces.analysis, logged),
                  format_optional_size(result->gpu_bytes), format_optional_size(get_limit_bytes(result)),
                  result->device.growth ? "on" : "off", format_size(stats->peak_live_bytes),
                  format_size(stats->peak_reserved_bytes),
                  format_optional_size(get_displayed_reserved_bytes(&replay->traces.analysis, logged)),
                  format_count(stats->driver_allocations), format_count(stats->device_waits),
                  stats->failures ? format_count(stats->failures) : NULL);
    }
    table_print(&table);
}

static void print_text(const struct replay *replay)
{
    const vram_stats *total = &replay->total;
    const char *requests = format_quantity(total->allocations + total->failures, "request");
    if (has_succeeded(replay))
        printf("%s: %s succeeded.\n\n", apply_style(STYLE_GOOD, "It fits"), requests);
    else if (total->failures)
        printf("%s: %s of %s failed.\n\n", apply_style(STYLE_BAD, "It does not fit"), format_count(total->failures),
               requests);
    else
        printf("%s. %s\n\n", apply_style(STYLE_BAD, "It does not fit"), replay->overcommit);
    print_table(replay);

    for (size_t i = 0; i < replay->traces.count; i++) {
        const struct trace *trace = &replay->traces.items[i];
        const struct replay_result *result = &replay->results[i];
        if (!result->stats.failures)
            continue;
        printf("\nThe first failure on %s, with cause %s:\n",
               format_device_title(&replay->traces.analysis, trace->device), apply_style(STYLE_BOLD, result->cause));
        print_wrapped(stdout, "  ", describe_failure(trace, result));
    }
    print_notes(collect_replay_notes(&replay->traces));
    if (total->failures)
        puts("\nvram fit finds the smallest limit that works.");
}

static bool replay_all(struct replay *replay, const struct arguments *arguments)
{
    for (size_t i = 0; i < replay->traces.count; i++) {
        const struct trace *trace = &replay->traces.items[i];
        struct setup setup = make_setup(trace->device, arguments);
        if (!replay_trace(trace, &setup, REPLAY_ALL, &replay->results[i]))
            return false;
        add_stats(&replay->total, &replay->results[i].stats);
    }
    replay->overcommit = describe_overcommit(replay);
    return true;
}

static int run(const struct arguments *arguments)
{
    struct replay replay = {0};
    if (!load_traces(&replay.traces, arguments->operands, arguments->operand_count))
        return STATUS_ERROR;
    replay.results = allocate_zeroed(replay.traces.count, sizeof *replay.results);
    bool succeeded = replay_all(&replay, arguments);
    progress_end();
    if (succeeded)
        (as_json ? print_json : print_text)(&replay);
    free(replay.results);
    traces_clear(&replay.traces);
    return !succeeded ? STATUS_ERROR : has_succeeded(&replay) ? STATUS_OK : STATUS_FAILED;
}

const struct command replay_command = {
    .name = "replay",
    .operands = "LOG...",
    .summary = "the same calls through the real pool, on a simulated GPU",
    .description = "Replays each device's calls, with their streams, on an empty simulated GPU. The GPU and settings "
                   "are the log's own unless flags change them; another allocator's log gets a GPU that is big "
                   "enough. VRAM_* variables are ignored. The exit status is 1 if any request fails.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = {replay_flags, trace_flags, filter_flags},
    .accepts_setting = affects_replay,
    .examples =
        (const struct example[]){
            {"vram replay run.log --limit 4G", "Would it have run under this limit?"},
            {"vram replay run.log --simulate 24G", "Or on this GPU?"},
            {"vram replay snapshot.pickle --json", "What libvram would reserve for a PyTorch job."},
            {0},
        },
    .run = run,
};
