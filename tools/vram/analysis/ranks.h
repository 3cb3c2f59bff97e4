/* What shows only when processes are set side by side. */
#pragma once

#include "analysis/analysis.h"

/* Sorts the devices, and fills in the part of the analysis that is for several processes. */
void compare_ranks(struct analysis *analysis);
