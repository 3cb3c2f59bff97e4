/* The checks of `vram check`. A bound that the log shows to be broken fails; one that it shows to be kept passes; and
 * where the log's defects leave it open, the check is unanswered. */
#pragma once

#include "analysis/analysis.h"
#include "cli/command.h"

struct tolerance {
    double percent; /* of the old value; `bytes` comes on top */
    uint64_t bytes;
};

/* A bound of UNKNOWN is not checked. */
struct gate {
    uint64_t max_peak_bytes;
    uint64_t max_growth_bytes;
    uint64_t max_untracked_bytes;
    bool no_leaks;
    bool allow_failures;
    bool allow_growth;
    unsigned allowed_defects;
    const struct analysis *baseline; /* may be NULL */
    struct tolerance tolerance;
};

struct finding {
    const char *check;
    enum exit_status outcome; /* STATUS_UNUSABLE: unanswered */
    const char *message;
    const struct device_analysis *device; /* may be NULL */
};

struct findings {
    const struct analysis *analysis;
    const struct gate *gate;
    const char *check;     /* the one in progress */
    struct finding *items; /* the caller frees the array */
    size_t count;
    struct finding *skipped; /* what was not checked; the caller frees the array */
    size_t skipped_count;
    enum exit_status status;
    unsigned reported_defects; /* a message has given their evidence */
};

struct findings run_checks(const struct analysis *analysis, const struct gate *gate);

/* For the checks themselves. */

/* Adds a finding of the check that `findings->check` names. */
void add_finding(struct findings *findings, enum exit_status outcome, const struct device_analysis *device,
                 const char *message);

/* Ends a check. If it has added no finding, it passes with `message`, unless the logs have one of `hiding_defects`.
 * `unknown` is like "The peak is unknown". */
void finish_check(struct findings *findings, const char *message, unsigned hiding_defects, const char *unknown);
bool has_finding(const struct findings *findings); /* of the check in progress */

void check_baseline(struct findings *findings);
