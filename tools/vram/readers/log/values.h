/* The words and values of a line log. A call that fails leaves its cursor where the text stopped matching. */
#pragma once

#include "readers/scan.h"

/* A space stands for any number of blanks, since pastes add and drop them. */
bool skip_words(const char **cursor, struct span words);

bool parse_type(const char **cursor, struct span *type);

/* CNTK prints counts as int, so a large one is negative. */
bool parse_count(const char **cursor, uint64_t *count);

bool parse_device(const char **cursor, uint64_t *device); /* in two's complement */
bool parse_seconds(const char **cursor, uint64_t *us);

/* Either "0x" and any number of digits, or exactly 16. */
bool parse_pointer(const char **cursor, uint64_t *pointer);
bool is_full_pointer(const char *start, const char *end); /* so it has lost no digits */

const char *intern_unescaped(struct span text); /* and interned */
