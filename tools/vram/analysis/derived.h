/* Values derived from an analysis, defined once for every view. */
#pragma once

#include "analysis/analysis.h"

/* Blocks that are live at the end have leaked only if the program is known to have finished. */
bool has_clean_exit(const struct device_analysis *device);

/* With --tag, the analysis has only some of the pool's blocks, and what is reserved would dwarf them. */
bool includes_all_blocks(const struct analysis *analysis);
uint64_t get_peak_reserved_bytes(const struct device_analysis *device); /* or UNKNOWN */
uint64_t get_displayed_reserved_bytes(const struct analysis *analysis,
                                      const struct device_analysis *device); /* likewise */
double get_reserved_ratio(const struct device_analysis *device);             /* 0 if the ratio would mean nothing */

static inline bool has_steady_growth(const struct device_analysis *device)
{
    return device->growth.status == GROWTH_STEADY;
}

/* Memory was still rising at the end, but not enough to be called steady growth. */
static inline bool has_suspected_growth(const struct device_analysis *device)
{
    const struct growth *growth = &device->growth;
    return growth->status == GROWTH_UNKNOWN && (growth->reason == GROWTH_INCONCLUSIVE ||
                                                growth->reason == GROWTH_AT_END || growth->reason == GROWTH_OLD_BLOCKS);
}

/* Whether its first failure came during steady growth, without which the request would have fit. */
bool is_failure_from_growth(const struct device_analysis *device);

/* The most that was surely live, whatever lines are lost. */
uint64_t get_verified_peak_bytes(const struct analysis *analysis, const struct device_analysis *device);

/* Nearly all of the peak is many kinds of block from one site, and the log has no stacks to see past it. */
bool is_peak_behind_wrapper(const struct device_analysis *device);

bool has_several_processes(const struct analysis *analysis);

/* Above 0 if `a` needs more attention: for a failure, or else growth, or else a defective log, or else its peak. */
int compare_urgency(const struct device_analysis *a, const struct device_analysis *b);
const struct device_analysis *get_focus_device(const struct analysis *analysis); /* the one that needs it most */
