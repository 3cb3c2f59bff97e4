#include "config/values.h"

#include "base/compiler.h"

#include <stdlib.h>
#include <string.h>

#define WHITE_SPACE " \t\r\n"

enum { MAX_WORD_BYTES = 64, MAX_SHORT_WORD_LENGTH = 4 };

/* A decimal number and the word after it. */
struct quantity {
    uint64_t whole;
    uint64_t numerator; /* of what follows the point */
    uint64_t denominator;
    bool has_point;
    char unit[8];
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static int to_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* False if there is more than one word, or it does not fit. */
static bool copy_only_word(const char *text, char *word, size_t capacity)
{
    text = skip_blanks(text);
    size_t length = strcspn(text, " \t");
    if (length >= capacity || *skip_blanks(text + length))
        return false;
    memcpy(word, text, length);
    word[length] = '\0';
    return true;
}

const char *vram_trim_value(const char *text, size_t *length)
{
    for (;; text++, *length -= 2) {
        for (; *length && strchr(WHITE_SPACE, *text); --*length)
            text++;
        while (*length && strchr(WHITE_SPACE, text[*length - 1]))
            --*length;
        if (*length < 2 || !strchr("\"'", *text) || text[*length - 1] != *text)
            return text;
    }
}

char *vram_duplicate_trimmed(const char *text)
{
    size_t length = strlen(text);
    text = vram_trim_value(text, &length);
    return strndup(text, length);
}

/* Not strncasecmp, which follows the locale. */
static size_t count_common_prefix(const char *a, const char *b)
{
    size_t length = 0;
    while (a[length] && to_lower(a[length]) == to_lower(b[length]))
        length++;
    return length;
}

bool vram_is_one_of(const char *text, const char *words)
{
    while (*words) {
        size_t length = strcspn(words, " ");
        if (count_common_prefix(text, words) == length && !text[length])
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

const char *vram_skip_prefix(const char *text, const char *prefix)
{
    size_t length = count_common_prefix(prefix, text);
    return prefix[length] ? NULL : text + length;
}

static const char *parse_quantity(const char *text, struct quantity *out)
{
    *out = (struct quantity){.denominator = 1};
    const char *at = skip_blanks(text);
    if (at[0] == '-' && (is_digit(at[1]) || at[1] == '.'))
        return "is negative";
    if (!is_digit(at[at[0] == '.']))
        return "is not a number";
    for (; is_digit(*at); at++) {
        if (__builtin_mul_overflow(out->whole, 10, &out->whole) ||
            __builtin_add_overflow(out->whole, *at - '0', &out->whole))
            return "is too large";
    }
    out->has_point = *at == '.';
    for (at += out->has_point; is_digit(*at); at++) {
        if (out->denominator <= UINT64_MAX / 10) {
            out->numerator = out->numerator * 10 + (uint64_t)(*at - '0');
            out->denominator *= 10;
        }
    }
    if (*at == ',')
        return "has a comma";
    return copy_only_word(at, out->unit, sizeof out->unit) ? NULL : "has extra text after the number";
}

static bool is_zero(const struct quantity *quantity)
{
    return quantity->whole == 0 && quantity->numerator == 0;
}

/* The unit as a power of two, or -1. */
static int get_unit_shift(const char *unit)
{
    static const char prefixes[] = "kmgtp";
    if (!*unit || vram_is_one_of(unit, "b byte bytes"))
        return 0;
    const char *prefix = strchr(prefixes, to_lower(*unit));
    if (!prefix || (unit[1] && !vram_is_one_of(unit + 1, "b i ib byte bytes")))
        return -1;
    return 10 * (int)(prefix - prefixes + 1);
}

static const char *to_bytes(const struct quantity *quantity, size_t *bytes)
{
    if (!*quantity->unit && !is_zero(quantity))
        return "has no unit";
    int shift = get_unit_shift(quantity->unit);
    if (shift < 0)
        return *quantity->unit == '%' ? "is a share, not a size" : "has an unknown unit";
    if (shift == 0 && quantity->numerator)
        return "is not a whole number of bytes";
    if (quantity->whole > SIZE_MAX >> shift)
        return "is too large";
    *bytes = (quantity->whole << shift) + (size_t)(((__uint128_t)quantity->numerator << shift) / quantity->denominator);
    return NULL;
}

/* One division, so that the result is the nearest double. */
static double divide_quantity(const struct quantity *quantity, unsigned divisor)
{
    long double scaled = (long double)quantity->whole * quantity->denominator + quantity->numerator;
    return (double)(scaled / ((long double)quantity->denominator * divisor));
}

const char *vram_parse_size(const char *text, size_t *bytes)
{
    struct quantity quantity;
    const char *parse_error = parse_quantity(text, &quantity);
    return parse_error ? parse_error : to_bytes(&quantity, bytes);
}

const char *vram_parse_amount(const char *text, struct vram_amount *out)
{
    struct quantity quantity;
    const char *parse_error = parse_quantity(text, &quantity);
    if (parse_error)
        return parse_error;
    *out = (struct vram_amount){0};
    if (strcmp(quantity.unit, "%") != 0)
        return to_bytes(&quantity, &out->bytes);
    out->share = divide_quantity(&quantity, 100);
    return out->share > 1 ? "is more than the whole GPU" : NULL;
}

const char *vram_parse_fraction(const char *text, double *fraction)
{
    struct quantity quantity;
    const char *parse_error = parse_quantity(text, &quantity);
    if (parse_error)
        return parse_error;
    bool percent = strcmp(quantity.unit, "%") == 0;
    if (*quantity.unit && !percent)
        return "is not a plain decimal number";
    *fraction = divide_quantity(&quantity, percent ? 100 : 1);
    return is_zero(&quantity) ? "is zero" : *fraction > 1 ? "is more than the whole GPU" : NULL;
}

const char *vram_parse_switch(const char *text, bool *on)
{
    char word[MAX_WORD_BYTES] = "";
    copy_only_word(text, word, sizeof word);
    bool is_on = vram_is_one_of(word, "1 true on yes y enable enabled");
    if (!is_on && !vram_is_one_of(word, "0 false off no n disable disabled"))
        return "is neither on nor off";
    *on = is_on;
    return NULL;
}

const char *vram_parse_count(const char *text, uint64_t *count)
{
    struct quantity quantity;
    const char *parse_error = parse_quantity(text, &quantity);
    if (parse_error)
        return parse_error;
    if (quantity.has_point || *quantity.unit)
        return "is not a whole number";
    *count = quantity.whole;
    return NULL;
}

size_t vram_resolve_amount(struct vram_amount amount, size_t total_bytes)
{
    if (amount.share == 0)
        return amount.bytes;
    /* The epsilon keeps an exact product, such as 30% of 10 GiB, from landing just under a whole number. */
    double bytes = amount.share * (double)total_bytes * (1 + 0x1p-51);
    return bytes >= (double)total_bytes ? total_bytes : (size_t)bytes;
}

size_t vram_resolve_limit(struct vram_optional_amount limit, size_t total_bytes)
{
    return limit.given ? vram_resolve_amount(limit.amount, total_bytes) : SIZE_MAX;
}

size_t vram_get_gpu_limit_bytes(const struct vram_gpu_settings *gpu, size_t total_bytes)
{
    size_t limit_bytes = vram_resolve_limit(gpu->limit, total_bytes);
    if (gpu->fraction > 0)
        limit_bytes =
            vram_min(limit_bytes, vram_resolve_amount((struct vram_amount){.share = gpu->fraction}, total_bytes));
    return gpu->limit.given || gpu->fraction > 0 ? limit_bytes / 512 * 512 : SIZE_MAX;
}

bool vram_gpu_has_growth(const struct vram_settings *settings, const struct vram_gpu_settings *gpu)
{
    return !settings->pool || (gpu->growth == VRAM_UNSET ? gpu->partition_count == 0 : gpu->growth == VRAM_ON);
}

size_t vram_edit_distance(const char *a, const char *b)
{
    size_t rows = strlen(a);
    size_t cols = strlen(b);
    if (rows >= MAX_WORD_BYTES || cols >= MAX_WORD_BYTES)
        return MAX_WORD_BYTES;
    unsigned char edits[MAX_WORD_BYTES][MAX_WORD_BYTES] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= cols; j++) {
            size_t best = i + j;
            if (i && j) {
                best = vram_min(edits[i - 1][j], edits[i][j - 1]) + 1;
                best = vram_min(best, edits[i - 1][j - 1] + (size_t)(to_lower(a[i - 1]) != to_lower(b[j - 1])));
            }
            if (i > 1 && j > 1 && to_lower(a[i - 1]) == to_lower(b[j - 2]) && to_lower(a[i - 2]) == to_lower(b[j - 1]))
                best = vram_min(best, edits[i - 2][j - 2] + 1U);
            edits[i][j] = (unsigned char)best;
        }
    }
    return edits[rows][cols];
}

bool vram_nearly_equal(const char *typed, const char *expected)
{
    return vram_edit_distance(typed, expected) <= (strlen(expected) > MAX_SHORT_WORD_LENGTH ? 2 : 1);
}
