#include "analysis/derived.h"

#include "analysis/arithmetic.h"
#include "base/compiler.h"

bool has_clean_exit(const struct device_analysis *device)
{
    const struct process *process = device->process;
    bool is_a_dump =
        device->allocations == device->older_blocks && !device->frees && !(device->defects & DEFECT_ROTATED_START);
    return process->complete && process->expects_trailer && !is_a_dump && !(device->defects & DEFECTS_HIDING_LEAKS);
}

bool includes_all_blocks(const struct analysis *analysis)
{
    return !analysis->options.tags.count;
}

/* Level 1 does not follow the pool. */
uint64_t get_peak_reserved_bytes(const struct device_analysis *device)
{
    bool is_outgrown = device->process->format == FORMAT_VRAM && !device->timed &&
                       device->peak_reserved_bytes < device->peak.live_bytes;
    return is_outgrown ? UNKNOWN : device->peak_reserved_bytes;
}

double get_reserved_ratio(const struct device_analysis *device)
{
    uint64_t reserved_bytes = get_peak_reserved_bytes(device), live_bytes = device->peak.live_bytes;
    bool is_comparable =
        reserved_bytes != UNKNOWN && live_bytes > reserved_bytes / 1000 && !(device->defects & DEFECT_GAP);
    return is_comparable ? (double)reserved_bytes / (double)live_bytes : 0;
}

uint64_t get_displayed_reserved_bytes(const struct analysis *analysis, const struct device_analysis *device)
{
    bool has_pool = !device->process->preloaded || device->reserves;
    return has_pool && includes_all_blocks(analysis) ? get_peak_reserved_bytes(device) : UNKNOWN;
}

bool is_failure_from_growth(const struct device_analysis *device)
{
    const struct failed_request *failed = device->first_failure;
    const struct growth *growth = &device->growth;
    return failed && has_steady_growth(device) && growth->to.event <= failed->when.event &&
           strcmp(failed->failure.cause, "injected") != 0 && growth->bytes >= failed->live_bytes / 100 &&
           growth->bytes >= saturating_subtract(failed->bytes, known_or(failed->free_bytes, 0));
}

uint64_t get_verified_peak_bytes(const struct analysis *analysis, const struct device_analysis *device)
{
    if (!(device->defects & DEFECT_LOST_LINES))
        return device->peak.live_bytes;
    return includes_all_blocks(analysis) ? device->cross_check.agreed_peak_bytes : 0;
}

bool is_peak_behind_wrapper(const struct device_analysis *device)
{
    const struct owner_usage *top = device->peak.usages;
    return device->process->format == FORMAT_VRAM && !device->has_stacks && device->peak.usage_count &&
           top->owner->origin.site && top->mixed_shapes && top->blocks > 2 &&
           top->bytes > device->peak.live_bytes / 10 * 9;
}

bool has_several_processes(const struct analysis *analysis)
{
    return analysis->devices[0]->process != analysis->devices[analysis->device_count - 1]->process;
}

static uint64_t get_steady_growth_bytes(const struct device_analysis *device)
{
    return has_steady_growth(device) ? device->growth.bytes : 0;
}

int compare_urgency(const struct device_analysis *a, const struct device_analysis *b)
{
    const unsigned serious_defects = DEFECT_TRUNCATED | DEFECT_LOST_LINES;
    const int orders[] = {
        compare_numbers(count_unhandled_failures(a) != 0, count_unhandled_failures(b) != 0),
        compare_numbers(get_steady_growth_bytes(a), get_steady_growth_bytes(b)),
        compare_numbers(a->untracked.grows, b->untracked.grows),
        compare_numbers(a->defects & serious_defects, b->defects & serious_defects),
        compare_numbers(a->kind == DEVICE_GPU, b->kind == DEVICE_GPU),
        compare_numbers(a->peak.live_bytes, b->peak.live_bytes),
    };
    return get_first_order(orders, VRAM_COUNT(orders));
}

const struct device_analysis *get_focus_device(const struct analysis *analysis)
{
    const struct device_analysis *focus = analysis->devices[0];
    for (size_t i = 1; i < analysis->device_count; i++)
        focus = compare_urgency(analysis->devices[i], focus) > 0 ? analysis->devices[i] : focus;
    return analysis->failed_first ? analysis->failed_first : focus;
}
