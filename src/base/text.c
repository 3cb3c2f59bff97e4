#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

struct vram_text vram_text_init(char *buffer, size_t capacity)
{
    buffer[0] = '\0';
    return (struct vram_text){.data = buffer, .capacity = capacity};
}

void vram_text_append(struct vram_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->data + text->length, text->capacity - text->length, format, arguments);
    va_end(arguments);
    text->length += strlen(text->data + text->length);
}

size_t vram_decode_utf8(const char *text, uint32_t *code)
{
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4)
        return 0;

    size_t length = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3FU);
    }
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    bool surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < smallest[length] || *code > 0x10FFFF || surrogate ? 0 : length;
}

size_t vram_get_printable_length(const char *text)
{
    /* Controls, and what is invisible or changes the lines or their direction. Scripts need the joiners U+200C and D.
     */
    static const uint32_t unprintable[][2] = {{0, 0x1F},        {0x7F, 0x9F},     {0xAD, 0xAD},      {0x61C, 0x61C},
                                              {0x200B, 0x200B}, {0x200E, 0x200F}, {0x2028, 0x202E},  {0x2060, 0x206F},
                                              {0xFEFF, 0xFEFF}, {0xFFF9, 0xFFFB}, {0xE0000, 0xE007F}};
    uint32_t code;
    size_t length = vram_decode_utf8(text, &code);
    for (size_t i = 0; i < VRAM_COUNT(unprintable) && code >= unprintable[i][0]; i++)
        if (code <= unprintable[i][1])
            return 0;
    return length;
}

static void add_escaped(struct vram_text *text, const char *raw, bool for_log)
{
    for (const char *at = raw; *at;) {
        size_t length = vram_get_printable_length(at);
        if (for_log && (strchr("\\;=|", *at) || (*at == ' ' && (at == raw || !at[1]))))
            length = 0;
        if (text->length + (length ? length : strlen("\\xNN")) >= text->capacity)
            return;
        if (length) {
            memcpy(text->data + text->length, at, length);
            text->length += length;
            text->data[text->length] = '\0';
            at += length;
        } else {
            vram_text_append(text, "\\x%02X", (unsigned char)*at++);
        }
    }
}

void vram_text_append_escaped(struct vram_text *text, const char *raw)
{
    add_escaped(text, raw, true);
}

struct vram_short_string vram_escape_string(const char *raw)
{
    struct vram_short_string string;
    struct vram_text text = vram_text_init(string.text, sizeof string.text);
    add_escaped(&text, raw, false);
    return string;
}

/* In integers, so that the locale cannot change the decimal point. */
struct vram_short_string vram_format_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    while (unit + 1 < VRAM_COUNT(units) && bytes >> (10 * (unit + 1)))
        unit++;
    double value = (double)bytes / (double)((uint64_t)1 << (10 * unit));
    bool exact = bytes % ((uint64_t)1 << (10 * unit)) == 0;
    int decimals = exact || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    uint64_t scale = decimals == 2 ? 100 : decimals == 1 ? 10 : 1;
    uint64_t scaled = ((uint64_t)(value * (double)scale * 2) + 1) / 2;

    struct vram_short_string string;
    struct vram_text text = vram_text_init(string.text, sizeof string.text);
    vram_text_append(&text, "%" PRIu64, scaled / scale);
    if (decimals)
        vram_text_append(&text, ".%0*" PRIu64, decimals, scaled % scale);
    vram_text_append(&text, " %s", units[unit]);
    return string;
}
