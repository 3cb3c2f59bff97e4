#include "cli/format.h"

#include "base/text.h"
#include "util/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char **strings;
static size_t string_count;

static char *track_string(char *text)
{
    APPEND(strings, string_count, text);
    return text;
}

size_t get_string_count(void)
{
    return string_count;
}

void free_strings_after(size_t count)
{
    while (string_count > count)
        free(strings[--string_count]);
}

const char *format_string(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = allocate_formatted_v(format, arguments);
    va_end(arguments);
    return track_string(text);
}

/* `quote` stands for each apostrophe. */
static const char *escape_bytes(const char *raw, const char *quote)
{
    char *text = track_string(allocate_zeroed(strlen(raw) + 1, strlen("\\xNN")));
    for (char *end = text; *raw;) {
        size_t length = vram_get_printable_length(raw);
        if (*raw == '\'')
            end = mempcpy(end, quote, strlen(quote));
        else if (length)
            end = mempcpy(end, raw, length);
        else
            end += sprintf(end, "\\x%02X", (unsigned char)*raw);
        raw += vram_max(length, 1);
    }
    return text;
}

const char *escape_text(const char *raw)
{
    return raw ? escape_bytes(raw, "'") : "";
}

const char *quote_shell_word(const char *raw)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%=";
    return *raw && !raw[strspn(raw, plain)] ? raw : format_string("'%s'", escape_bytes(raw, "'\\''"));
}

const char *join_strings(const char *list, const char *separator, const char *item)
{
    if (!list || !item)
        return list ? list : item;
    return format_string("%s%s%s", list, separator, item);
}

const char *format_count(uint64_t count)
{
    return count < 1000 ? format_string("%" PRIu64, count)
                        : format_string("%s,%03" PRIu64, format_count(count / 1000), count % 1000);
}

const char *format_quantity(uint64_t count, const char *noun)
{
    const char *plural = noun[strlen(noun) - 1] == 's' ? "es" : "s";
    return format_string("%s %s%s", format_count(count), noun, count == 1 ? "" : plural);
}

const char *format_size(uint64_t bytes)
{
    return format_string("%s", vram_format_size(bytes).text);
}

const char *format_optional_size(uint64_t bytes)
{
    return bytes == UINT64_MAX ? NULL : format_size(bytes);
}

const char *format_exact_size(uint64_t bytes)
{
    return bytes < VRAM_KIB ? format_quantity(bytes, "byte")
                            : format_string("%s (%s)", format_size(bytes), format_quantity(bytes, "byte"));
}

const char *format_size_change(int64_t bytes)
{
    if (bytes < 0)
        return format_string("-%s", format_size(-(uint64_t)bytes));
    return format_string("%s%s", bytes ? "+" : "", format_size((uint64_t)bytes));
}

const char *format_exact_size_argument(uint64_t bytes)
{
    const char *unit = "BKMGT";
    for (; bytes && bytes % 1024 == 0 && unit[1]; unit++)
        bytes /= 1024;
    return format_string("%" PRIu64 "%c", bytes, *unit);
}

const char *format_percent(uint64_t part, uint64_t whole)
{
    double percent = whole ? 100.0 * (double)part / (double)whole : 0;
    if (part && percent < 1)
        return "<1%";
    return part < whole && percent > 99 ? ">99%" : format_string("%.0f%%", percent);
}

const char *format_duration(uint64_t microseconds)
{
    uint64_t seconds = microseconds / 1000000;
    if (microseconds < 1000)
        return microseconds ? format_string("%" PRIu64 " us", microseconds) : "0 s";
    if (microseconds < 999500)
        return format_string("%.3g ms", (double)microseconds / 1e3);
    if (seconds < 120)
        return format_string("%.3g s", (double)microseconds / 1e6);
    if (seconds < 7200)
        return format_string("%" PRIu64 " min %02" PRIu64 " s", seconds / 60, seconds % 60);
    return format_string("%" PRIu64 " h %02" PRIu64 " min", seconds / 3600, seconds / 60 % 60);
}
