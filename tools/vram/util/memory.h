/* Host memory for the tool. If it runs out, these print an error and exit with status 2. */
#pragma once

#include "base/compiler.h"

#include <stdarg.h>

_Noreturn void exit_out_of_memory(void);
void *allocate_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *resize_array(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
char *allocate_formatted(const char *format, ...) VRAM_PRINTF(1)
    __attribute__((returns_nonnull)); /* the caller frees it */
char *allocate_formatted_v(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0), returns_nonnull));

/* Reserves one more item in an array that only ever grows by this call, and so needs no stored capacity. */
void *reserve_array_slot(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
#define APPEND(array, count, item) \
    ((array) = reserve_array_slot((void *)(array), (count), sizeof *(array)), (array)[(count)++] = (item))
