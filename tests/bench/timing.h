/* Times a allocator in short slices, so that slices of different allocators can alternate. */
#pragma once

#include "runner.h"

/* Prints "ready". Then, for each line on standard input, runs one slice and prints its nanoseconds, and NAME=COUNT for
 * the CUDA calls that it made, all per call. */
void serve_slices(struct runner *runners, const struct arrangement *arrangement);

/* Makes some calls inside counted_calls, which callgrind can single out, and prints how many. */
void run_counted_calls(struct runner *runner);
