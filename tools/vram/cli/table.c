#include "cli/table.h"

#include "util/memory.h"

#include <stdlib.h>

enum { COLUMN_SPACING = 2, MIN_COLUMN_WIDTH = 16 };

struct table_row {
    const char *cells[TABLE_COLUMNS];
    const char *note;
};

void table_add(struct table *table, const char *const cells[TABLE_COLUMNS])
{
    struct table_row row = {0};
    for (size_t i = 0; i < TABLE_COLUMNS; i++)
        row.cells[i] = cells[i];
    APPEND(table->rows, table->row_count, row);
}

void table_add_note(struct table *table, const char *note)
{
    APPEND(table->rows, table->row_count, ((struct table_row){.note = note}));
}

static size_t measure_column(const struct table *table, size_t column)
{
    size_t width = 0;
    for (size_t i = 0; i < table->row_count; i++)
        if (table->rows[i].cells[column])
            width = vram_max(width, get_display_width(table->rows[i].cells[column]));
    const char *heading = table->columns[column].heading;
    return width && heading ? vram_max(width, get_display_width(heading)) : width;
}

static void fit_widths(const struct table *table, size_t widths[TABLE_COLUMNS])
{
    size_t total = (size_t)table->indent;
    for (size_t i = 0; i < TABLE_COLUMNS; i++) {
        widths[i] = vram_min(measure_column(table, i), terminal_get_width());
        total += widths[i] ? widths[i] + COLUMN_SPACING : 0;
    }
    for (; total > terminal_get_width() + COLUMN_SPACING; total--) {
        size_t *widest = NULL;
        for (size_t i = 0; i < TABLE_COLUMNS; i++)
            if (!table->columns[i].right && widths[i] > (widest ? *widest : MIN_COLUMN_WIDTH))
                widest = &widths[i];
        if (!widest)
            return;
        --*widest;
    }
}

static void print_row(const struct table *table, const char *const *cells, const size_t *widths, bool is_heading)
{
    size_t pending_spaces = (size_t)table->indent; /* spaces wait for the next cell, so that no line ends in them */
    for (size_t i = 0; i < TABLE_COLUMNS; i++) {
        if (!widths[i])
            continue;
        const struct column *column = &table->columns[i];
        const char *cell = elide_text(cells[i] ? cells[i] : "", widths[i]);
        size_t padding = widths[i] - vram_min(widths[i], get_display_width(cell));
        pending_spaces += column->right ? padding : 0;
        if (*cell) {
            printf("%*s%s", (int)pending_spaces, "", apply_style(is_heading ? STYLE_DIM : column->style, cell));
            pending_spaces = 0;
        }
        pending_spaces += COLUMN_SPACING + (column->right ? 0 : padding);
    }
    putchar('\n');
}

static void print_note(const struct table *table, const char *note, const size_t *widths)
{
    size_t indent = (size_t)table->indent;
    for (size_t i = 0; i < TABLE_COLUMNS && table->columns[i].right; i++)
        indent += widths[i] ? widths[i] + COLUMN_SPACING : 0;
    size_t available_width = terminal_get_width() - vram_min(indent, terminal_get_width());
    printf("%*s%s\n", (int)indent, "", apply_style(STYLE_DIM, elide_text(note, available_width)));
}

void table_print(struct table *table)
{
    size_t widths[TABLE_COLUMNS];
    fit_widths(table, widths);

    const char *headings[TABLE_COLUMNS];
    bool has_headings = false;
    for (size_t i = 0; i < TABLE_COLUMNS; i++) {
        headings[i] = table->columns[i].heading;
        has_headings |= widths[i] && headings[i];
    }
    if (has_headings)
        print_row(table, headings, widths, true);
    for (const struct table_row *row = table->rows; row && row < table->rows + table->row_count; row++) {
        if (row->note)
            print_note(table, row->note, widths);
        else
            print_row(table, row->cells, widths, false);
    }
    free(table->rows);
    table->rows = NULL;
    table->row_count = 0;
}
