/* Splits a source into lines. A line ends at LF, CR LF or CR. */
#pragma once

#include "readers/bytes/source.h"

struct line {
    char *text; /* terminated, and valid until the next line is read */
    size_t length;
    uint64_t number;
    bool is_unterminated;  /* the input ends here with no line end, so the line may be truncated */
    bool ends_in_return;   /* a CR with no LF, as a progress bar writes: the next line has the same number */
    bool is_event;         /* the format has found an event or a header, where `text` now starts */
    bool needs_sanitizing; /* it may hold something that sanitize_line removes */
};

struct line_reader {
    struct source *source;
    bool has_line_feeds; /* if not, each CR starts a new line number */
};

/* Counts a line that cannot be used as malformed, or as truncated if it is unterminated. */
void skip_malformed_line(struct input *input, const struct line *line, const char *problem);

/* False at the end of the input, or if it is rejected. */
bool read_next_line(struct line_reader *reader, struct line *line);
