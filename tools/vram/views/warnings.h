/* What logs lack, in words: see analysis/defects.h. */
#pragma once

#include "views/describe.h"

/* A message about the first of these defects that the logs have, or NULL if they have none of them. */
const char *describe_defect(const struct analysis *analysis, unsigned defects);

/* A run's unclean end and missing ranks have their own section in every view. */
enum { DEFECTS_WITH_WARNING = DEFECTS_HIDING_EVENTS | DEFECT_ROTATED_START | DEFECT_MIXED_JOBS };

struct messages list_defect_warnings(const struct analysis *analysis,
                                     unsigned defects);                      /* one for each that the logs have */
struct messages list_completeness_warnings(const struct analysis *analysis); /* those that are worth one */

const char *get_defect_reason(unsigned defects);  /* of the first: "a log has a gap" */
const char *format_defect_list(unsigned defects); /* "a gap, still running", or NULL */
const char *get_defect_key(unsigned bit);         /* for JSON: "gap" */

/* What goes before a peak: "at least ", "perhaps " or "". */
const char *get_peak_qualifier(const struct device_analysis *device);

/* What even whole logs of their kind cannot tell, and what would. */
struct messages list_log_limitations(const struct analysis *analysis);
