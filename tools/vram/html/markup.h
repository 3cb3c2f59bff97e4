/* Writing HTML, in a way that cannot forget to escape. */
#pragma once

#include "base/compiler.h"

#include <stdint.h>
#include <stdio.h>

/* The format is markup. Each %s is printable text, and is escaped for an element or a quoted attribute, and
 * shortened if it is very long. The other conversions are %d, %zu, %g and %%. */
void html(FILE *out, const char *format, ...) VRAM_PRINTF(2);

const char *clip_text(const char *text, size_t max_columns); /* in bytes too */

void open_card(FILE *out, const char *title, const char *explanation);
void write_omitted_count(FILE *out, size_t count, const char *noun); /* nothing for 0 */

/* A table that the script can sort and filter. `headings` ends with NULL; those of numeric columns start with '>'. */
void open_table(FILE *out, const char *kind, const char *const *headings);
void close_table(FILE *out, size_t omitted_row_count, const char *noun);

/* Each shows 0 as a dash, and the first is empty for UNKNOWN. */
void write_number_cell(FILE *out, uint64_t metric, const char *(*text_of)(uint64_t));
void write_bar_cell(FILE *out, uint64_t metric, uint64_t most, const char *(*text_of)(uint64_t));

static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}

static inline double get_percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}
