/* Sequences of allocations and frees, for the benchmark and the footprint tests. */
#pragma once

#include "step.h"

/* The steps before `cycle_start` run once. The rest end as they began, and so can be repeated. */
struct workload {
    struct step *steps;
    size_t count;
    size_t cycle_start;
    size_t trace_count; /* a trace's own steps; those after them free what it left live. 0 if it is not a trace */
    size_t slot_count;
    size_t peak_live_bytes;
};

/* One block, over and over. */
struct workload one_block_workload(size_t bytes);
/* Frees a random one of the live blocks and allocates another, of a log-uniform size. */
struct workload churn_workload(size_t live_blocks, size_t min_bytes, size_t max_bytes, uint64_t seed);
/* One side of a ring of blocks: the allocations, or their frees in the same order. */
struct workload handover_workload(size_t ring_blocks, size_t min_bytes, size_t max_bytes, bool frees);
/* The first device of the first process in a log of any format. Exits with status 2 if the log is unusable. */
struct workload logged_workload(const char *path);
/* A made-up program of one of the shapes below. Empty if there is no such shape. */
struct workload generated_workload(const char *shape, uint64_t seed);
extern const char *const generated_shapes[]; /* ends with NULL */

/* The smallest limit under which `works` holds, found by bisection to 0.1% of the peak. 0 if even a generous one fails.
 * Success is not monotonic in the limit, so a lucky smaller one may exist. */
size_t smallest_limit_bytes(const struct workload *workload, bool (*works)(size_t limit_bytes, void *context),
                            void *context);

/* Writes a trace, call by call. Start it zeroed. */
struct recorder {
    struct workload workload;
    size_t live_bytes;
    struct recorded_slot *slots;
    size_t first_spare; /* a slot's number plus one, or 0 */
};

size_t record_allocation(struct recorder *recorder, size_t bytes); /* gives the block's slot */
void record_free(struct recorder *recorder, size_t slot);
struct workload finish_recording(struct recorder *recorder);

/* Uniform in its logarithm. */
size_t random_size(uint64_t *seed, size_t min_bytes, size_t max_bytes);
