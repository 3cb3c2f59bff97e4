/* The text table of who holds a device's memory. */
#pragma once

#include "cli/table.h"
#include "views/model.h"

void print_section_heading(const char *heading);
void add_stack_rows(struct table *table, const struct owner *owner); /* under its row, if it is a stack */

/* Prints `top` rows, and one more that sums the rest. */
void print_usages(const char *heading, const struct state *state, enum grouping by, size_t top);
