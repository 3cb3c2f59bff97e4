#include "cuda/untracked.h"

#include "cuda/nvml.h"
#include "trace/cancel.h"
#include "trace/log.h"
#include "trace/run.h"

/* Sampling gets a hundredth of the time, after an initial burst. A driver query counts as 40 us, and NVML, which can
 * take milliseconds, as the time that it took. Each microsecond of sampling adds 100 to the debt. */
enum { DEBT_PER_US = 100, DEBT_PER_SAMPLE_US = 40 * DEBT_PER_US, MAX_DEBT_US = 20000 * DEBT_PER_US };

static _Atomic uint64_t debt_end_us;

static uint64_t get_debt_us(uint64_t now_us)
{
    return vram_saturating_sub(debt_end_us, now_us);
}

/* Threads that race may lose a charge, which allows one more sample. */
static void add_debt(uint64_t now_us, uint64_t debt_us)
{
    debt_end_us = now_us + get_debt_us(now_us) + debt_us;
}

bool vram_acquire_sample_token(void)
{
    uint64_t now_us = vram_clock_us(CLOCK_MONOTONIC_COARSE);
    if (get_debt_us(now_us) + DEBT_PER_SAMPLE_US > MAX_DEBT_US)
        return false;
    add_debt(now_us, DEBT_PER_SAMPLE_US);
    return true;
}

static size_t get_own_untracked_bytes(const char *uuid, size_t tracked_bytes)
{
    size_t own_bytes = VRAM_UNKNOWN_BYTES;
    vram_nvml_list_other_processes(uuid, vram_max(tracked_bytes, 1), &own_bytes, NULL, 0);
    return own_bytes == VRAM_UNKNOWN_BYTES ? own_bytes : vram_saturating_sub(own_bytes, tracked_bytes);
}

void vram_log_untracked_memory(struct vram_untracked_log *log, size_t bytes, size_t tracked_bytes)
{
    size_t change = vram_max(bytes, log->logged_bytes) - vram_min(bytes, log->logged_bytes);
    if (!vram_log_level || change < VRAM_MIB)
        return;
    VRAM_NO_CANCELLATION;
    struct vram_event event = {.kind = VRAM_EVENT_UNTRACKED,
                               .counters.device_id = log->device->id,
                               .bytes = bytes,
                               .own_bytes = VRAM_UNKNOWN_BYTES};
    if (vram_nvml_is_available()) {
        uint64_t start_us = vram_clock_us(CLOCK_MONOTONIC);
        if (get_debt_us(start_us) > MAX_DEBT_US)
            return; /* a later sample will show the change */
        event.own_bytes = get_own_untracked_bytes(log->device->uuid, tracked_bytes);
        add_debt(start_us, (vram_clock_us(CLOCK_MONOTONIC) - start_us) * DEBT_PER_US);
    }
    log->logged_bytes = bytes;
    vram_log_event(&event);
}
