#include "diagnosis/owners.h"

#include "base/hash.h"
#include "diagnosis/function_name.h"

#include <stdlib.h>
#include <string.h>

#define KEY_BYTES offsetof(struct vram_owner_usage, bytes)

struct vram_owner_entry {
    struct vram_owner_usage usage; /* keyed by its site and tag */
    UT_hash_handle hh;
};

void vram_owners_add(struct vram_owners *owners, const struct vram_allocation *block)
{
    owners->bytes += block->bytes;
    owners->block_count++;

    struct vram_owner_usage key;
    memset(&key, 0, sizeof key); /* it is hashed as bytes */
    key.site = block->site ? block->site->without_stack : NULL;
    key.tag = block->tag;
    struct vram_owner_entry *entry;
    HASH_FIND(hh, owners->table, &key, KEY_BYTES, entry);
    if (!entry) {
        entry = malloc(sizeof *entry);
        if (!entry)
            return;
        entry->usage = key;
        HASH_ADD(hh, owners->table, usage, KEY_BYTES, entry);
        if (!entry->hh.tbl) {
            free(entry);
            return;
        }
        vram_tag_retain(key.tag);
    }
    entry->usage.bytes += block->bytes;
    entry->usage.block_count++;
}

void vram_owners_clear(struct vram_owners *owners)
{
    struct vram_owner_entry *entry = owners->table;
    HASH_CLEAR(hh, owners->table);
    while (entry) {
        struct vram_owner_entry *next = entry->hh.next;
        vram_tag_release(entry->usage.tag);
        free(entry);
        entry = next;
    }
    *owners = (struct vram_owners){0};
}

static int compare_bytes_descending(const struct vram_owner_entry *a, const struct vram_owner_entry *b)
{
    return (a->usage.bytes < b->usage.bytes) - (a->usage.bytes > b->usage.bytes);
}

size_t vram_owners_get_largest(struct vram_owners *owners, struct vram_owner_usage *largest, size_t capacity)
{
    size_t count = 0;
    HASH_SORT(owners->table, compare_bytes_descending);
    for (const struct vram_owner_entry *entry = owners->table; entry && count < capacity; entry = entry->hh.next)
        largest[count++] = entry->usage;
    return count;
}

struct vram_short_string vram_escape_for_stderr(const char *raw)
{
    if (!strstr(raw, " = "))
        return vram_escape_string(raw);
    struct vram_short_string escaped;
    struct vram_text text = vram_text_init(escaped.text, sizeof escaped.text);
    vram_text_append_escaped(&text, raw);
    return escaped;
}

/* A long path is truncated at its start, because its end identifies the file. */
void vram_text_append_owner_texts(struct vram_text *text, const char *site, bool is_address, const char *tag)
{
    enum { MAX_SITE_LENGTH = 200 };
    size_t skipped_length = vram_saturating_sub(strlen(site), MAX_SITE_LENGTH);
    char function[1024];
    if (is_address && vram_find_function_name(site, function, sizeof function))
        vram_text_append(text, "%s at ", vram_escape_for_stderr(function).text);
    vram_text_append(text, "%s%s", skipped_length ? "..." : "",
                     *site ? vram_escape_for_stderr(site + skipped_length).text : "an unknown site");
    if (*tag)
        vram_text_append(text, ", tag \"%s\"", vram_escape_for_stderr(tag).text);
}

void vram_text_append_owner(struct vram_text *text, const struct vram_site *site, const struct vram_tag *tag)
{
    vram_text_append_owner_texts(text, site ? site->text : "", site && site->line == VRAM_NO_LINE,
                                 tag ? tag->text : "");
}
