/* The cells of a CSV line, and their values as spreadsheets write them in any locale. */
#pragma once

#include "readers/scan.h"

enum { CELL_LIMIT = 64 };

struct cells {
    struct span values[CELL_LIMIT]; /* without quotes or padding */
    int count;
};

/* A space as the delimiter stands for any run of blanks. */
void split_cells(const char *text, char delimiter, struct cells *cells);

enum cell_number { CELL_EXACT, CELL_ROUNDED, CELL_AMBIGUOUS, CELL_NO_NUMBER };

/* "1024", "1,024", "1.024", "1 024", "1024.0" or "1.024E+03". "512.000" is ambiguous, except in a file with
 * semicolons, whose decimal sign is the comma. */
enum cell_number parse_cell_integer(struct span cell, char delimiter, uint64_t *number);

/* "23:59:59.998100", "23:59:59:998100", "11:59:59 PM", "59:59.9", a fraction of a day, or "1700000000.1". `period_us`
 * is set to the time after which such a clock wraps. */
bool parse_cell_time(struct span cell, uint64_t *us, uint64_t *period_us);
