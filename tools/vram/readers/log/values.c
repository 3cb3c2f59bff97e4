#include "readers/log/values.h"

#include "readers/bounds.h"
#include "readers/intern.h"
#include "util/memory.h"

bool skip_words(const char **cursor, struct span words)
{
    if (strncmp(*cursor, words.text, words.length) == 0) {
        *cursor += words.length;
        return true;
    }
    for (const char *word = words.text; *word; word++) {
        if (*word == ' ')
            *cursor = skip_blanks(*cursor);
        else if (**cursor == *word)
            (*cursor)++;
        else
            return false;
    }
    return true;
}

bool parse_type(const char **cursor, struct span *type)
{
    enum { MAX_TYPE_LENGTH = 64 };
    *type = (struct span){*cursor, 0};
    if (**cursor != '<')
        return true;
    const char *name = *cursor + 1;
    size_t length = 0;
    while (length < MAX_TYPE_LENGTH && name[length] && name[length] != '>')
        length++;
    *type = (struct span){name, length};
    *cursor = name + length;
    return skip_literal(cursor, ">");
}

bool parse_count(const char **cursor, uint64_t *count)
{
    if (!skip_literal(cursor, "-"))
        return parse_decimal(cursor, count);
    if (!parse_decimal(cursor, count) || *count == 0 || *count > (uint64_t)1 << 31)
        return false;
    *count = ((uint64_t)1 << 32) - *count;
    return true;
}

bool parse_device(const char **cursor, uint64_t *device)
{
    bool is_negative = skip_literal(cursor, "-");
    if (!parse_decimal(cursor, device) || *device >= DEVICE_LIMIT)
        return false;
    *device = is_negative ? -*device : *device;
    return true;
}

bool parse_seconds(const char **cursor, uint64_t *us)
{
    if (!parse_decimal(cursor, us) || *us > UINT32_MAX)
        return false;
    *us *= 1000000;
    if (skip_literal(cursor, "."))
        *us += parse_fraction_us(cursor);
    return true;
}

bool parse_pointer(const char **cursor, uint64_t *pointer)
{
    const char *start = *cursor;
    *pointer = 0;
    if (skip_literal(cursor, "(nil)"))
        return true;
    return parse_hex(cursor, pointer) && (start[1] == 'x' || is_full_pointer(start, *cursor));
}

bool is_full_pointer(const char *start, const char *end)
{
    return (size_t)(end - start) == (start[1] == 'x' ? sizeof "0x7f3b20000000" - 1 : 16);
}

const char *intern_unescaped(struct span text)
{
    if (!memchr(text.text, '\\', text.length))
        return intern(text.text, text.length);
    char *raw = allocate_zeroed(text.length + 1, 1);
    char *into = raw;
    for (const char *at = text.text, *end = at + text.length; at < end; into++) {
        bool is_escape =
            end - at >= 4 && starts_with(at, "\\x") && get_hex_digit(at[2]) >= 0 && get_hex_digit(at[3]) >= 0;
        *into = (char)(is_escape ? get_hex_digit(at[2]) * 16 + get_hex_digit(at[3]) : *at);
        at += is_escape ? 4 : 1;
    }
    return intern_and_free(raw);
}
