/* Building messages: a bounded buffer, sizes that people can read, and escaping of users' text. */
#pragma once

#include "base/compiler.h"

#include <stdint.h>

/* Always terminated. What does not fit is cut. */
struct vram_text {
    char *data;
    size_t capacity;
    size_t length;
};

struct vram_text vram_text_init(char *buffer, size_t capacity);
void vram_text_append(struct vram_text *text, const char *format, ...) VRAM_PRINTF(2);

/* The log's escaping: \xNN for control characters, broken UTF-8, a space at either end, and each of \ ; = |.
 * It never cuts inside an escape or a character. */
void vram_text_append_escaped(struct vram_text *text, const char *raw);

/* The length of the UTF-8 character at `text`, or 0 if it is broken. The second is also 0 for one that does not show.
 */
size_t vram_decode_utf8(const char *text, uint32_t *code);
size_t vram_get_printable_length(const char *text);

/* Returned by value, so that `vram_format_size(n).text` can be a printf argument. */
struct vram_short_string {
    char text[256];
};

struct vram_short_string vram_format_size(uint64_t bytes);    /* "640 B", "1.50 KiB", "20.1 MiB", "512 MiB" */
struct vram_short_string vram_escape_string(const char *raw); /* for a message: only unprintable bytes are escaped */
