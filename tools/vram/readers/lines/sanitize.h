/* Removes what terminals, web pages and log collectors add to a line. */
#pragma once

#include "readers/lines/lines.h"

struct sanitizer {
    struct input *input;
    bool is_web_text;        /* an event line has shown that, so users' text is decoded too */
    struct buffer unwrapped; /* the latest line that came in JSON. The caller frees it */
};

/* The line may end up empty. */
void sanitize_line(struct sanitizer *sanitizer, struct line *line);
