/* The report, as text on standard output and as JSON. */
#pragma once

#include "analysis/analysis.h"
#include "views/json.h"

enum { JSON_OWNERS = 100 }; /* in a list, unless --top says otherwise */

struct report_style {
    uint64_t top; /* rows in each table; UNKNOWN for the view's own choice */
    bool details;
    const char *logs;  /* how to name the inputs in the next command, safe to print */
    const char *title; /* and in a heading */
    const char *html;  /* the page, if one has been written */
};

void print_report(const struct analysis *analysis, const struct report_style *style);
void print_report_json(const struct analysis *analysis, uint64_t top);

/* Parts that other commands' JSON shares. */
void json_put_device(json_object *object, const struct device_analysis *device); /* device, rank, pid */
void json_put_owner(json_object *object, const struct owner *owner);             /* name, site, tag, module... */
void json_put_defects(json_object *object, unsigned defects);
void json_push_warnings(json_object *array, const struct analysis *analysis);
void json_put_strings(json_object *object, const char *key, const char *const *messages, size_t count);
