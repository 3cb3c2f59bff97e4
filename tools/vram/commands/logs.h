/* What the commands that analyse logs share: their filter flags, and reading with progress, warnings and errors. */
#pragma once

#include "cli/command.h"
#include "views/describe.h"

extern const struct flag filter_flags[]; /* --device, --rank, --tag, --skip-frame */
extern const struct flag owner_flags[];  /* --by */
extern const struct flag step_flags[];   /* --step, --warmup, --allow-leak */

/* What those flags ask for. */
struct analysis_options options_from_flags(void);

/* Warnings about the logs go to standard error. If they are unusable, it prints why and returns false, with nothing to
 * clear.
 */
bool load_analysis(struct analysis *analysis, const struct analysis_options *options, char *const *paths,
                   size_t path_count);

/* The same, for a command that reports the logs' defects in its own way. */
bool read_analysis(struct analysis *analysis, const struct analysis_options *options, char *const *paths,
                   size_t path_count);
void print_messages(struct messages messages); /* and frees them */
