/* One screen about running jobs: a row for each device, and one of them in full. */
#pragma once

#include "analysis/analysis.h"

enum { LATEST_FAILURES = 6 };

struct dashboard {
    struct analysis analysis;
    const char *logs;                              /* their names, printable */
    const struct device_analysis *selected_device; /* NULL: whichever most needs attention */
    struct recent_failure {
        const struct device_analysis *device;
        struct event event;
        struct failure failure;
        uint64_t event_number;
    } failures[LATEST_FAILURES]; /* the latest first. The analysis keeps only the first of a run's */
    size_t failure_count;
};

/* Asks the analysis for what the dashboard needs. The dashboard must not move afterwards. */
void prepare_for_dashboard(struct analysis_options *options, struct dashboard *dashboard);

/* The context is a dashboard. Prints no more than `rows` lines, unless that is too few for the bare figures. */
void print_dashboard(void *context, size_t rows);

/* Moves the choice by this many rows. */
void dashboard_move_selection(struct dashboard *dashboard, int step);
