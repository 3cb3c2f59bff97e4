/* Aligned columns on standard output. A column whose cells are all empty is left out, and when the terminal is too
 * narrow the widest left-aligned ones are shortened. */
#pragma once

#include "cli/terminal.h"

enum { TABLE_COLUMNS = 10 };

struct column {
    const char *heading;
    bool right;
    enum style style;
};

/* Set `columns` and `indent`; the rest starts as zero. */
struct table {
    struct column columns[TABLE_COLUMNS];
    int indent;
    struct table_row *rows;
    size_t row_count;
};

/* Cells are escaped, unstyled text that outlives the table. NULL or missing ones are empty. */
#define TABLE_ROW(table, ...) table_add(table, (const char *[TABLE_COLUMNS]){__VA_ARGS__})
void table_add(struct table *table, const char *const cells[TABLE_COLUMNS]);
void table_add_note(struct table *table,
                    const char *note); /* a dim line of its own, under the first left-aligned column */

/* Also frees the rows. With no rows, it prints nothing. */
void table_print(struct table *table);
