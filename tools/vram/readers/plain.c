/* The plain form: "a ID SIZE", "f ID" and "#" comments. */
#include "config/values.h"
#include "readers/bounds.h"
#include "readers/cells.h"
#include "readers/lines/format.h"
#include "util/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct plain {
    struct input *input;
    int rank;
    struct process *process;
    uint64_t other_line_count;
    uint64_t first_other_line;
};

struct entry {
    enum event_kind kind;
    struct span id;
    struct span size; /* up to the comment or the line's end */
    char delimiter;
};

static bool is_padding(char c, char delimiter)
{
    return c == ' ' || c == '\t' || c == '"' || c == delimiter;
}

static const char *skip_padding(const char *at, char delimiter)
{
    while (is_padding(*at, delimiter))
        at++;
    return at;
}

/* False unless the text starts with a verb. What follows that is the delimiter: a blank, or a spreadsheet's. */
static bool split_entry(const char *at, struct entry *entry)
{
    at = skip_padding(at, ' ');
    int verb = *at | 0x20;
    if (verb != 'a' && verb != 'f')
        return false;
    at += 1 + (at[1] == '"');
    entry->kind = verb == 'a' ? EVENT_ALLOCATE : EVENT_FREE;
    entry->delimiter = (char)(*at == ',' || *at == ';' ? *at : ' ');
    if (*at && !is_padding(*at, entry->delimiter))
        return false;

    const char *start = at = skip_padding(at, entry->delimiter);
    while (*at && !is_padding(*at, entry->delimiter))
        at++;
    entry->id = (struct span){start, (size_t)(at - start)};
    start = at = skip_padding(at, entry->delimiter);
    for (const char *next = at; *next && !(*next == '#' && is_padding(next[-1], entry->delimiter)); next++)
        at = is_padding(*next, entry->delimiter) ? at : next + 1;
    entry->size = (struct span){start, (size_t)(at - start)};
    return true;
}

/* A number as a spreadsheet writes it, or a size as the settings take it: "1,048,576", "4096.0", "4M". */
static bool parse_size(const struct entry *entry, uint64_t *bytes)
{
    struct span size = entry->size;
    const char *at = size.text;
    if (parse_decimal(&at, bytes) && at == size.text + size.length)
        return true;
    bool has_more_columns = memchr(size.text, entry->delimiter, size.length) && size.text[-1] != '"';
    if (!has_more_columns && parse_cell_integer(size, entry->delimiter, bytes) == CELL_EXACT)
        return true;
    char text[32];
    size_t parsed_bytes = 0;
    bool is_valid = snprintf(text, sizeof text, "%.*s", (int)size.length, size.text) < (int)sizeof text &&
                    !vram_parse_size(text, &parsed_bytes);
    *bytes = parsed_bytes;
    return is_valid;
}

/* A free may repeat the size. */
static bool parse_entry(const struct entry *entry, uint64_t *bytes)
{
    return entry->id.length && ((entry->kind == EVENT_FREE && entry->size.length == 0) || parse_size(entry, bytes));
}

static bool has_number(const struct entry *entry)
{
    return is_digit(entry->id.text[0]) || is_digit(entry->size.text[entry->size.text[0] == '-']);
}

/* Only letters and blanks, as in "solved for f 1". */
static bool is_prose(const char *start, const char *end)
{
    while (start < end && (is_letter(*start) || *start == ' '))
        start++;
    return start == end;
}

static const char *find_comment(const char *text)
{
    const char *mark = strchrnul(text, '#');
    while (*mark && mark > text && !strchr(" \t\">:]", mark[-1]))
        mark = strchrnul(mark + 1, '#');
    return mark;
}

/* After a line prefix, the id must be a number: "3: a 7 4096". */
static const char *find_event(const char *text)
{
    struct entry entry;
    if (split_entry(text, &entry))
        return text;
    const char *comment = find_comment(text);
    for (const char *at = strpbrk(text, "af"); at && at < comment; at = strpbrk(at + 1, "af"))
        if (at[1] == ' ' && is_digit(at[2]) && !is_prose(text, at) && !is_letter(at[-1]))
            return at;
    return NULL;
}

static bool recognizes(const char *text)
{
    struct entry entry;
    uint64_t bytes;
    const char *event = find_event(text);
    return event && split_entry(event, &entry) && has_number(&entry) &&
           (parse_entry(&entry, &bytes) ||
            (event == text && is_digit(entry.id.text[0]) && is_digit(entry.size.text[0])));
}

static bool starts_run(const char *event)
{
    (void)event;
    return false;
}

static void emit_entry(struct plain *plain, const struct entry *entry, uint64_t bytes, uint64_t line)
{
    if (!plain->process) {
        plain->process = add_process(plain->input, FORMAT_PLAIN, plain->rank);
        plain->process->complete = true;
    }
    struct event event = make_event(entry->kind, plain->process, line);
    const char *at = entry->id.text;
    if (!parse_decimal(&at, &event.address) || at != entry->id.text + entry->id.length)
        event.address = hash_name(entry->id);
    event.bytes = entry->kind == EVENT_ALLOCATE ? bytes : UNKNOWN;
    emit_event(plain->input, &event);
}

static void read_line(void *reader, const struct line *line)
{
    struct plain *plain = reader;
    struct entry entry;
    uint64_t bytes = 0;
    bool has_verb = line->is_event && split_entry(line->text, &entry);
    if (line->is_unterminated && plain->input->cut)
        mark_truncated_line(plain->input, line->number);
    else if (has_verb && parse_entry(&entry, &bytes) && bytes <= BLOCK_LIMIT_BYTES)
        emit_entry(plain, &entry, bytes, line->number);
    else if (has_verb && (has_number(&entry) || entry.size.length == 0))
        skip_malformed_line(plain->input, line, "is neither \"a ID SIZE\" nor \"f ID\"");
    else if (!*find_comment(line->text) && line->text[strspn(line->text, " \t,;\"")] && plain->other_line_count++ == 0)
        plain->first_other_line = line->number;
}

static void *create_reader(struct input *input, int rank)
{
    struct plain *plain = allocate_zeroed(1, sizeof *plain);
    *plain = (struct plain){.input = input, .rank = rank};
    return plain;
}

static void destroy_reader(void *reader)
{
    struct plain *plain = reader;
    if (plain->process && plain->other_line_count)
        add_warning(plain->input,
                    "lines that are neither events nor comments are left out: %" PRIu64 ", from line %" PRIu64 " on.",
                    plain->other_line_count, plain->first_other_line);
    if (plain->process)
        plain->process->complete = !plain->input->cut;
    free(plain);
}

const struct text_format plain_format = {
    "a trace in the plain form", recognizes, find_event, starts_run, create_reader, read_line, destroy_reader, NULL,
};
