/* Live blocks summed by owner, which is a site and a tag. */
#pragma once

#include "base/text.h"
#include "trace/event.h"

struct vram_owner_usage {
    const struct vram_site *site; /* may be NULL */
    const struct vram_tag *tag;   /* may be NULL */
    size_t bytes;
    size_t block_count;
};

/* Initialize with {0}. If the host is out of memory, some blocks count only in the totals. */
struct vram_owners {
    struct vram_owner_entry *table;
    size_t bytes;
    size_t block_count;
};

void vram_owners_add(struct vram_owners *owners, const struct vram_allocation *block);
void vram_owners_clear(struct vram_owners *owners);

/* Stores up to `capacity` owners, largest first, and returns how many. They are valid until vram_owners_clear. */
size_t vram_owners_get_largest(struct vram_owners *owners, struct vram_owner_usage *largest, size_t capacity);

/* `solver.c:12, tag "history"`. May open the site's module to find its function's name. */
void vram_text_append_owner(struct vram_text *text, const struct vram_site *site, const struct vram_tag *tag);
void vram_text_append_owner_texts(struct vram_text *text, const char *site, bool is_address, const char *tag);

/* The log may be on stderr too, so text that could be parsed as a log field is escaped as in the log. */
struct vram_short_string vram_escape_for_stderr(const char *raw);
