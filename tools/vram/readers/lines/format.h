/* The text formats, and how to tell them apart. */
#pragma once

#include "readers/lines/lines.h"

struct text_format {
    const char *name;
    bool (*recognizes)(const char *text);        /* whether this one line identifies the format */
    const char *(*find_event)(const char *text); /* where an event or a header starts, after any prefix; or NULL */
    bool (*starts_run)(const char *event);

    /* One reader gets the lines of one stream: an event without its prefix, and any other line whole. */
    void *(*create_reader)(struct input *input, int rank);
    void (*read_line)(void *reader, const struct line *line);
    void (*destroy_reader)(void *reader);
    void (*flush_reader)(void *reader); /* emits the events that it has delayed. May be NULL */
};

extern const struct text_format line_log_format; /* libvram's and CNTK's */
extern const struct text_format rmm_format;
extern const struct text_format plain_format;

/* Each returns NULL if there is none. A signature is text that a program's own output does not have, which the plain
 * form lacks. `data` may be many lines. */
const struct text_format *detect_line_format(const char *line);
const struct text_format *find_format_signature(const char *data, size_t length);
