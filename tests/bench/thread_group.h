/* Several threads that call one pool at once. They last from slice to slice, as a program's do. */
#pragma once

#include "runner.h"

struct slice {
    double ns;
    size_t calls;
};

/* A thread for each runner, which it warms up. Two runners that share their slots are a producer and its consumer. */
void start_group(struct runner *runners, const struct arrangement *arrangement);

/* In wall time, since sleeping on a lock takes no CPU time: over the calls of all threads or, if they work between
 * calls or the tail is selected, inside a call. */
struct slice time_group(void);
