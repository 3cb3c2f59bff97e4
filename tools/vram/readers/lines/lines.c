#include "readers/lines/lines.h"

#include "readers/bounds.h"

#include <inttypes.h>

/* Line ends, and the first bytes of what sanitize_line removes. At most 16, which keeps strcspn fast. */
#define SPECIAL_BYTES "\n\r\x1B\a\b\f\x1A&\xC2\xE2\xEF"

/* Returns the distance to the line's end, refilling the source as needed. */
static size_t measure_line(struct source *source, bool *has_special_bytes)
{
    for (size_t length = 0;;) {
        const char *text = source->data + source->start;
        length += strcspn(text + length, SPECIAL_BYTES);
        size_t remaining = source->end - source->start - length;
        if (length > LINE_LIMIT_BYTES - 1) {
            reject_input(source->input,
                         "line %" PRIu64 " is longer than the limit of 1 MiB, so this does not look like a log.",
                         source->input->lines + 1);
            return 0;
        }
        bool needs_more = remaining == 0 || (remaining == 1 && text[length] == '\r');
        if (needs_more && source_refill(source))
            continue;
        text = source->data + source->start;
        if (remaining == 0 || text[length] == '\n' || text[length] == '\r')
            return length;
        *has_special_bytes = true;
        length++;
    }
}

bool read_next_line(struct line_reader *reader, struct line *line)
{
    struct source *source = reader->source;
    bool has_special_bytes = false;
    size_t length = measure_line(source, &has_special_bytes);
    if (source->input->error || source->start == source->end)
        return false;
    char *text = source->data + source->start;
    if (source->may_grow && source->start + length + (text[length] == '\r') == source->end)
        return false;

    bool is_crlf = text[length] == '\r' && text[length + 1] == '\n';
    *line = (struct line){
        .text = text,
        .length = length,
        .number = source->input->lines + 1,
        .is_unterminated = text[length] == '\0',
        .ends_in_return = text[length] == '\r' && !is_crlf && reader->has_line_feeds,
        .needs_sanitizing = has_special_bytes || (length && strchr(" >},", text[length - 1])),
    };
    source->input->lines += !line->ends_in_return;
    source->start += length + !line->is_unterminated + is_crlf;
    text[length] = '\0';
    return true;
}

void skip_malformed_line(struct input *input, const struct line *line, const char *problem)
{
    if (line->is_unterminated)
        mark_truncated_line(input, line->number);
    else
        add_malformed_line(input, line->number, problem, line->text);
}
