/* The explanation of a hooked call's failure. Programs often recover from one, by freeing a cache or asking for less,
 * so it is printed only if the process then aborts or exits with a nonzero status. No lock may be held. */
#pragma once

#include "base/compiler.h"

#include <stdbool.h>

/* While it is set, vram_print_oom_report defers this thread's reports. */
extern VRAM_HIDDEN _Thread_local bool vram_defers_oom_reports;

static inline void vram_restore_oom_deferral(const bool *saved)
{
    vram_defers_oom_reports = *saved;
}

/* Sets it until the end of the scope. */
#define VRAM_DEFER_OOM_REPORTS \
    __attribute__((cleanup(vram_restore_oom_deferral), unused)) const bool saved_deferral = vram_defers_oom_reports; \
    vram_defers_oom_reports = true

bool vram_has_pending_report(void);
/* Replaces any earlier explanation, and takes ownership of `text`, which came from malloc. */
void vram_set_pending_report(char *text, size_t request_bytes);

/* Discards the explanation once the allocations that succeed show that the program has recovered. */
void vram_record_allocation_success(size_t bytes);
