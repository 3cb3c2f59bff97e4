#include "util/memory.h"

#include <stdio.h>
#include <stdlib.h>

void exit_out_of_memory(void)
{
    fputs("vram: this machine has run out of memory.\n", stderr);
    exit(2);
}

void *allocate_zeroed(size_t count, size_t size)
{
    void *memory = calloc(vram_max(count, 1), size);
    if (!memory)
        exit_out_of_memory();
    return memory;
}

void *resize_array(void *array, size_t count, size_t size)
{
    void *resized = reallocarray(array, vram_max(count, 1), size);
    if (!resized)
        exit_out_of_memory();
    return resized;
}

char *allocate_formatted_v(const char *format, va_list arguments)
{
    char *text = NULL;
    if (vasprintf(&text, format, arguments) < 0)
        exit_out_of_memory();
    return text;
}

char *allocate_formatted(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = allocate_formatted_v(format, arguments);
    va_end(arguments);
    return text;
}

void *reserve_array_slot(void *array, size_t count, size_t size)
{
    if (array && (count & (count - 1)) != 0)
        return array;
    return resize_array(array, 2 * count, size);
}
