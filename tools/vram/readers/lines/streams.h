/* Decides which process wrote each line of a file. The lines of one stream go to one reader. The rules, in order:
 *   1. A line with libvram's Process key belongs to that process.
 *   2. A line that starts a run, such as a header, starts a stream under its label.
 *   3. Any other line belongs to the stream whose label its prefix starts with. Where events have come with no label,
 *      that is every prefix but a rank label.
 *   4. Under a new label, it belongs to libvram's run in progress if there is exactly one. With several, it is an
 * error.
 *   5. Otherwise each label is a process. */
#pragma once

#include "readers/lines/format.h"

struct stream_set {
    struct input *input;
    const struct text_format *format;
    struct stream *table;
    struct stream *unlabelled;
    struct stream *latest_keyed; /* by rule 1 */
    struct stream *only_open;    /* valid if open_count is 1 */
    size_t open_count;           /* streams with a header of libvram and no trailer yet */
    size_t labelled_count;
    bool has_ranks;
};

/* `event` points into the line, or is NULL if the line has none. The prefix need not be a part of the line. */
void dispatch_line(struct stream_set *streams, const struct line *line, const char *event, struct span prefix);

void flush_streams(struct stream_set *streams);

/* Destroys the readers, and rejects the input if its labels turned out to be ambiguous. */
void close_streams(struct stream_set *streams);
