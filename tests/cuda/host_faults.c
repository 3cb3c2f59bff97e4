#include "host_faults.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum { MAX_TRACKED = 4096 };

static bool tracking, repeating;
static uint64_t countdown, failed;
static void *tracked[MAX_TRACKED];
static size_t tracked_count;

void fail_host_allocation(uint64_t nth, bool repeats)
{
    tracking = true;
    countdown = nth;
    repeating = repeats;
    failed = 0;
}

uint64_t stop_failing_host_allocations(void)
{
    countdown = 0;
    return failed;
}

size_t live_host_allocations(void)
{
    return tracked_count;
}

static bool must_fail(void)
{
    if (!countdown || --countdown)
        return false;
    countdown = repeating;
    failed++;
    errno = ENOMEM;
    return true;
}

static void *track(void *memory)
{
    if (tracked_count == MAX_TRACKED)
        abort();
    if (memory && tracking)
        tracked[tracked_count++] = memory;
    return memory;
}

static void untrack(const void *memory)
{
    for (size_t i = 0; i < tracked_count; i++)
        if (tracked[i] == memory)
            tracked[i] = tracked[--tracked_count];
}

#define WRAP(name, parameters, arguments) \
    void *__real_##name parameters; \
    void *__wrap_##name parameters \
    { \
        return must_fail() ? NULL : track(__real_##name arguments); \
    }

WRAP(malloc, (size_t bytes), (bytes))
WRAP(calloc, (size_t count, size_t bytes), (count, bytes))
WRAP(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP(strdup, (const char *text), (text))
WRAP(strndup, (const char *text, size_t length), (text, length))

void *__real_realloc(void *memory, size_t bytes);
void *__wrap_realloc(void *memory, size_t bytes)
{
    if (must_fail())
        return NULL;
    untrack(memory);
    return track(__real_realloc(memory, bytes));
}

void __real_free(void *memory);
void __wrap_free(void *memory)
{
    untrack(memory);
    __real_free(memory);
}
