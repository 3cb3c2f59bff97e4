/* Formatted strings. Each lives until the program ends, so they suit views and messages, but not a loop over events.
 */
#pragma once

#include "base/compiler.h"

#include <stdint.h>

const char *format_string(const char *format, ...) VRAM_PRINTF(1) __attribute__((returns_nonnull));

/* For a view that is drawn again and again: frees the strings made since get_string_count. */
size_t get_string_count(void);
void free_strings_after(size_t count);

/* Users' text must pass through one of these on its way to a terminal. */
const char *escape_text(const char *raw);      /* unprintable bytes as \xNN; NULL is "" */
const char *quote_shell_word(const char *raw); /* likewise, and quoted if a shell needs it */

const char *join_strings(const char *list, const char *separator, const char *item); /* either may be NULL */
const char *format_count(uint64_t count);                                            /* "1,024" */
const char *format_quantity(uint64_t count, const char *noun);                       /* "1 block", "1,024 blocks" */
const char *format_size(uint64_t bytes);                                             /* "33.6 MiB" */
const char *format_optional_size(uint64_t bytes);                                    /* NULL for UINT64_MAX */
const char *format_exact_size(uint64_t bytes);                                       /* "33.6 MiB (35,225,664 bytes)" */
const char *format_size_change(int64_t bytes);                                       /* "+1.50 KiB", "-2 B", "0 B" */
const char *format_exact_size_argument(uint64_t bytes);                              /* "34M", "5K", "1000B" */
const char *format_percent(uint64_t part, uint64_t whole);                           /* "42%", "<1%" */
const char *format_duration(uint64_t microseconds);                                  /* "12.5 ms", "2 h 05 min" */
