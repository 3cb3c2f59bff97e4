/* What each job held of each GPU, against VRAM_JOB_LIMIT. */
#pragma once

#include "analysis/analysis.h"

void job_limit_record(struct job_limit *job, const struct event *event);

/* Merges the devices' records into `job_limits`, which is empty so far. */
void merge_job_limits(struct analysis *analysis);
