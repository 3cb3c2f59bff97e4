#include "readers/lines/text.h"

#include "readers/bounds.h"
#include "readers/bytes/unsupported.h"
#include "readers/lines/prefix.h"
#include "readers/lines/sanitize.h"
#include "readers/lines/streams.h"
#include "readers/log/modules.h"
#include "util/table.h"

#include <inttypes.h>

/* The line that one rank has started under mpirun, with its tag in front. */
struct partial_line {
    struct buffer text;
    uint64_t number;
    bool needs_sanitizing;
    UT_hash_handle hh;
    char tag[];
};

struct text_reader {
    struct input *input;
    struct line_reader lines;
    struct sanitizer sanitizer;
    struct stream_set streams;
    struct partial_line *partial_lines;
    struct buffer redrawn_prefix; /* what preceded the first CR of the line redrawn_line */
    uint64_t redrawn_line;
};

static void check_for_other_format(struct text_reader *reader, const struct line *line)
{
    const struct text_format *own = reader->streams.format;
    const struct text_format *other = find_format_signature(line->text, line->length);
    if (other && other != own && other->recognizes(line->text))
        reject_input(reader->input,
                     "line %" PRIu64 " is from %s, but the file also holds %s. Give each log a file of its own.",
                     line->number, other->name, own->name);
}

/* A launcher labels a line once, however often a progress bar redraws it: "3: \r 45%|##  |\rFreed ...". */
static struct span get_prefix(struct text_reader *reader, const struct line *line, const char *event)
{
    struct buffer *redrawn = &reader->redrawn_prefix;
    if (line->number == reader->redrawn_line)
        return (struct span){redrawn->text, redrawn->length};
    if (line->ends_in_return && !event) {
        reader->redrawn_line = line->number;
        redrawn->length = 0;
        buffer_append(redrawn, line->text, line->length);
    }
    return (struct span){line->text, event ? (size_t)(event - line->text) : line->length};
}

static void read_whole_line(struct text_reader *reader, struct line *line)
{
    struct stream_set *streams = &reader->streams;
    if (line->needs_sanitizing || reader->sanitizer.is_web_text)
        sanitize_line(&reader->sanitizer, line);
    if (!streams->format)
        streams->format = detect_line_format(line->text);
    if (!streams->format && !reader->input->unsupported)
        reader->input->unsupported = identify_unsupported_text(line->text);

    const char *event = streams->format ? streams->format->find_event(line->text) : NULL;
    struct span prefix = get_prefix(reader, line, event);
    if (!streams->format || line->length == 0)
        return;
    /* Symbol lines hold for the whole file, and `vram resolve` gives them no label. */
    if (event && event[0] == 'l' && !line->is_unterminated && read_symbol_line(reader->input, event))
        return;
    if (!event)
        check_for_other_format(reader, line);
    dispatch_line(streams, line, event, prefix);
}

static struct partial_line *get_partial_line(struct text_reader *reader, struct span tag)
{
    struct partial_line *partial;
    HASH_FIND(hh, reader->partial_lines, tag.text, tag.length, partial);
    if (!partial) {
        partial = allocate_zeroed(1, sizeof *partial + tag.length);
        memcpy(partial->tag, tag.text, tag.length);
        HASH_ADD_KEYPTR(hh, reader->partial_lines, partial->tag, tag.length, partial);
    }
    if (HASH_COUNT(reader->partial_lines) > 2 * PROCESS_LIMIT)
        reject_input(reader->input, "its lines have more than %d different labels, which is the limit.", PROCESS_LIMIT);
    return partial;
}

/* `last` gives the line end. */
static void complete_partial_line(struct text_reader *reader, struct partial_line *partial, struct line last)
{
    last.text = partial->text.text;
    last.length = partial->text.length;
    last.number = last.ends_in_return ? last.number : partial->number;
    last.needs_sanitizing = partial->needs_sanitizing;
    reader->redrawn_line = 0; /* the tag is its label */
    partial->text.length = 0;
    partial->needs_sanitizing = false;
    read_whole_line(reader, &last);
}

/* Open MPI starts another rank's output in the middle of a line, and continues that line under the same tag:
 *     [1,0]<stderr>:Freed buf[1,1]<stderr>:Allocating Matrix<float> ...
 *     [1,0]<stderr>:fer<float> DeviceData = ... */
static void read_tagged_line(struct text_reader *reader, const struct line *line, struct span tag)
{
    while (tag.text && !reader->input->error) {
        struct partial_line *partial = get_partial_line(reader, tag);
        if (partial->text.length == 0) {
            partial->number = line->number;
            buffer_append(&partial->text, tag.text, tag.length);
        }
        const char *start = tag.text + tag.length;
        tag = find_mpi_tag(start);
        const char *end = tag.text ? find_mpi_timestamp(start, tag.text) : line->text + line->length;
        buffer_append(&partial->text, start, (size_t)(end - start));
        partial->needs_sanitizing |= line->needs_sanitizing;
        if (partial->text.length > LINE_LIMIT_BYTES)
            reject_input(reader->input, "the line that starts in line %" PRIu64 " is longer than the limit of 1 MiB.",
                         partial->number);
        else if (!tag.text)
            complete_partial_line(reader, partial, *line);
    }
}

struct text_reader *text_reader_create(struct source *source)
{
    struct text_reader *reader = allocate_zeroed(1, sizeof *reader);
    *reader = (struct text_reader){
        .input = source->input,
        .lines = {source, .has_line_feeds = source->may_grow || memchr(source->data, '\n', source->end) != NULL},
        .sanitizer.input = source->input,
        /* Looking ahead keeps a stray "f 1" in the program's output from deciding the format. */
        .streams = {.input = source->input, .format = find_format_signature(source->data, source->end)},
    };
    reader->input->unsupported = reader->streams.format ? NULL : identify_unsupported_text(source->data);
    return reader;
}

void text_reader_read(struct text_reader *reader)
{
    struct line line;
    while (read_next_line(&reader->lines, &line)) {
        struct span tag = memchr(line.text, ']', line.length) ? find_mpi_tag(line.text) : (struct span){0};
        /* A tag after a key is a user's text: "; Tag = [1,0]<stderr>:x". */
        if (tag.text && !memmem(line.text, (size_t)(tag.text - line.text), " = ", 3))
            read_tagged_line(reader, &line, tag);
        else
            read_whole_line(reader, &line);
    }
    flush_streams(&reader->streams);
}

static void free_partial_line(struct partial_line *partial)
{
    free(partial->text.text);
    free(partial);
}

void text_reader_destroy(struct text_reader *reader)
{
    struct input *input = reader->input;
    for (struct partial_line *partial = reader->partial_lines; partial; partial = partial->hh.next)
        if (partial->text.length)
            complete_partial_line(reader, partial, (struct line){.is_unterminated = true});
    close_streams(&reader->streams);
    if (reader->partial_lines && input->malformed_line_count && input->process_count > 1) {
        input->mixes_processes = true;
        add_warning(input,
                    "mpirun may have spliced the ranks' lines together, as Open MPI 5 does, so their figures may be "
                    "mixed. Give each rank a file of its own with VRAM_TRACE_FILE=vram.%%r.log.");
    }
    TABLE_CLEAR(reader->partial_lines, free_partial_line);
    free(reader->redrawn_prefix.text);
    free(reader->sanitizer.unwrapped.text);
    free(reader);
}
