/* The parts of the page that lay out the report model. */
#pragma once

#include "html/panel.h"

void write_diagnosis(FILE *out, const struct analysis *analysis);
void write_device_facts(const struct panel *panel);
void write_failures(const struct panel *panel);
void write_report_table(FILE *out, struct report_table table); /* also frees its rows */

/* The device table. Rows of `panel_devices` link to their panels. */
void write_overview(FILE *out, const struct analysis *analysis, const struct device_analysis *const *panel_devices,
                    size_t panel_count, size_t max_rows);
