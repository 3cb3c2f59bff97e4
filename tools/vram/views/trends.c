#include "views/trends.h"

#include "analysis/arithmetic.h"
#include "cli/format.h"

enum { SECOND_US = 1000000 };

const char *format_time_rate(double bytes_per_second, uint64_t duration_us)
{
    uint64_t seconds = duration_us / SECOND_US, unit_seconds = seconds >= 7200 ? 3600 : seconds >= 120 ? 60 : 1;
    return format_string("%s/%s", format_size_change(round_rate(bytes_per_second * (double)unit_seconds)),
                         seconds >= 7200  ? "h"
                         : seconds >= 120 ? "min"
                                          : "s");
}

/* A rate is never extrapolated beyond what the log covers. */
const char *format_growth_rate(const struct growth *growth, double bytes_per_tick)
{
    if (growth->is_per_step)
        return format_string("%s per step", format_size_change(round_rate(bytes_per_tick)));
    uint64_t duration_us = saturating_subtract(known_or(growth->to.time_us, 0), growth->from.time_us);
    if (duration_us >= SECOND_US)
        return format_time_rate(get_bytes_per_second(growth, bytes_per_tick), duration_us);
    uint64_t count = growth->tick_count >= 1000 ? 1000 : growth->tick_count >= 100 ? 100 : 10;
    return format_string("%s per %s", format_size_change(round_rate(bytes_per_tick * (double)count)),
                         format_quantity(count, "allocation"));
}

const char *describe_contributor(const struct contributor *contributor)
{
    return join_strings(describe_owner(contributor->owner), contributor->owner->origin.site ? " called by " : " at ",
                        format_call_chain(&contributor->callers));
}

const char *format_growth_value(const struct device_analysis *device)
{
    const struct growth *growth = &device->growth;
    if (growth->status == GROWTH_STEADY)
        return format_growth_rate(growth, growth->bytes_per_tick);
    return growth->status == GROWTH_NONE ? "none" : "unknown";
}

static const char *describe_growth_span(const struct device_analysis *device)
{
    const struct growth *growth = &device->growth;
    if (growth->is_per_step)
        return format_string("over %s of %s", format_quantity(growth->steps, "step"),
                             growth->mark ? format_string("mark \"%s\"", format_log_text(growth->mark)) : "every mark");
    if (!growth->contributor_count)
        return format_string("over %s", format_quantity(device->allocations - device->older_blocks, "allocation"));
    return format_string("between %s and %s", format_position(device, get_timeline_position(device, growth->from)),
                         format_position(device, get_timeline_position(device, growth->to)));
}

const char *describe_growth_detail(const struct device_analysis *device)
{
    static const char *const reasons[] = {
        [GROWTH_MAY_BE_SET_UP] = "as the program allocated with no free in between, which may be its set-up",
        [GROWTH_OLD_BLOCKS] =
            "as blocks keep outliving all the others from their site. A longer run, or VRAM_TRACE=3, would tell",
        [GROWTH_RARE_BLOCKS] = "as one call stack kept a few blocks at long intervals. A longer run would tell",
        [GROWTH_FREED_BEFORE_SNAPSHOT] = "as memory rose and was freed before the snapshot, as in one forward pass",
        [GROWTH_FRAMEWORK_CACHE] = "as the log has only the segments of a framework's cache, not the blocks in them",
    };
    const struct growth *growth = &device->growth;
    if (growth->status == GROWTH_NONE)
        return describe_growth_span(device);
    if (growth->status == GROWTH_STEADY)
        return format_string("%s, %sfrom %s", describe_growth_span(device),
                             growth->contributor_count > 1 ? "most of all " : "",
                             describe_contributor(growth->contributors));
    if (growth->reason == GROWTH_INCONCLUSIVE)
        return format_string("as %s rose by %s %s, but not steadily. A longer run would tell",
                             describe_contributor(growth->contributors), format_size(growth->contributors->bytes),
                             describe_growth_span(device));
    if (growth->reason == GROWTH_AT_END)
        return format_string(
            "as memory%s began to rise at the end, or after the last step. Run longer, and mark every step",
            growth->late_owner ? format_string(" from %s", describe_owner(growth->late_owner)) : "");
    if (growth->reason != GROWTH_TOO_SHORT)
        return reasons[growth->reason];
    return format_string(
        "as the run is too short: %s%s", format_quantity(device->allocations - device->older_blocks, "allocation"),
        device->mark_count ? format_string(", and %s after --step and --warmup", format_quantity(growth->steps, "step"))
                           : "");
}

const char *describe_growth(const struct device_analysis *device)
{
    return join_strings(format_growth_value(device), " ", describe_growth_detail(device));
}

static const char *describe_untracked_growth(const struct untracked_history *untracked)
{
    const char *text =
        format_string("grew from %s to %s", format_size(untracked->first.bytes), format_size(untracked->last.bytes));
    if (untracked->bytes_per_step)
        text = format_string("%s, about %s per step", text, format_size_change(untracked->bytes_per_step));
    return text;
}

const char *describe_untracked(const struct device_analysis *device)
{
    const struct untracked_history *untracked = &device->untracked;
    const char *text = "at most";
    if (untracked->peak.own_bytes == UNKNOWN)
        text = format_string("%s, held by the CUDA context, other libraries or other processes", text);
    else if (known_or(untracked->peak.others_bytes, 0))
        text = format_string("%s: up to %s in this process and %s in others", text,
                             format_size(untracked->peak.own_bytes), format_size(untracked->peak.others_bytes));
    else
        text = format_string("%s, all in this process", text);
    return untracked->grows ? format_string("%s, and growing", text) : text;
}

static uint64_t get_untracked_increase(const struct device_analysis *device)
{
    return device && device->untracked.grows ? device->untracked.last.bytes - device->untracked.first.bytes : 0;
}

static const char *describe_untracked_owner(const struct device_analysis *device)
{
    const struct untracked_history *untracked = &device->untracked;
    bool is_split = untracked->first.own_bytes != UNKNOWN && untracked->last.own_bytes != UNKNOWN;
    if (is_split &&
        saturating_subtract(untracked->last.own_bytes, untracked->first.own_bytes) < get_untracked_increase(device) / 2)
        return "Most of that is other processes', which vram devices lists.";
    if (device->process->preloaded)
        return is_split ? "That is the driver's own memory for this process, such as code and stacks."
                        : "That is another process, or the driver's own memory, such as code and stacks.";
    return format_string("That is %s; vram run --preload shows which library.",
                         is_split ? "in this process" : "a library or another process");
}

const char *format_untracked_warning(const struct analysis *analysis)
{
    const struct device_analysis *most = NULL;
    for (size_t i = 0; i < analysis->device_count; i++)
        if (get_untracked_increase(analysis->devices[i]) > get_untracked_increase(most))
            most = analysis->devices[i];
    if (!most)
        return NULL;
    return format_string("Memory outside the %s on %s %s. %s", most->process->preloaded ? "logged blocks" : "pool",
                         format_device_title(analysis, most), describe_untracked_growth(&most->untracked),
                         describe_untracked_owner(most));
}
