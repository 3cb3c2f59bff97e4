#include "views/describe.h"

#include "analysis/arithmetic.h"
#include "analysis/callers.h"
#include "analysis/origins.h"
#include "cli/format.h"
#include "cli/terminal.h"
#include "util/memory.h"
#include "views/warnings.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_TEXT_COLUMNS = 160 };

static const struct {
    const char *name;
    const char *title;
} formats[] = {
    [FORMAT_VRAM] = {"libvram", "libvram log"}, [FORMAT_CNTK] = {"cntk", "CNTK log"},
    [FORMAT_RMM] = {"rmm", "RMM log"},          [FORMAT_PYTORCH] = {"pytorch", "PyTorch snapshot"},
    [FORMAT_PLAIN] = {"plain", "plain trace"},
};

const char *get_format_name(enum log_format format)
{
    return formats[format].name;
}

const char *format_shape(const struct origin *origin)
{
    if (origin->rows == UNKNOWN || origin->cols == UNKNOWN)
        return NULL;
    if (!origin->type && origin->rows == 1)
        return format_quantity(origin->cols, "byte");
    return join_strings(format_string("%" PRIu64 " x %" PRIu64, origin->rows, origin->cols), " ",
                        origin->type ? escape_text(origin->type) : NULL);
}

const char *format_owner_label(const struct owner *owner)
{
    const struct origin *origin = &owner->origin;
    if (owner->size_class)
        return format_string("other shapes of %s to %s", format_size(owner->size_class / 2),
                             format_size(owner->size_class));
    if (origin->site && origin->tag)
        return format_string("%s [%s]", escape_text(origin->site), escape_text(origin->tag));
    if (origin->site || origin->tag)
        return escape_text(origin->site ? origin->site : origin->tag);
    const char *shape = owner->module ? escape_text(owner->module) : format_shape(origin);
    return shape ? shape : "(unnamed)";
}

const char *format_log_text(const char *raw)
{
    return elide_text(escape_text(raw), MAX_TEXT_COLUMNS);
}

const char *format_site(const char *site, const char *function, const char *module)
{
    const char *slash = module ? strrchr(module, '/') : NULL, *library = slash ? slash + 1 : module;
    const char *text = format_log_text(site);
    if (function && strstr(site, ".py:"))
        return strncmp(site, function, strlen(function)) == 0 && site[strlen(function)] == ' '
                   ? text
                   : format_string("%s in %s", text, format_log_text(function));
    return library && strstr(library, ".so") && !strstr(site, library)
               ? format_string("%s in %s", text, format_log_text(library))
               : text;
}

const char *format_owner_name(const struct owner *owner)
{
    const struct origin *origin = &owner->origin;
    if (!origin->site)
        return elide_text(format_owner_label(owner), MAX_TEXT_COLUMNS);
    const char *site = format_site(origin->site, owner->function, owner->module);
    return origin->tag ? format_string("%s [%s]", site, format_log_text(origin->tag)) : site;
}

const char *describe_owner(const struct owner *owner)
{
    bool is_only_a_size = owner->origin.rows == 1 && !owner->origin.type;
    return is_only_a_size ? format_string("blocks of %s", format_owner_name(owner)) : format_owner_name(owner);
}

const char *format_call_chain(const struct call_chain *chain)
{
    const char *text = NULL;
    for (size_t i = 0; i < chain->length; i++)
        text = join_strings(text, " from ", format_log_text(chain->frames[i]->text));
    return text;
}

static const char *describe_top_caller(const struct owner_usage *usage)
{
    struct call_chain chain = get_main_chain(usage->callers);
    if (!chain.length)
        return "";
    return format_string(", %scalled by %s",
                         chain.bytes == usage->bytes ? "" : format_string("%s of it ", format_size(chain.bytes)),
                         format_call_chain(&chain));
}

const char *describe_top_owner(const struct state *state)
{
    const struct owner_usage *top = state->usages;
    if (state->usage_count == 1)
        return format_string("all from %s%s", describe_owner(top->owner), describe_top_caller(top));
    return format_string("most of all from %s (%s)%s", describe_owner(top->owner), format_size(top->bytes),
                         describe_top_caller(top));
}

const char *describe_kinds(const struct state *state)
{
    const char *list = NULL;
    for (size_t i = 0; i < state->kind_count; i++) {
        const char *kind = state->kinds[i].kind;
        const char *what = strcmp(kind, "graph") == 0    ? "held by graphs"
                           : strcmp(kind, "driver") == 0 ? "from the driver, past the pool"
                           : find_framework_name(kind)   ? format_string("in use by %s", find_framework_name(kind))
                                                         : format_log_text(kind);
        list = join_strings(list, ", ", format_string("%s %s", format_size(state->kinds[i].bytes), what));
    }
    return list;
}

const char *describe_excluded_leaks(const struct device_analysis *const *devices, size_t device_count)
{
    static const char *const reasons[] = {"that is allowed", "that graphs keep", "that a framework keeps"};
    uint64_t sums[VRAM_COUNT(reasons)] = {0};
    for (size_t i = 0; i < device_count; i++) {
        const struct state *end = &devices[i]->end;
        sums[0] += end->live_bytes + devices[i]->abandoned_bytes - devices[i]->leaked.live_bytes - end->graph_bytes -
                   end->framework_bytes;
        sums[1] += end->graph_bytes;
        sums[2] += end->framework_bytes;
    }
    const char *text = NULL;
    for (size_t i = 0; i < VRAM_COUNT(reasons); i++)
        text = join_strings(text, " and ", sums[i] ? format_string("%s %s", format_size(sums[i]), reasons[i]) : NULL);
    return text;
}

const char *format_process_name(const struct process *process)
{
    if (process->rank >= 0)
        return format_string("rank %d", process->rank);
    if (process->label)
        return format_log_text(process->label);
    if (process->pid != UNKNOWN)
        return format_string("pid %" PRIu64, process->pid);
    return format_string("run %zu", process->index + 1);
}

const char *describe_process(const struct process *process)
{
    const char *text = formats[process->format].title;
    if (process->format == FORMAT_VRAM)
        text = format_string("level %d %slog", process->level, process->preloaded ? "preload " : "");
    text = join_strings(text, " of ", process->program ? format_log_text(process->program) : NULL);
    if (process->rank >= 0 || process->pid != UNKNOWN)
        text = join_strings(text, ", ", format_process_name(process));
    text = join_strings(text, " on ", process->host ? format_log_text(process->host) : NULL);
    if (process->starts_mid_run)
        text = join_strings(text, ", ", "starts in mid-run");
    if (process->running)
        text = join_strings(text, ", ", "still running");
    else if (!process->complete)
        text = join_strings(text, ", ", process->expects_trailer ? "did not end cleanly" : "cut short");
    return text;
}

static const char *describe_filter(const char *lead, struct patterns patterns)
{
    const char *list = NULL;
    for (size_t i = 0; i < patterns.count; i++)
        list = join_strings(list, " or ", format_log_text(patterns.items[i]));
    return list ? format_string("only %s %s", lead, list) : NULL;
}

const char *describe_filters(const struct analysis *analysis)
{
    const struct analysis_options *options = &analysis->options;
    return join_strings(
        join_strings(describe_filter("rank", options->ranks), ", ", describe_filter("device", options->devices)), ", ",
        describe_filter("blocks tagged", options->tags));
}

const char *describe_scope(const struct analysis *analysis)
{
    const char *text = has_several_processes(analysis) ? format_quantity(analysis->reading.process_count, "process")
                                                       : describe_process(analysis->devices[0]->process);
    return join_strings(text, ", ", describe_filters(analysis));
}

const char *format_peak_share(const struct device_analysis *device)
{
    if (!known_or(device->total_bytes, 0) || (device->kind != DEVICE_GPU && device->label.limit_bytes == UNKNOWN))
        return NULL;
    return format_string("%s of the %s", format_percent(device->peak.live_bytes, device->total_bytes),
                         device->label.limit_bytes == UNKNOWN ? "GPU" : "limit");
}

const char *describe_gpu(const struct device_analysis *device)
{
    const struct device_description *label = &device->label;
    const char *text = label->gpu_name && *label->gpu_name ? format_log_text(label->gpu_name) : NULL;
    if (label->gpu_bytes != UNKNOWN)
        text = join_strings(text, ", ", format_size(label->gpu_bytes));
    else if (label->limit_bytes == UNKNOWN && device->total_bytes != UNKNOWN)
        text = join_strings(text, ", ", format_size(device->total_bytes));
    if (label->limit_bytes != UNKNOWN)
        text = join_strings(text, ", ", format_string("limit %s", format_size(label->limit_bytes)));
    return text;
}

const char *format_device_title(const struct analysis *analysis, const struct device_analysis *device)
{
    const char *partition = device->label.partition;
    const char *name =
        partition && *partition ? format_string("%s (%s)", device->name, format_log_text(partition)) : device->name;
    return analysis->reading.process_count > 1 ? format_string("%s %s", format_process_name(device->process), name)
                                               : name;
}

const char *format_timestamp(const struct device_analysis *device, struct timestamp when)
{
    if (!when.event && device->defects & DEFECT_ROTATED_START)
        return when.time_us == UNKNOWN ? "a time before the log"
                                       : format_string("%s (before the log)", format_duration(when.time_us));
    const char *event = format_string("event %s of %s", format_count(when.event), format_count(device->end.when.event));
    return device->timed && when.time_us != UNKNOWN ? format_string("%s (%s)", format_duration(when.time_us), event)
                                                    : event;
}

const char *format_position(const struct device_analysis *device, uint64_t position)
{
    return device->timed ? format_duration(position) : format_string("event %s", format_count(position));
}

const char *describe_outcome(const struct device_analysis *device)
{
    const char *failures =
        count_unhandled_failures(device) ? format_quantity(count_unhandled_failures(device), "failure") : NULL;
    failures = join_strings(failures, ": ",
                            device->first_failure ? format_log_text(device->first_failure->failure.cause) : NULL);
    return join_strings(failures, ", ", format_defect_list(device->defects));
}

void add_message(struct messages *messages, const char *message)
{
    for (size_t i = 0; message && i < messages->count; i++)
        if (strcmp(messages->items[i], message) == 0)
            return;
    if (message)
        APPEND(messages->items, messages->count, message);
}
