/* The growth detector. docs/tool.md states its rule, and tests/growth measures it. */
#pragma once

#include "analysis/tracker.h"

/* Evaluates the tracker's events so far. The caller frees `contributors`. */
struct growth detect_growth(const struct tracker *tracker);

bool can_cache_hide_leak(const struct tracker *tracker);
