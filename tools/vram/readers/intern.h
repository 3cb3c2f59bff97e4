/* One copy of each text, frame and stack, kept for as long as the program runs. */
#pragma once

#include "event.h"

const char *intern(const char *text, size_t length);
const char *intern_string(const char *text);
const char *intern_and_free(char *text);
const char *find_interned(const char *text, size_t length); /* NULL if it is new */
size_t interned_count(void);

/* Their parts must be interned. Without `text`, it is made of the function, the file and the line. */
const struct frame *intern_frame(struct frame frame);
const struct stack *intern_stack(const struct frame *const *frames, size_t depth); /* NULL if there are none */

const char *place_of(const struct frame *frame); /* "file:line", or NULL */

/* For a program that reads without end, such as a fuzzer. No event, process or reading may be used afterwards. */
void free_interned(void);
