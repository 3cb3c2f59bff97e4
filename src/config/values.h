/* Parsers for single values. They ignore the locale. Each returns NULL, or a parse error that follows the value in a
 * sentence: "has no unit". */
#pragma once

#include "config/settings.h"

const char *vram_parse_size(const char *text, size_t *bytes);             /* 512M, 1.5 GiB, 4Gi, 2gb, 4096B, 0 */
const char *vram_parse_amount(const char *text, struct vram_amount *out); /* a size, or 25% */
const char *vram_parse_fraction(const char *text, double *fraction);      /* 0.25 or 25%, in (0, 1] */
const char *vram_parse_switch(const char *text, bool *on);
const char *vram_parse_count(const char *text, uint64_t *count);

/* Skips the white space and the matching quotes around the first `*length` bytes. Env files and Windows line ends leave
 * both in a variable. Returns the new start, and updates `*length`. */
const char *vram_trim_value(const char *text, size_t *length);
char *vram_duplicate_trimmed(const char *text); /* NULL if the host is out of memory */

/* These ignore ASCII case. `words` has spaces between its words. */
bool vram_is_one_of(const char *text, const char *words);
const char *vram_skip_prefix(const char *text, const char *prefix); /* NULL if `text` does not start with it */
/* How many characters must be added, dropped, changed or swapped. Large if either text is very long. */
size_t vram_edit_distance(const char *a, const char *b);
/* Whether `typed` could be a misspelling of `expected`: two edits apart, or one for a short word. */
bool vram_nearly_equal(const char *typed, const char *expected);
