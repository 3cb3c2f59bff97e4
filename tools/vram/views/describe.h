/* The analysis in words, so that every view says the same. All of it is printable, but not escaped for HTML. */
#pragma once

#include "analysis/derived.h"

struct messages {
    const char **items; /* the caller frees the array */
    size_t count;
};

void add_message(struct messages *messages, const char *message); /* unless it is NULL, or is there already */

const char *format_log_text(const char *raw);                        /* escaped, and elided if it is very long */
const char *get_format_name(enum log_format format);                 /* "libvram", "cntk", "rmm", "pytorch", "plain" */
const char *format_shape(const struct origin *origin);               /* "650 x 8124 float", "5,416 bytes", or NULL */
const char *format_owner_name(const struct owner *owner);            /* "solver.c:41 [weights]" */
const char *format_process_name(const struct process *process);      /* "rank 3", "pid 4711", "run 2" */
const char *describe_process(const struct process *process);         /* what ran where, and how it ended */
const char *describe_gpu(const struct device_analysis *device);      /* its GPU and limit, or NULL */
const char *describe_scope(const struct analysis *analysis);         /* the process or processes, and any filters */
const char *format_peak_share(const struct device_analysis *device); /* "42% of the GPU", or NULL */
const char *describe_filters(const struct analysis *analysis);       /* "only rank 3", or NULL */

const char *format_owner_label(const struct owner *owner); /* its name, with no function or library */
const char *format_site(const char *site, const char *function, const char *module); /* "model.py:12 in forward" */
const char *describe_owner(const struct owner *owner);         /* its name, made to read well after "from" */
const char *format_call_chain(const struct call_chain *chain); /* "grow mesh.c:7 from main app.c:20", or NULL */
const char *describe_top_owner(const struct state *state);     /* "all from ..."; something must be live */
const char *describe_kinds(const struct state *state);         /* "3 MiB held by graphs, 1 MiB array", or NULL */

/* What is live at the end but is no leak: "2 MiB that is allowed and 1 MiB that graphs keep", or NULL. */
const char *describe_excluded_leaks(const struct device_analysis *const *devices, size_t device_count);

/* "gpu:0", "gpu:1 (chem)", or with several processes "rank 3 gpu:0". */
const char *format_device_title(const struct analysis *analysis, const struct device_analysis *device);
const char *format_timestamp(const struct device_analysis *device,
                             struct timestamp when);                                  /* "12.5 ms (event 13 of 22)" */
const char *format_position(const struct device_analysis *device, uint64_t position); /* on its timeline */

const char *describe_outcome(const struct device_analysis *device); /* "2 failures: limit, cut short", or NULL */
