#include "readers/cells.h"

#define MINUTE_US ((uint64_t)60000000)
#define HOUR_US (60 * MINUTE_US)
#define DAY_US (24 * HOUR_US)

static const char *find_cell_end(const char *at, char delimiter)
{
    return delimiter == ' ' ? at + strcspn(at, " \t") : strchrnul(at, delimiter);
}

void split_cells(const char *text, char delimiter, struct cells *cells)
{
    cells->count = 0;
    for (const char *at = text; cells->count < CELL_LIMIT; at++) {
        at = delimiter == ' ' ? skip_blanks(at) : at + strspn(at, " ");
        at += starts_with(at, "=\""); /* how a spreadsheet is told to keep text */
        const char *close = *at == '"' || *at == '\'' ? strchr(at + 1, *at) : NULL;
        const char *start = close ? at + 1 : at + (*at == '\'');
        at = find_cell_end(close ? close : at, delimiter);
        cells->values[cells->count++] = trim_span(start, close ? close : at);
        if (!*at)
            break;
    }
}

static bool append_digit(uint64_t *number, int digit)
{
    return !__builtin_mul_overflow(*number, 10, number) && !__builtin_add_overflow(*number, digit, number) &&
           *number != UINT64_MAX;
}

static enum cell_number parse_scientific(const char *at, const char *end, uint64_t *number)
{
    uint64_t decimals = 0;
    for (at++; at < end && is_digit(*at); at++, decimals++)
        if (!append_digit(number, *at - '0'))
            return CELL_NO_NUMBER;
    uint64_t exponent;
    if (!(skip_literal(&at, "E+") || skip_literal(&at, "e+") || skip_literal(&at, "E") || skip_literal(&at, "e")) ||
        !parse_decimal(&at, &exponent) || at != end || exponent > 19)
        return CELL_NO_NUMBER;
    for (; decimals > exponent; decimals--, *number /= 10)
        if (*number % 10)
            return CELL_NO_NUMBER;
    for (uint64_t i = decimals; i < exponent; i++)
        if (!append_digit(number, 0))
            return CELL_NO_NUMBER;
    return decimals == exponent ? CELL_EXACT : CELL_ROUNDED;
}

enum cell_number parse_cell_integer(struct span cell, char delimiter, uint64_t *number)
{
    const char *at = cell.text;
    const char *end = at + cell.length;
    if (cell.length == 0 || !parse_decimal(&at, number) || at > end)
        return CELL_NO_NUMBER;
    if (at < end && (memchr(at, 'E', (size_t)(end - at)) || memchr(at, 'e', (size_t)(end - at))))
        return parse_scientific(*at == '.' || *at == ',' ? at : at - 1, end, number);

    /* Sizes are whole, so a separator with three digits after it groups thousands, whichever sign it is. */
    int separator = at - cell.text <= 3 ? (unsigned char)*at : 0;
    if (separator == (delimiter == ';' ? ',' : '.') && end - at == 4 && starts_with(at + 1, "000"))
        return CELL_AMBIGUOUS;
    while (end - at >= 4 && *at == separator && strchr(",. '_", *at) && strspn(at + 1, "0123456789") == 3) {
        for (int i = 1; i <= 3; i++)
            if (!append_digit(number, at[i] - '0'))
                return CELL_NO_NUMBER;
        at += 4;
    }
    if (at < end && (*at == '.' || *at == ','))
        at += 1 + strspn(at + 1, "0");
    return at >= end ? CELL_EXACT : CELL_NO_NUMBER;
}

static bool parse_day_fraction(struct span cell, uint64_t *us)
{
    const char *at = cell.text;
    if (!skip_literal(&at, "0.") && !skip_literal(&at, "0,"))
        return false;
    double fraction = 0;
    double weight = 1;
    for (; at < cell.text + cell.length && is_digit(*at); at++)
        fraction += (weight /= 10) * (*at - '0');
    *us = (uint64_t)(fraction * (double)DAY_US);
    return at == cell.text + cell.length;
}

/* "1700000000.25", "1.700.000.000,25" or "1.70000000025E+09": in any locale, the first ten digits are the seconds. */
static bool parse_epoch_seconds(struct span cell, uint64_t *us, uint64_t *period_us)
{
    enum { SECOND_DIGITS = 10, US_DIGITS = 16 };
    bool has_exponent = ends_with_word(cell, "E+09");
    int digits = 0;
    *us = 0;
    for (size_t i = 0; i < cell.length - (has_exponent ? strlen("E+09") : 0); i++) {
        if (!is_digit(cell.text[i]) && !strchr("., '", cell.text[i]))
            return false;
        if (is_digit(cell.text[i]) && digits++ < US_DIGITS)
            *us = *us * 10 + (uint64_t)(cell.text[i] - '0');
    }
    for (int i = digits; i < US_DIGITS; i++)
        *us *= 10;
    *period_us = 10000 * DAY_US;
    return (digits >= SECOND_DIGITS || has_exponent) && strchr("123", cell.text[0]);
}

bool parse_cell_time(struct span cell, uint64_t *us, uint64_t *period_us)
{
    *period_us = DAY_US;
    const char *end = cell.text + cell.length;
    const char *at = memrchr(cell.text, ':', cell.length);
    if (!at)
        return parse_day_fraction(cell, us) || parse_epoch_seconds(cell, us, period_us);
    while (at > cell.text && (is_digit(at[-1]) || at[-1] == ':'))
        at--;
    at += strspn(at, ":");

    uint64_t seconds = 0;
    int parts = 0;
    for (uint64_t part; parts < 3 && (parts == 0 || skip_literal(&at, ":")); parts++) {
        if (!parse_decimal(&at, &part) || part > 60)
            return false;
        seconds = seconds * 60 + part;
    }
    *us = seconds * 1000000;
    if (at < end && (skip_literal(&at, ".") || skip_literal(&at, ",") || skip_literal(&at, ":")))
        *us += parse_fraction_us(&at);
    if (parts == 2)
        *period_us = HOUR_US;
    else if (ends_with_word(cell, "AM") || ends_with_word(cell, "PM"))
        *us = *us % (12 * HOUR_US) + (ends_with_word(cell, "PM") ? 12 * HOUR_US : 0);
    return true;
}
