/* The limits that a set of logs comes to: for each device, and for all that one variable would limit. */
#pragma once

#include "replay/trace.h"

struct limits {
    uint64_t smallest_bytes; /* found for the calls in the log's order */
    uint64_t safe_bytes;     /* the same if that order is certain. UNKNOWN after failures or steady growth */
};

enum { GPU_LIMIT_KIND, PINNED_LIMIT_KIND, MANAGED_LIMIT_KIND, LIMIT_KIND_COUNT };

struct fit {
    const struct arguments *arguments;
    struct trace_set traces;
    struct limits *limits;                  /* one for each trace */
    struct limits common[LIMIT_KIND_COUNT]; /* UNKNOWN with no such device */
    uint64_t *reserved_bytes; /* for each trace, with several processes: its peak under the common limit */
    uint64_t virtual_bytes;   /* the GPUs' smallest with virtual memory; UNKNOWN unless that would help */
    uint64_t replays;
};

uint64_t get_limit_to_set(struct limits limits); /* the safe one, if there is one */
int get_limit_kind(const struct trace *trace);

/* Fills in all but the first two. Any status but STATUS_OK has been explained. The caller frees the arrays. */
enum exit_status find_limits(struct fit *fit);
