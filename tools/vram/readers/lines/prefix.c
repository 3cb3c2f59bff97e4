#include "readers/lines/prefix.h"

#include "base/compiler.h"

#define DIGITS "0123456789"

static bool is_separator(char c)
{
    return c && strchr(" \t|:,[]()<>", c);
}

static bool is_alphanumeric(char c)
{
    return is_letter(c) || is_digit(c) || c & 0x80;
}

/* "9:30:00.123+01:00" or "9:30:00 PM" */
static bool skip_clock(const char **cursor)
{
    static const char *const suffixes[] = {"Z", "+99:99", "-99:99", "+9999", "-9999", " AM", " PM", NULL};
    const char *at = *cursor + strspn(*cursor, DIGITS);
    if (at == *cursor || !skip_pattern(&at, ":99:99"))
        return false;
    if (skip_pattern(&at, ".9") || skip_pattern(&at, ",9"))
        at += strspn(at, DIGITS);
    skip_any_pattern(&at, suffixes);
    *cursor = at;
    return true;
}

/* "1/3/26", or with its clock: "2026-03-01T09:30:00Z", "01/Mar/2026:09:30:00" */
static bool skip_numeric_date(const char **cursor)
{
    static const char *const dates[] = {"-99-99", "/99/99", "/9/99", "/99/9", "/9/9", "/@@@/99", "-@@@-99", NULL};
    const char *at = *cursor + strspn(*cursor, DIGITS);
    if (at == *cursor || !skip_any_pattern(&at, dates))
        return false;
    *cursor = at += strspn(at, DIGITS);
    if (*at && strchr("T_-:", *at++) && skip_clock(&at))
        *cursor = at;
    return true;
}

/* The dates of ctime, syslog and glog, which count only before a clock: "Sun Mar  1 09:30:00 2026", "I0301 09:30:00" */
static bool skip_named_date(const char **cursor)
{
    static const char *const dates[] = {"@@@ @@@ 99 ", "@@@ @@@  9 ", "@@@ @@@ 9 ", "@@@ 99 ",
                                        "@@@  9 ",     "@@@ 9 ",      "@9999 ",     NULL};
    const char *at = *cursor;
    bool has_weekday = skip_pattern(&at, "@@@ @");
    at = *cursor;
    if (!skip_any_pattern(&at, dates) || !skip_clock(&at))
        return false;
    if (has_weekday)
        skip_pattern(&at, " 9999");
    *cursor = at;
    return true;
}

/* "12.345", "1772357400" or "15ms", but not the address "10.0.0.2". */
static bool skip_duration(const char **cursor)
{
    static const char *const units[] = {"s", "ms", "us", "ns", NULL};
    size_t digit_count = strspn(*cursor, DIGITS);
    const char *at = *cursor + digit_count;
    bool has_fraction = skip_pattern(&at, ".9");
    at += strspn(at, DIGITS);
    bool has_unit = skip_any_pattern(&at, units);
    if (!digit_count || is_alphanumeric(*at) || *at == '.' || !(has_fraction || has_unit || digit_count >= 10))
        return false;
    *cursor = at;
    return true;
}

static bool skip_timestamp(const char **cursor)
{
    if (!is_digit(**cursor))
        return is_letter(**cursor) && skip_named_date(cursor);
    return skip_clock(cursor) || skip_numeric_date(cursor) || skip_duration(cursor);
}

/* "    12\t" from cat -n, or "run.log:12:" from grep -n, which unlike a rank has no blank after it. */
static struct span remove_line_number(struct span prefix)
{
    const char *start = prefix.text, *end = start + prefix.length;
    const char *digits = end - (prefix.length > 0);
    while (digits > start && is_digit(digits[-1]))
        digits--;
    if (digits + 1 < end && end[-1] == ':' && (digits == start || digits[-1] == ':'))
        end = digits;
    digits = start + strspn(start, " ");
    const char *tab = digits + strspn(digits, DIGITS);
    if (tab > digits && tab < end && *tab == '\t')
        start = tab;
    return (struct span){start, (size_t)(end - start)};
}

/* "[1,3]<stderr>:" up to Open MPI 4, "[prterun-node-17@1,3]<stderr>: " from 5, Horovod's "[3]<stderr>:", mpiexec's
 * "[3] " and torchrun's "[default3]:". A web page may have swallowed the "<stderr>". */
static bool parse_bracketed_rank(const char **cursor, uint64_t *rank)
{
    const char *open = *cursor;
    if (*open != '[')
        return false;
    const char *close = open + 1 + strcspn(open + 1, "[]: ");
    const char *comma = memrchr(open, ',', (size_t)(close - open));
    const char *at = (comma ? comma : open) + 1;
    while (!comma && is_letter(*at))
        at++;
    bool is_only_number = at == open + 1;
    if (!parse_decimal(&at, rank) || !skip_literal(&at, "]") ||
        !(skip_pattern(&at, "<std@@@>:") || skip_literal(&at, ":") || is_only_number))
        return false;
    if (memchr(open, '@', (size_t)(close - open)))
        skip_literal(&at, " ");
    *cursor = at;
    return true;
}

/* Also srun's "3: ". */
static bool parse_rank_label(const char **cursor, int *rank)
{
    enum { MAX_RANK = 999999999 }; /* ten digits are seconds since the epoch */
    const char *at = *cursor;
    uint64_t number;
    if (!(parse_bracketed_rank(&at, &number) || (parse_decimal(&at, &number) && skip_literal(&at, ": "))) ||
        number > MAX_RANK)
        return false;
    *rank = (int)number;
    *cursor = at;
    return true;
}

/* Returns the end of the word. In "node-10-20-30" or "gpu.1.5" the digits are part of a name, and no timestamp. */
static const char *append_word(struct label *label, size_t *length, const char *start, const char *end)
{
    char *word = label->text + *length + (*length > 0);
    size_t word_length = 0;
    bool has_alphanumeric = false;
    const char *at = start;
    while (at < end && !is_separator(*at)) {
        bool continues_name = at > start && (is_alphanumeric(at[-1]) || strchr(".-_", at[-1]));
        if (!continues_name && skip_timestamp(&at))
            continue;
        has_alphanumeric |= is_alphanumeric(*at);
        word[word_length++] = *at++;
    }
    if (has_alphanumeric) {
        uint64_t hash = label->hashes[label->word_count] ^ hash_name((struct span){word, word_length});
        label->hashes[++label->word_count] = hash * 0x9E3779B97F4A7C15 + 1;
        if (*length)
            label->text[(*length)++] = ' ';
        *length += word_length;
    }
    return at;
}

void parse_label(struct span prefix, struct label *label)
{
    label->word_count = label->hashes[0] = 0;
    label->rank = -1;
    size_t length = 0;
    prefix = remove_line_number(prefix);
    const char *end = prefix.text + vram_min(prefix.length, MAX_LABEL_BYTES);
    for (const char *at = prefix.text; at < end && label->word_count < MAX_LABEL_WORDS;) {
        const char *rank_end = at;
        if (label->word_count == 0 && label->rank < 0 && parse_rank_label(&rank_end, &label->rank) && rank_end < end)
            end = rank_end; /* the rest is the rank's own output */
        at = is_separator(*at) ? at + 1 : append_word(label, &length, at, end);
    }
    label->text[length] = '\0';
}

bool ends_in_program_output(struct span prefix)
{
    struct span trimmed = trim_span(prefix.text, prefix.text + prefix.length);
    return trimmed.length && (trimmed.text[trimmed.length - 1] == '.' || !is_separator(prefix.text[prefix.length - 1]));
}

struct span find_mpi_tag(const char *text)
{
    for (const char *close = strstr(text, "]<std"); close; close = strstr(close + 1, "]<std")) {
        const char *open = memrchr(text, '[', (size_t)(close - text));
        const char *end = open;
        uint64_t rank;
        if (open && parse_bracketed_rank(&end, &rank) && end > close + strlen("]<std"))
            return (struct span){open, (size_t)(end - open)};
        text = close;
    }
    return (struct span){0};
}

const char *find_mpi_timestamp(const char *text, const char *tag)
{
    size_t length = strlen("Sun Mar  1 09:30:00 2026");
    size_t bracket_count = tag > text && tag[-1] == ']' ? 2 : 0;
    if ((size_t)(tag - text) < length + bracket_count)
        return tag;
    const char *start = tag - length - bracket_count;
    const char *at = start + bracket_count / 2;
    return skip_named_date(&at) && at + bracket_count / 2 == tag ? start : tag;
}
