/* Names for "module+0xoffset": from the log's own symbol lines, or else from the binary, if it is the build that ran.
 */
#pragma once

#include "readers/input.h"
#include "readers/log/record.h"
#include "readers/symbols/symbols.h"

/* What one run's module lines have listed. */
struct modules {
    struct logged_module *table;
};

bool read_module(struct modules *modules, const struct record *record); /* true if it replaces another build */
void modules_clear(struct modules *modules);

/* Symbol lines hold for their whole file, and for no one process. */
bool read_symbol_line(struct input *input, const char *text); /* false if it is none */

/* The interned path in such a frame, or NULL if it has another form. `offset` may be NULL. */
const char *parse_module_path(const char *frame, uint64_t *offset);

/* The list lives as long as the input. */
struct symbol_list find_symbols(const struct modules *modules, struct input *input, const struct process *process,
                                const char *frame);

/* Adds a symbol line for each name that came from a binary. */
struct frame_counts {
    size_t named_by_log;
    size_t named_by_binary;
    size_t unnamed;
};
struct frame_counts write_symbol_lines(const struct input *input, struct buffer *lines);
void free_symbol_lines(struct input *input);
