#include "readers/scan.h"

#include "util/memory.h"

#include <stdlib.h>
#include <strings.h>

void buffer_append(struct buffer *buffer, const char *text, size_t length)
{
    if (buffer->length + length >= buffer->capacity) {
        buffer->capacity = 2 * (buffer->length + length) + 1;
        buffer->text = resize_array(buffer->text, buffer->capacity, 1);
    }
    memcpy(buffer->text + buffer->length, text, length);
    buffer->length += length;
    buffer->text[buffer->length] = '\0';
}

bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

bool contains_any(const char *text, const char *const *parts)
{
    while (*parts && !strstr(text, *parts))
        parts++;
    return *parts != NULL;
}

struct span trim_span(const char *start, const char *end)
{
    while (start < end && (*start == ' ' || *start == '\t'))
        start++;
    while (end > start && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    return (struct span){start, (size_t)(end - start)};
}

bool span_equals(struct span span, const char *word)
{
    return span.length == strlen(word) && strncasecmp(span.text, word, span.length) == 0;
}

bool ends_with_word(struct span span, const char *word)
{
    size_t length = strlen(word);
    return span.length >= length && span_equals((struct span){span.text + span.length - length, length}, word);
}

bool parse_decimal(const char **at, uint64_t *value)
{
    enum { SAFE_DIGITS = 19 };
    const char *next = *at;
    uint64_t number = 0;
    for (unsigned digit; (digit = (unsigned char)*next - (unsigned)'0') < 10; next++)
        number = number * 10 + digit;
    if (next - *at > SAFE_DIGITS)
        number = strtoull(*at, NULL, 10); /* which stops at UINT64_MAX */
    if (next == *at || number == UINT64_MAX)
        return false;
    *at = next;
    *value = number;
    return true;
}

bool parse_hex(const char **at, uint64_t *value)
{
    const char *first = *at + ((*at)[0] == '0' && ((*at)[1] | 0x20) == 'x' ? 2 : 0);
    const char *next = first;
    uint64_t number = 0;
    for (; next - first < 16 && get_hex_digit(*next) >= 0; next++)
        number = number << 4 | (uint64_t)get_hex_digit(*next);
    if (next == first)
        return false;
    *at = next;
    *value = number;
    return true;
}

bool skip_pattern(const char **at, const char *shape)
{
    const char *next = *at;
    for (; *shape; shape++, next++)
        if (!(*shape == '9' ? is_digit(*next) : *shape == '@' ? is_letter(*next) : *next == *shape))
            return false;
    *at = next;
    return true;
}

bool skip_any_pattern(const char **at, const char *const *shapes)
{
    while (*shapes && !skip_pattern(at, *shapes))
        shapes++;
    return *shapes != NULL;
}

uint64_t parse_fraction_us(const char **at)
{
    uint64_t us = 0;
    for (uint64_t weight = 100000; is_digit(**at); (*at)++, weight /= 10)
        us += weight * (uint64_t)(**at - '0');
    return us;
}

uint64_t hash_name(struct span name)
{
    uint64_t hash = 0xCBF29CE484222325; /* FNV-1a */
    for (size_t i = 0; i < name.length; i++)
        hash = (hash ^ (unsigned char)name.text[i]) * 0x100000001B3;
    return hash >> 2 | (uint64_t)1 << 63;
}
