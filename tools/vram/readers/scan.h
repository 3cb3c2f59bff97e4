/* Small steps through terminated text. Each takes a cursor, and moves it only if it succeeds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct span {
    const char *text;
    size_t length;
};

/* Text that grows. It is terminated once anything, even nothing, has been added. */
struct buffer {
    char *text;
    size_t length;
    size_t capacity;
};

void buffer_append(struct buffer *buffer, const char *text, size_t length);

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

/* -1 if it is none. */
static inline int get_hex_digit(char c)
{
    if (is_digit(c))
        return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

static inline bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static inline const char *skip_blanks(const char *text)
{
    while (*text == ' ' || *text == '\t')
        text++;
    return text;
}

static inline bool skip_literal(const char **at, const char *literal)
{
    if (!starts_with(*at, literal))
        return false;
    *at += strlen(literal);
    return true;
}

bool ends_with(const char *text, const char *end);
bool contains_any(const char *text, const char *const *parts); /* the list ends with NULL */
struct span trim_span(const char *start, const char *end);
bool span_equals(struct span span, const char *word);    /* in either case */
bool ends_with_word(struct span span, const char *word); /* likewise */

bool parse_decimal(const char **at, uint64_t *value);              /* below 2^64 - 1, which stands for "unknown" */
bool parse_hex(const char **at, uint64_t *value);                  /* an optional 0x, then at most 16 digits */
bool skip_pattern(const char **at, const char *shape);             /* in `shape`, 9 is any digit and A any letter */
bool skip_any_pattern(const char **at, const char *const *shapes); /* the list ends with NULL */
uint64_t parse_fraction_us(const char **at);                       /* the digits after a decimal point, however many */
uint64_t hash_name(struct span name);                              /* a hash, far above any id that is a number */
