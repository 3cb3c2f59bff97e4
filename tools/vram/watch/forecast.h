/* When a running job will run out of memory, at the rate that the growth detector found. */
#pragma once

#include "analysis/analysis.h"

struct forecast {
    double bytes_per_second; /* of live memory; 0 if it does not rise */
    double seconds_left;     /* until its peaks reach `capacity_bytes`; negative if they will not */
    uint64_t capacity_bytes;
    const char *event; /* "reaches its limit", "fills the GPU" */
};

struct forecast get_forecast(const struct analysis *analysis, const struct device_analysis *device);
