/* The owner of a block: tags (tag.c) and call sites (site.c), each copied once.
 * Calls that return one give NULL only when the host is out of memory. */
#pragma once

#include "base/lock.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A program's first few thousand tags are never freed. Later ones are reference-counted. */
struct vram_tag {
    bool counted;
    const char *text;
    const char *escaped; /* for the log */
    size_t escaped_length;
};

struct vram_site {
    const void *key; /* the file's address, or the caller's; NULL if another module could take it */
    int line;        /* VRAM_NO_LINE with the caller's address */
    atomic_bool placement_logged;
    atomic_int frame_words; /* external_site.c: from this return address on the stack to the next */
    const char *text;       /* "file:line" or "module+0xoffset" */
    const char *fields;     /* for the log: "; Site = ..." and perhaps "; Stack = ..."; use fields_length */
    size_t fields_length;
    struct vram_site *without_stack; /* itself, if it has none */
};

enum { VRAM_NO_LINE = -1, VRAM_SITE_CACHE_BITS = 10 };

/* In the log, longer text is cut. */
enum { VRAM_ESCAPED_MAX = 8192, VRAM_SITE_FIELDS_MAX = 3 * VRAM_ESCAPED_MAX };

/* Returns a new reference. */
const struct vram_tag *vram_tag_intern(const char *text);
void vram_tag_count(const struct vram_tag *tag, int change) VRAM_COLD;

/* Retaining needs an existing reference. These two take NULL, and may be called under any lock. */
VRAM_INLINE void vram_tag_retain(const struct vram_tag *tag)
{
    if (tag && VRAM_UNLIKELY(tag->counted))
        vram_tag_count(tag, 1);
}

VRAM_INLINE void vram_tag_release(const struct vram_tag *tag)
{
    if (tag && VRAM_UNLIKELY(tag->counted))
        vram_tag_count(tag, -1);
}

/* Sites last as long as the process. Finding one may walk the stack and take the loader's lock, so no pool's lock may
 * be held. */

/* As vram_site_get, with the call stack from `caller`, a return address, outwards. */
struct vram_site *vram_site_get_with_stack(const void *key, int line, const void *caller);

/* The first frame from `caller` outwards whose module's file name starts with none of `skipped`: a list that ends in
 * NULL and never changes. */
struct vram_site *vram_site_find_caller(const void *caller, const char *const *skipped, bool with_stack);

/* Needs the lock. Whether the file name of the address's module starts with one of `prefixes`, which ends in NULL. */
bool vram_is_in_listed_module(const void *address, const char *const *prefixes);

/* Takes vram_site_lock. False if this thread has it already, as it may in a signal handler. */
bool vram_site_try_lock(void);
void vram_site_unlock(void);

/* Needs the lock. Creates a site for interpreted code. Its stack has the frames of `native`, which may be NULL, as far
 * as the Python interpreter, and then `frames`, innermost first. `site_text` must never be freed. The caller caches the
 * result. */
struct vram_site *vram_site_from_frames(const char *site_text, const struct vram_site *native,
                                        const char *const *frames, int frame_count);

extern VRAM_HIDDEN _Atomic(struct vram_site *) vram_site_cache[1 << VRAM_SITE_CACHE_BITS];
struct vram_site *vram_site_intern(const void *key, int line);

VRAM_INLINE _Atomic(struct vram_site *) *vram_site_get_cache_slot(const void *key, int line)
{
    uint64_t hash = ((uintptr_t)key + (uint32_t)line) * UINT64_C(0x9E3779B97F4A7C15);
    return &vram_site_cache[hash >> (64 - VRAM_SITE_CACHE_BITS)];
}

VRAM_INLINE struct vram_site *vram_site_find_cached(const void *key, int line)
{
    struct vram_site *site = atomic_load_explicit(vram_site_get_cache_slot(key, line), memory_order_acquire);
    return VRAM_LIKELY(site && site->key == key && site->line == line) ? site : NULL;
}

VRAM_INLINE struct vram_site *vram_site_get(const void *key, int line)
{
    struct vram_site *site = vram_site_find_cached(key, line);
    return VRAM_LIKELY(site) ? site : vram_site_intern(key, line);
}

/* Held across fork, by the log. */
extern VRAM_HIDDEN struct vram_lock vram_site_lock;
extern VRAM_HIDDEN struct vram_lock vram_tag_lock;
