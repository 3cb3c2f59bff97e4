/* The report as one web page that needs nothing else. All of it is written here as HTML and SVG, so it reads without
 * its script, which only adds zoom, the list of owners, the flame graph, sorting, filters and the theme switch. */
#pragma once

#include "analysis/analysis.h"

#include <stdio.h>

/* Asks the analysis of these inputs for what the page needs. */
void prepare_for_page(struct analysis_options *options, char *const *paths, size_t path_count);

/* `logs` names the inputs, and is printable. Whatever they hold, the page stays under 5 MB. */
void write_page(FILE *stream, const struct analysis *analysis, const char *logs);
