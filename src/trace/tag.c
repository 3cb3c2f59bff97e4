#include "trace/owner.h"

#include "base/hash.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { CACHE_BITS = 6 };
#define MAX_PERMANENT_BYTES (512 * VRAM_KIB)

struct entry {
    struct vram_tag tag;
    int64_t reference_count;
    UT_hash_handle hh;
    char storage[]; /* the text, then the escaped text */
};

/* Read with no lock, so it has only tags that are never freed. */
static _Atomic(const struct vram_tag *) cache[1 << CACHE_BITS];

struct vram_lock vram_tag_lock;
static struct entry *tags;
static size_t permanent_bytes;

static struct entry *add_tag(const char *text, size_t length)
{
    static char scratch[VRAM_ESCAPED_MAX]; /* too large for a small thread stack */
    struct vram_text escaped = vram_text_init(scratch, sizeof scratch);
    vram_text_append_escaped(&escaped, text);
    size_t bytes = sizeof(struct entry) + length + 1 + escaped.length + 1;
    struct entry *entry = malloc(bytes);
    if (!entry)
        return NULL;
    entry->reference_count = 0;
    entry->tag = (struct vram_tag){
        .counted = permanent_bytes + bytes > MAX_PERMANENT_BYTES,
        .text = memcpy(entry->storage, text, length + 1),
        .escaped = memcpy(entry->storage + length + 1, escaped.data, escaped.length + 1),
        .escaped_length = escaped.length,
    };
    HASH_ADD_KEYPTR(hh, tags, entry->storage, length, entry);
    if (!entry->hh.tbl) {
        free(entry);
        return NULL;
    }
    permanent_bytes += entry->tag.counted ? 0 : bytes;
    return entry;
}

const struct vram_tag *vram_tag_intern(const char *text)
{
    size_t slot = (uintptr_t)text * UINT64_C(0x9E3779B97F4A7C15) >> (64 - CACHE_BITS);
    const struct vram_tag *cached = atomic_load_explicit(&cache[slot], memory_order_acquire);
    if (cached && strcmp(cached->text, text) == 0)
        return cached;

    size_t length = strlen(text);
    struct entry *entry;
    vram_lock(&vram_tag_lock);
    HASH_FIND(hh, tags, text, length, entry);
    if (!entry)
        entry = add_tag(text, length);
    if (entry)
        entry->reference_count++;
    vram_unlock(&vram_tag_lock);
    if (entry && !entry->tag.counted)
        atomic_store_explicit(&cache[slot], &entry->tag, memory_order_release);
    return entry ? &entry->tag : NULL;
}

void vram_tag_count(const struct vram_tag *tag, int change)
{
    struct entry *entry = (struct entry *)tag;
    vram_lock(&vram_tag_lock);
    entry->reference_count += change;
    if (entry->reference_count == 0) {
        HASH_DEL(tags, entry);
        free(entry);
    }
    vram_unlock(&vram_tag_lock);
}
