/* What the patterns of --rank, --device, --tag, --step and --allow-leak match. */
#pragma once

#include "analysis/analysis.h"

/* Is the text one of the patterns, or does one match it as a shell's would? NULL matches none. */
bool matches_any(const struct patterns *patterns, const char *text);

/* An unknown rank, -1, is selected only if all are. */
bool is_rank_selected(const struct analysis_options *options, int rank);
bool is_device_selected(const struct analysis_options *options, const struct device_analysis *device);

/* Does one match its tag, or the site, file, function or library of its site or of any frame? */
bool matches_origin(const struct patterns *patterns, const struct origin *origin);

/* `tags_seen` has an element for each pattern of --tag. */
void record_tag_match(const struct patterns *tags, bool *tags_seen, const char *tag);
void find_unmatched_filters(struct analysis *analysis, const bool *tags_seen);
