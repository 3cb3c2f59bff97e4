/* A smallest and a safe limit for each device, those that serve them all, and how many such processes a GPU holds. */
#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "cli/table.h"
#include "commands/logs.h"
#include "replay/gpu_usage.h"
#include "replay/notes.h"
#include "replay/setup.h"
#include "util/memory.h"
#include "views/report.h"
#include "views/trends.h"

#include <stdlib.h>
#include <string.h>

static uint64_t gpu_bytes = UNKNOWN, given_context_bytes = UNKNOWN;
static bool as_json;

static const struct flag fit_flags[] = {
    {"--card", "SIZE", "also say how many such processes fit on a GPU of this size", .bytes = &gpu_bytes},
    {"--context", "SIZE", "what each process's CUDA context takes, for --card and the job limit. By default: 512M",
     .bytes = &given_context_bytes},
    {"--json", NULL, "print JSON", .on = &as_json},
    {0},
};

static bool affects_search(const struct vram_option *option)
{
    static const char *const variables[] = {"VRAM_GROWTH", "VRAM_POOL", "VRAM_VIRTUAL", "VRAM_MAX_IDLE"};
    for (size_t i = 0; i < VRAM_COUNT(variables); i++)
        if (strcmp(option->variable, variables[i]) == 0)
            return true;
    return false;
}

static struct gpu_usage get_usage(const struct fit *fit)
{
    return get_gpu_usage(fit, given_context_bytes);
}

static uint64_t count_processes_per_gpu(const struct fit *fit)
{
    struct gpu_usage usage = get_usage(fit);
    uint64_t bytes =
        saturating_add(usage.pool_bytes, vram_max(usage.untracked_bytes, get_context_bytes(given_context_bytes)));
    return gpu_bytes == UNKNOWN ? UNKNOWN : gpu_bytes / vram_max(bytes, 1);
}

static bool has_growth(const struct fit *fit, size_t index)
{
    return is_on(make_setup(fit->traces.items[index].device, fit->arguments).growth, true);
}

static struct messages collect_fit_notes(const struct fit *fit)
{
    struct messages notes = collect_replay_notes(&fit->traces);
    uint64_t min_gpu_bytes = UNKNOWN;
    for (const struct trace *it = fit->traces.items; it < fit->traces.items + fit->traces.count; it++)
        min_gpu_bytes = vram_min(min_gpu_bytes, it->device->id < 0 ? UNKNOWN : it->device->label.gpu_bytes);
    if (get_usage(fit).pool_bytes > min_gpu_bytes)
        APPEND(
            notes.items, notes.count,
            format_string("%s is more than the log's GPU of %s has. To replay it, name a bigger one with --simulate.",
                          format_size(get_usage(fit).pool_bytes), format_size(min_gpu_bytes)));
    if (gpu_bytes != UNKNOWN && get_usage(fit).may_be_others)
        APPEND(
            notes.items, notes.count,
            given_context_bytes == UNKNOWN
                ? "The log cannot tell whose the memory outside the pool is, so all of it counts as this process's. "
                  "With --context, only that and what came during the run do."
                : "The log cannot tell whose the memory outside the pool is, so its growth counts as this process's.");
    if (fit->virtual_bytes != UNKNOWN)
        APPEND(notes.items, notes.count,
               format_string("Virtual memory would help: with VRAM_VIRTUAL=on free blocks cost nothing, and the "
                             "smallest limit is %s "
                             "(see --virtual on). It breaks cudaIpcGetMemHandle, cudaDeviceEnablePeerAccess and MPI "
                             "transports that rely on IPC.",
                             format_exact_size_argument(fit->virtual_bytes)));
    return notes;
}

static void put_limits(json_object *object, struct limits limits)
{
    json_put_number(object, "smallest_limit_bytes", limits.smallest_bytes);
    json_put_number(object, "safe_limit_bytes", limits.safe_bytes);
}

static void print_json(const struct fit *fit)
{
    json_object *root = json_object_new_object();
    put_limits(root, fit->common[GPU_LIMIT_KIND]);
    json_put_number(root, "job_limit_bytes", get_job_limit(fit, given_context_bytes));
    json_put_number(root, "virtual_limit_bytes", fit->virtual_bytes);
    json_put_number(root, "card_bytes", gpu_bytes);
    json_put_number(root, "context_bytes", gpu_bytes == UNKNOWN ? UNKNOWN : get_context_bytes(given_context_bytes));
    json_put_number(root, "outside_bytes",
                    gpu_bytes == UNKNOWN
                        ? UNKNOWN
                        : vram_max(get_usage(fit).untracked_bytes, get_context_bytes(given_context_bytes)));
    json_put_number(root, "processes_per_card", count_processes_per_gpu(fit));
    json_put_number(root, "replays", fit->replays);
    json_object *devices = json_put_array(root, "devices");
    for (size_t i = 0; i < fit->traces.count; i++) {
        json_object *object = json_push_object(devices);
        json_put_device(object, fit->traces.items[i].device);
        put_limits(object, fit->limits[i]);
        json_put_number(object, "needed_bytes", fit->traces.items[i].needed_bytes);
        json_put_bool(object, "growth", has_growth(fit, i));
        json_put_bool(object, "leaks", has_steady_growth(fit->traces.items[i].device));
    }
    json_put_notes(root, collect_fit_notes(fit));
    json_write(stdout, root, JSON_INDENTED);
}

static bool has_margin(struct limits limits)
{
    return limits.safe_bytes != UNKNOWN && limits.safe_bytes != limits.smallest_bytes;
}

static void print_table(const struct fit *fit)
{
    struct table table = {
        .columns = {{.heading = "Device"},
                    {.heading = "Growth"},
                    {"In use", .right = true},
                    {"Smallest limit", .right = true},
                    {"Overhead", .right = true},
                    {"Safe limit", .right = true},
                    {"Reserved in the log", .right = true}},
        .indent = 2,
    };
    for (size_t i = 0; i < fit->traces.count; i++) {
        const struct trace *trace = &fit->traces.items[i];
        struct limits limits = fit->limits[i];
        TABLE_ROW(&table, format_device_title(&fit->traces.analysis, trace->device), has_growth(fit, i) ? "on" : "off",
                  format_size(trace->needed_bytes), format_exact_size_argument(limits.smallest_bytes),
                  format_percent(limits.smallest_bytes - trace->needed_bytes, trace->needed_bytes),
                  has_margin(limits) ? format_exact_size_argument(limits.safe_bytes) : NULL,
                  format_optional_size(get_displayed_reserved_bytes(&fit->traces.analysis, trace->device)));
    }
    table_print(&table);
}

/* The devices that one variable limits. */
struct device_group {
    const char *variable;
    const char *uncertainty;
    const struct device_analysis *leaking; /* the first with steady growth, or NULL */
    size_t count;
    bool partitioned;
    bool lacks_calls;
};

static struct device_group collect_devices(const struct fit *fit, int kind)
{
    struct device_group devices = {0};
    for (const struct trace *it = fit->traces.items; it < fit->traces.items + fit->traces.count; it++) {
        if (get_limit_kind(it) != kind)
            continue;
        devices.variable = get_limit_variable(it->device);
        devices.uncertainty = devices.uncertainty ? devices.uncertainty : describe_uncertainty(it, fit->arguments);
        devices.partitioned |= kind == GPU_LIMIT_KIND && is_partition(it->device);
        devices.lacks_calls |= it->device->defects != 0;
        if (!devices.leaking && has_steady_growth(it->device))
            devices.leaking = it->device;
        devices.count++;
    }
    return devices;
}

/* With the flags' settings, on which it depends. */
static const char *format_setting(const struct fit *fit, const char *variable, uint64_t limit_bytes, enum style style)
{
    const char *text = format_string("%s=%s", variable, format_exact_size_argument(limit_bytes));
    for (const struct setting_argument *given = fit->arguments->settings;
         given && given < fit->arguments->settings + fit->arguments->setting_count; given++)
        text = format_string("%s %s=%s", text, given->option->variable, quote_shell_word(given->value));
    return format_string("%s (%s)", apply_style(style, text), format_size(limit_bytes));
}

static const char *format_result(const struct fit *fit, struct limits limits, struct device_group devices)
{
    const char *for_all = devices.count > 1 ? " that works for every device" : "";
    if (devices.leaking)
        return format_string("%s, since %s grows by %s. The logged calls alone need %s.",
                             apply_style(STYLE_BAD, "No limit is safe for a longer run"),
                             format_device_title(&fit->traces.analysis, devices.leaking),
                             describe_growth(devices.leaking),
                             format_setting(fit, devices.variable, limits.smallest_bytes, STYLE_WARNING));
    if (devices.partitioned)
        return format_string("These are the smallest sizes found for %s.%s", apply_style(STYLE_GOOD, "VRAM_PARTITIONS"),
                             has_margin(limits) ? format_string(" Set the safe ones, since %s.", devices.uncertainty)
                                                : "");
    if (limits.safe_bytes == UNKNOWN)
        return format_string("%s is the smallest limit found%s, but only a lower bound, since requests failed.",
                             format_setting(fit, devices.variable, limits.smallest_bytes, STYLE_WARNING), for_all);
    if (has_margin(limits))
        return format_string(
            "%s is a safe limit%s. %s is the smallest limit found%s, but another run can fail under it, since %s.",
            format_setting(fit, devices.variable, limits.safe_bytes, STYLE_GOOD),
            devices.lacks_calls ? " for as much of the run as the log shows" : "",
            format_exact_size_argument(limits.smallest_bytes), for_all, devices.uncertainty);
    return format_string(
        "%s is the smallest limit found%s, and safe for a run that makes the same calls. A limit a little above "
        "can fail, so check any other with vram replay.",
        format_setting(fit, devices.variable, limits.smallest_bytes, STYLE_GOOD), for_all);
}

static void print_gpu_capacity(const struct fit *fit)
{
    struct gpu_usage usage = get_usage(fit);
    uint64_t count = count_processes_per_gpu(fit);
    const char *beside =
        usage.untracked_bytes
            ? format_string("%s outside the pool, as the log shows", format_size(usage.untracked_bytes))
            : format_string("a CUDA context of %s (--context)", format_size(get_context_bytes(given_context_bytes)));
    putchar('\n');
    print_wrapped(stdout, "",
                  format_string("A GPU of %s holds %s%s, allowing each %s and %s.", format_size(gpu_bytes),
                                count && fit->common[GPU_LIMIT_KIND].safe_bytes == UNKNOWN ? "at most " : "",
                                count ? apply_style(STYLE_GOOD, format_quantity(count, "such process"))
                                      : apply_style(STYLE_BAD, "no such process"),
                                format_size(usage.pool_bytes), beside));
}

static void print_job_limit(const struct fit *fit, uint64_t limit_bytes)
{
    struct limits limits = fit->common[GPU_LIMIT_KIND];
    bool is_safe = limits.safe_bytes != UNKNOWN;
    putchar('\n');
    print_wrapped(
        stdout, "",
        format_string("The job's processes together need %s%s on the fullest GPU, contexts included. Set it "
                      "along with the limit above, which bounds each process's idle memory.",
                      is_safe ? "" : "at least ",
                      apply_style(is_safe ? STYLE_GOOD : STYLE_WARNING,
                                  format_string("VRAM_JOB_LIMIT=%s", format_exact_size_argument(limit_bytes)))));
}

static void print_text(const struct fit *fit)
{
    for (int kind = 0; kind < LIMIT_KIND_COUNT; kind++) {
        struct device_group devices = collect_devices(fit, kind);
        if (devices.count)
            print_wrapped(stdout, "", format_result(fit, fit->common[kind], devices));
    }
    putchar('\n');
    print_table(fit);
    uint64_t job_limit_bytes = get_job_limit(fit, given_context_bytes);
    if (job_limit_bytes != UNKNOWN)
        print_job_limit(fit, job_limit_bytes);
    if (gpu_bytes != UNKNOWN)
        print_gpu_capacity(fit);
    print_notes(collect_fit_notes(fit));
}

static int run(const struct arguments *arguments)
{
    struct fit fit = {.arguments = arguments};
    if (!load_traces(&fit.traces, arguments->operands, arguments->operand_count))
        return STATUS_ERROR;
    enum exit_status status = find_limits(&fit);
    if (status == STATUS_OK) {
        (as_json ? print_json : print_text)(&fit);
        status = count_processes_per_gpu(&fit) ? STATUS_OK : STATUS_FAILED;
    }
    free(fit.limits);
    free(fit.reserved_bytes);
    traces_clear(&fit.traces);
    return status;
}

const struct command fit_command = {
    .name = "fit",
    .operands = "LOG...",
    .summary = "a smallest and a safe limit, verified by replay, and how many such processes fit a GPU",
    .description =
        "Replays the log under many limits, and gives the smallest that worked: for each device, and for all "
        "of them. With several processes it adds the job limit. Where threads, streams or gaps make the order "
        "uncertain, it adds a safe limit. The pool's "
        "settings are the log's, unless flags say otherwise; VRAM_* variables are ignored. The exit status "
        "is 1 if no limit works, or if not one process fits the --card.",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = {fit_flags, trace_flags, filter_flags},
    .accepts_setting = affects_search,
    .examples =
        (const struct example[]){
            {"vram fit run.log --card 40G", "The limit to set, and how many ranks can share the GPU."},
            {"vram fit run.log --growth off", "One fixed region, which often needs less."},
            {"vram fit snapshot.pickle", "Would this PyTorch job fit in less under libvram?"},
            {0},
        },
    .run = run,
};
