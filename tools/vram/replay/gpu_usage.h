/* What a process, and a job's processes together, need of one GPU: their limits, and their untracked memory. */
#pragma once

#include "replay/limits.h"

struct gpu_usage {
    uint64_t pool_bytes;      /* the limit to set, or the sum of its partitions' */
    uint64_t untracked_bytes; /* its context and its other libraries, if the log shows more than the context; else 0 */
    bool may_be_others;       /* the log cannot tell whose that is */
};

/* In both, `context_bytes` is the --context flag, or UNKNOWN. */
uint64_t get_context_bytes(uint64_t context_bytes);

/* The most of any process. Where the log cannot tell its own untracked memory from other processes', all counts as its
 * own; but with --context, what was there at the start beyond the context is taken for theirs. */
struct gpu_usage get_gpu_usage(const struct fit *fit, uint64_t context_bytes);

/* A value for VRAM_JOB_LIMIT, with each process under the common limit. UNKNOWN for one process. */
uint64_t get_job_limit(const struct fit *fit, uint64_t context_bytes);
