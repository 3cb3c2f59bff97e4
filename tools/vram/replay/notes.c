#include "replay/notes.h"

#include "cli/format.h"
#include "cli/terminal.h"
#include "replay/setup.h"
#include "views/report.h"

#include <stdlib.h>
#include <string.h>

/* The keys for alignments and trims came with PidStart. */
bool is_from_early_library(const struct process *process)
{
    return process->format == FORMAT_VRAM && process->pid_start == UNKNOWN && !process->preloaded;
}

static bool fills_with_nan(const struct process *process)
{
    const char *modes = get_logged_setting(process, "VRAM_DEBUG");
    return modes && strcasestr(modes, "nan");
}

const char *describe_uncertainty(const struct trace *trace, const struct arguments *arguments)
{
    const struct device_analysis *device = trace->device;
    const struct process *process = device->process;
    if (trace->has_cached && !device->defects)
        return "the framework's cache is only modelled, with its default settings";
    if (trace->thread_count > 1)
        return format_string("%s may be scheduled in another order", format_quantity(trace->thread_count, "thread"));
    if (device->defects)
        return "the log lacks some of the calls";
    if (is_from_early_library(process) || (process->format != FORMAT_VRAM && process->format != FORMAT_PLAIN))
        return "this kind of log leaves out details of the calls";
    if (trace->has_external && is_partition(device))
        return "other libraries' blocks are replayed as if they were a partition's";
    if (trace->has_opaque)
        return "the log does not show all that CUDA takes for arrays, graphs and its own pools";
    if (device->failure_count > trace->retry_count)
        return "a failed request changes the pool, and some are not replayed";
    bool has_pool = trace->has_pooled && is_on(make_setup(device, arguments).pool, true);
    if (trace->stream_count || trace->has_deferred_frees || (has_pool && device->id < 0))
        return "where a block goes depends on the GPU's progress";
    if (has_pool && trace->shares_synchronization && device->frees)
        return "the pools of one GPU affect each other, but are replayed apart";
    return has_pool && fills_with_nan(process) ? "the synchronizations of VRAM_DEBUG=nan are not replayed" : NULL;
}

static void add_if(struct messages *notes, bool applies, const char *message)
{
    add_message(notes, applies ? message : NULL);
}

/* `has_framework`: some device has a framework's cache, whose pinned segments are no candidate for a pool. */
static void add_notes_on_trace(struct messages *notes, const struct trace *trace, bool has_framework)
{
    const struct process *process = trace->device->process;
    add_if(notes, trace->device->defects, "The log is only part of a run, and the rest may need more.");
    add_if(notes, trace->device->earlier_failures, "This is a lower bound: requests failed before the log's start.");
    add_if(notes, process->format == FORMAT_PYTORCH,
           "This models libvram's pool under the snapshot's calls, not PyTorch's own allocator.");
    add_if(notes, process->format == FORMAT_RMM || process->format == FORMAT_CNTK,
           "This models libvram's pool under the log's calls, not the allocator that wrote it.");
    add_if(notes, process->preloaded && !has_framework,
           "The log is of the driver's own calls, so they are replayed with no pool, as under vram run --preload. "
           "Add --pool on to pool them.");
    add_if(notes, trace->has_external && !process->preloaded && !trace->has_cached,
           "Some blocks bypassed the pool. They count against the limit here, as they do under vram run "
           "--preload. Without that, nothing limits them.");
    add_if(notes, trace->device->handled_failure_count && !trace->has_cached,
           "Failed requests that had VRAM_QUIET, or that the program recovered from, are left out. Where one succeeds, "
           "the program may "
           "take it and need more.");
    add_if(notes, is_from_early_library(process),
           process->level > 1 ? "The log has no record of alignments or trims, so they are not replayed."
                              : "The log has no record of threads, streams, alignments or trims, so they are not "
                                "replayed.");
    add_if(notes, trace->guard_bytes, "This includes the guard bytes of VRAM_DEBUG=guard, as the log's run had.");
}

struct messages collect_replay_notes(const struct trace_set *traces)
{
    uint64_t retries = 0, unmatched_frees = 0;
    bool has_framework = false;
    const struct trace *end = traces->items + traces->count;
    for (const struct trace *trace = traces->items; trace < end; trace++) {
        has_framework |= trace->has_cached;
        retries += trace->retry_count;
        unmatched_frees += trace->device->unmatched_frees;
    }
    struct messages notes = {0};
    add_if(&notes, retries,
           format_string(
               "This is a lower bound. It includes %s that failed in the log (--ignore-failures leaves such out), "
               "each freed at once: the log cannot tell how long it would have lived, or what would have come "
               "next. Trace a run with more memory.",
               format_quantity(retries, "request")));
    for (const struct trace *trace = traces->items; trace < end; trace++)
        add_notes_on_trace(&notes, trace, has_framework);
    add_if(&notes, traces->analysis.options.tags.count,
           "Only the blocks that --tag lets through are replayed, so the whole program needs more.");
    add_if(
        &notes, unmatched_frees,
        format_string("%s matched no allocation. Blocks from before the log are left out, so the program needs more.",
                      format_quantity(unmatched_frees, "free")));
    return notes;
}

void print_notes(struct messages notes)
{
    if (notes.count)
        putchar('\n');
    for (size_t i = 0; i < notes.count; i++)
        print_wrapped(stdout, apply_style(STYLE_DIM, "Note: "), notes.items[i]);
    free((void *)notes.items);
}

void json_put_notes(json_object *object, struct messages notes)
{
    json_put_strings(object, "notes", notes.items, notes.count);
    free((void *)notes.items);
}
