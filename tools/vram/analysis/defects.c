#include "analysis/defects.h"

#include "analysis/analysis.h"
#include "analysis/arithmetic.h"
#include "base/compiler.h"

/* Our log lists what is live after its first line, and a snapshot has every block. */
static bool lists_older_blocks(const struct process *process)
{
    return process->format == FORMAT_PYTORCH || (process->format == FORMAT_VRAM && process->run_id != UNKNOWN);
}

void cross_check_event(struct cross_check *check, const struct event *event, uint64_t counted_bytes)
{
    uint64_t logged_bytes = event->live_bytes;
    if (logged_bytes == UNKNOWN)
        return;
    check->logged_peak_bytes = max_known(check->logged_peak_bytes, logged_bytes);
    check->agreed_peak_bytes = vram_max(check->agreed_peak_bytes, vram_min(logged_bytes, counted_bytes));
    if (logged_bytes == counted_bytes || check->line)
        return;
    if (logged_bytes > counted_bytes && event->process->starts_mid_run && !lists_older_blocks(event->process))
        return;
    check->line = event->line;
    check->logged_bytes = logged_bytes;
    check->counted_bytes = counted_bytes;
}

unsigned get_process_defects(const struct process *process, bool has_earlier_peak)
{
    unsigned defects = 0;
    if (process->malformed_line_count || process->mixed)
        defects |= DEFECT_LOST_LINES;
    if (process->gap_line)
        defects |= DEFECT_GAP;
    if (process->omits_live_blocks || (process->starts_mid_run && !lists_older_blocks(process)))
        defects |= DEFECT_UNLISTED_BLOCKS;
    else if (process->starts_mid_run)
        defects |= has_earlier_peak ? DEFECT_ROTATED_START : DEFECT_NO_START;
    if (process->ends_with_tracing_off)
        defects |= DEFECT_UNTRACED_END;
    if (!process->complete)
        defects |= process->running ? DEFECT_RUNNING : DEFECT_TRUNCATED;
    return defects;
}

unsigned get_event_defects(const struct device_analysis *device)
{
    const struct process *process = device->process;
    unsigned defects = device->cross_check.line || device->missing_frees ? DEFECT_LOST_LINES : 0;
    if (device->unmatched_frees)
        defects |=
            process->format == FORMAT_VRAM && lists_older_blocks(process) ? DEFECT_LOST_LINES : DEFECT_UNLISTED_BLOCKS;
    return defects;
}
