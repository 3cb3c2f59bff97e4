/* What a fuzz target defines, and what it may use. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, it is there in every build. */
#define REQUIRE(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition); \
            abort(); \
        } \
    } while (0)

/* The input up to its first NUL, in a block of exactly that size so that the sanitizer sees an overrun. Free it. */
static inline char *input_as_text(const uint8_t *data, size_t size)
{
    char *text = strndup(size ? (const char *)data : "", size);
    REQUIRE(text);
    return text;
}
