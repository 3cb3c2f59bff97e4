/* Other orders in which a program's threads could have made the same calls. */
#pragma once

#include "replay/trace.h"

/* Each thread keeps its own order, and holds no more than it did in the log, but for a few blocks that another is to
 * free. A log does not show where threads wait for each other, so here they all meet at their own peaks. The same seed
 * gives the same order. The caller frees the result's calls. */
struct trace interleave_threads(const struct trace *trace, uint64_t seed);
