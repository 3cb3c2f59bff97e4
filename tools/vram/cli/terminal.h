/* What standard output can show, and messages on standard error. Text given here must be escaped already. */
#pragma once

#include "base/compiler.h"

#include <stdbool.h>
#include <stdio.h>

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_DIM, STYLE_BAD, STYLE_WARNING, STYLE_GOOD, STYLE_ACCENT };

const char *get_environment_variable(const char *name); /* of the environment; NULL if it is empty */

void terminal_init(void);
void terminal_resize(size_t columns);
size_t terminal_get_width(void);
bool terminal_has_unicode(void);
bool is_terminal(FILE *stream); /* and not a dumb one */

/* In colour only if standard output is a terminal and NO_COLOR is unset. */
const char *apply_style(enum style style, const char *text);

size_t get_display_width(const char *text);                   /* in columns, styles aside */
const char *elide_text(const char *text, size_t max_columns); /* unstyled text, with "..." for its middle */

/* A paragraph that starts after `prefix`, with its later lines indented as far. */
void print_wrapped(FILE *stream, const char *prefix, const char *text);

/* One line on standard error, after "vram: ". */
void print_error(const char *format, ...) VRAM_PRINTF(1);
