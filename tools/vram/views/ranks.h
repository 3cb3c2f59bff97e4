/* What shows only when processes are set side by side, in words. */
#pragma once

#include "views/describe.h"

const char *describe_imbalance(const struct analysis *analysis);     /* may be NULL */
const char *describe_missing_ranks(const struct analysis *analysis); /* there must be some */

const char *describe_job_limit(const struct job_limit *job, uint64_t used_bytes); /* follows that size */

/* The first failure, missing ranks, limits that add up to more than a GPU, and processes that had none. */
void add_rank_warnings(struct messages *messages, const struct analysis *analysis);
