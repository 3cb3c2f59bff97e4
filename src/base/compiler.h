/* Short names for the compiler's attributes and hints, and for units. */
#pragma once

#include <stddef.h>

#define VRAM_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define VRAM_INLINE static inline __attribute__((always_inline))
#define VRAM_COLD __attribute__((cold, noinline))
#define VRAM_HIDDEN __attribute__((visibility("hidden"))) /* on a shared variable, saves a load through the GOT */
#define VRAM_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define VRAM_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define VRAM_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define VRAM_KIB ((size_t)1 << 10)
#define VRAM_MIB ((size_t)1 << 20)
#define VRAM_GIB ((size_t)1 << 30)

static inline size_t vram_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t vram_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* Stops at 0. */
static inline size_t vram_saturating_sub(size_t bytes, size_t taken)
{
    return bytes - vram_min(bytes, taken);
}

static inline size_t vram_round_up(size_t value, size_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}
