/* Live and reserved memory over a run, in a few lines of text. */
#pragma once

#include "analysis/analysis.h"

enum { CHART_BUCKETS = 512 }; /* a timeline that is fine enough for it */

void print_chart(const struct analysis *analysis, const struct device_analysis *device);
void print_untracked_chart(const struct device_analysis *device); /* under it, on the same axis */
