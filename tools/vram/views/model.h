/* The report model: what a report says, decided once. The text, JSON and HTML views only lay it out.
 * All text is printable, but not escaped for HTML. The caller frees each `items` and `rows` array. */
#pragma once

#include "views/describe.h"

enum severity { SEVERITY_NEUTRAL, SEVERITY_GOOD, SEVERITY_WARNING, SEVERITY_ERROR };

/* `value` and `detail` read as one text when joined by a space. Either may be NULL. */
struct fact {
    enum severity severity;
    const char *label;
    const char *value;
    const char *detail;
};

struct facts {
    struct fact *items;
    size_t count;
};

struct diagnosis {
    enum severity severity;
    const char *headline;
    const struct device_analysis *device; /* the one that most needs attention */
};

const char *get_severity_name(enum severity severity); /* "neutral", "good", "warning" or "error" */
struct diagnosis diagnose_run(const struct analysis *analysis);
struct messages list_warnings(const struct analysis *analysis); /* without the readers' own */

/* The request, cause and suggestion of up to `max_count` distinct failures, the unhandled ones first. */
struct facts list_failure_facts(const struct device_analysis *device, size_t max_count);
struct facts list_device_facts(const struct analysis *analysis, const struct device_analysis *device, bool details);

/* What a finished run leaked, or else all that is live, and the name for that. */
const struct state *get_end_state(const struct device_analysis *device);
const char *get_end_label(const struct device_analysis *device);

enum { MAX_REPORT_COLUMNS = 10 };

struct cell {
    const char *text; /* NULL: empty */
    double value;     /* for sorting, in a numeric column */
};

struct report_row {
    struct cell cells[MAX_REPORT_COLUMNS];
    const struct device_analysis *device; /* in the device table */
};

/* A heading that starts with '>' is of a numeric column. Views omit empty columns and tables. */
struct report_table {
    const char *title;
    const char *headings[MAX_REPORT_COLUMNS];
    struct report_row *rows;
    size_t row_count;
};

/* Each has at most `max_rows` rows, and one more that sums the rest. */
struct report_table build_device_table(const struct analysis *analysis, size_t max_rows);
struct report_table build_growth_table(const struct device_analysis *device, size_t max_rows);
struct report_table build_short_lived_table(const struct device_analysis *device, size_t max_rows);
struct report_table build_size_table(const struct device_analysis *device);

/* Each list is sorted, the most notable first. The caller frees the array. */
const struct device_analysis **list_devices_by_urgency(const struct analysis *analysis);
const struct owner **list_short_lived_owners(const struct device_analysis *device, size_t *count);

/* The row count for a value of --top: 0 is all, and UNKNOWN the view's default. */
static inline size_t get_row_limit(uint64_t top, size_t default_count)
{
    return top == UNKNOWN ? default_count : top ? top : SIZE_MAX;
}
