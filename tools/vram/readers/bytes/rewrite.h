/* Replaces a finished log with a copy that has more lines near its start: whole, or not at all. */
#pragma once

#include "readers/bytes/parts.h"

/* The lines go after our first line, which must stay first, or else at the very start. What the buffer file holds goes
 * at the end. The copy is packed if the log was, and keeps its mode and date. `before` is how the file was when it was
 * read. A failure rejects the input. */
void insert_lines(struct input *input, const struct stat *before, const struct buffer *lines);
