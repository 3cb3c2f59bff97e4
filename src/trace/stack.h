/* Call stacks. The compiler's unwinder takes microseconds, so each stack is walked once. After that it is found in a
 * cache: from the same stack pointer, the same return addresses and frame pointers are at the same addresses.
 * libunwind's cache is not used: it goes stale at a dlclose, and libunwind writes to descriptors of its own, which a
 * program may have closed and reused. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { VRAM_WALK_MAX = 52 };

/* All that must be equal for a cached stack to match. */
struct vram_stack_key {
    const void *base; /* __builtin_frame_address(0) of the function that looks it up */
    const void *thread;
    const void *caller;
    const void *purpose;
};

/* A word that an unwinder would read. */
struct vram_stack_word {
    uintptr_t address;
    uintptr_t value;
};

struct vram_stack {
    int depth;
    const void *frames[VRAM_WALK_MAX]; /* return addresses, innermost first */
    bool is_cacheable;                 /* all its words were found */
    int word_count;
    struct vram_stack_word words[2 * VRAM_WALK_MAX];
};

void vram_stack_walk(struct vram_stack *stack, const void *base);

/* The distance in words from a return address on this thread's stack to the next one outwards; 0 if it is unknown. */
int vram_stack_measure_frame(const void *const *slot);

static inline __attribute__((no_sanitize("address", "thread"))) const void *
vram_stack_read_return_address(const void *const *slot)
{
    return *slot;
}

/* These need vram_site_lock. */
void vram_stack_cache_add(const struct vram_stack_key *key, const struct vram_stack *stack, void *value);
void *vram_stack_cache_find(const struct vram_stack_key *key); /* the value of this thread's current stack, or NULL */
void vram_stack_cache_clear(void);

static inline uint64_t vram_extend_hash(uint64_t hash, uintptr_t word)
{
    return (hash ^ hash >> 32 ^ word) * UINT64_C(0x9E3779B97F4A7C15);
}

static inline unsigned vram_hash_pointers(const void *const *pointers, int count)
{
    uint64_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = vram_extend_hash(hash, (uintptr_t)pointers[i]);
    return (unsigned)(hash >> 32);
}
