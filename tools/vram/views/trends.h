/* Growth and untracked memory as printable text. */
#pragma once

#include "views/describe.h"

/* "+2 MiB per step", or without steps per unit of time or of allocations. `bytes_per_tick` is from `growth`. */
const char *format_growth_rate(const struct growth *growth, double bytes_per_tick);
const char *format_time_rate(double bytes_per_second, uint64_t duration_us); /* in a unit within that duration */
const char *describe_contributor(const struct contributor *contributor);     /* "util.c:9 called by f app.c:3" */

const char *format_growth_value(const struct device_analysis *device);    /* the rate, "none" or "unknown" */
const char *describe_growth_detail(const struct device_analysis *device); /* follows the value, after a space */
const char *describe_growth(const struct device_analysis *device);        /* both */

const char *describe_untracked(const struct device_analysis *device); /* follows the size of its peak */
const char *
format_untracked_warning(const struct analysis *analysis); /* about the device where it grew most, or NULL */
