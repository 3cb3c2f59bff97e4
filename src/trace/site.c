/* A site is found by addresses: a file name's, or return addresses. Where dlclose could give those to another module,
 * each use checks that they still mean the same. */
#include "trace/owner.h"

#include "base/hash.h"
#include "base/text.h"
#include "trace/cancel.h"
#include "trace/module.h"
#include "trace/stack.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define SITE_KEY "; Site = "
#define STACK_KEY "; Stack = "
#define FRAME_SEPARATOR " | "

enum { MAX_STACK_DEPTH = 32, MAX_FRAME_BYTES = PATH_MAX + 32 };

/* Hashed as far as `depth` frames. It has no padding. */
struct site_key {
    const void *key; /* with frames: the site without them */
    int line;
    int depth;
    const void *frames[MAX_STACK_DEPTH];
};

struct entry {
    struct vram_site site; /* its key is NULL unless permanent, so that vram_site_get cannot take it unchecked */
    const void *key;
    size_t file_length; /* of a file's site */
    bool permanent;
    uint64_t validated_unload_count;
    UT_hash_handle hh;
    char storage[]; /* the key, the text, then the fields */
};

_Atomic(struct vram_site *) vram_site_cache[1 << VRAM_SITE_CACHE_BITS];

/* The lock guards the table, and scratch space that is too large for a small thread stack. */
struct vram_lock vram_site_lock;
static struct entry *sites;
static uint64_t unload_count;
static char scratch_text[MAX_FRAME_BYTES];
static char scratch_fields[VRAM_SITE_FIELDS_MAX];

/* An exit handler may run from a signal that came while this thread had the lock. */
static _Thread_local volatile bool has_lock;

bool vram_site_try_lock(void)
{
    if (has_lock)
        return false;
    has_lock = true;
    vram_lock(&vram_site_lock);
    return true;
}

void vram_site_unlock(void)
{
    vram_unlock(&vram_site_lock);
    has_lock = false;
}

/* ---- Formatting ---- */

/* Writes to scratch_text. Like format_fields, it returns whether the text stays true after any dlclose. */
static bool format_site_text(const struct site_key *key)
{
    struct vram_text text = vram_text_init(scratch_text, sizeof scratch_text);
    if (key->depth) {
        vram_text_append(&text, "%s", ((const struct vram_site *)key->key)->text);
        return true;
    }
    if (key->line == VRAM_NO_LINE) {
        const struct vram_module *module = vram_module_register(key->key);
        vram_text_append(&text, "%.*s+0x%" PRIxPTR, PATH_MAX, module->path, (uintptr_t)key->key - module->load_bias);
        return module->permanent;
    }
    vram_text_append(&text, "%.*s", PATH_MAX, (const char *)key->key);
    if (key->line)
        vram_text_append(&text, ":%d", key->line);
    return vram_module_find(key->key)->permanent;
}

static bool format_fields(const struct site_key *key, struct vram_text *fields)
{
    VRAM_NO_CANCELLATION;
    bool permanent = format_site_text(key);
    vram_text_append(fields, SITE_KEY);
    vram_text_append_escaped(fields, scratch_text);
    for (int i = 0; i < key->depth && fields->capacity - fields->length > MAX_FRAME_BYTES; i++) {
        const struct vram_module *module = vram_module_register(key->frames[i]);
        vram_text_append(fields, "%s%s+0x%" PRIxPTR, i ? FRAME_SEPARATOR : STACK_KEY, module->escaped_path,
                         (uintptr_t)key->frames[i] - module->load_bias);
        permanent &= module->permanent;
    }
    return permanent;
}

/* ---- The table ---- */

/* Copies to `*cursor`, and moves that past the copy. */
static void *copy_and_advance(char **cursor, const void *data, size_t bytes)
{
    void *copy = memcpy(*cursor, data, bytes);
    *cursor += bytes;
    return copy;
}

static struct entry *create_entry(const struct site_key *key, size_t key_bytes, struct vram_text fields, bool permanent)
{
    struct entry *entry = malloc(sizeof *entry + key_bytes + strlen(scratch_text) + 1 + fields.length + 1);
    if (!entry)
        return NULL;
    *entry = (struct entry){
        .site = {.key = permanent ? key->key : NULL, .line = key->line, .fields_length = fields.length},
        .key = key->key,
        .file_length = key->line == VRAM_NO_LINE ? 0 : strnlen(key->key, PATH_MAX),
        .permanent = permanent,
        .validated_unload_count = unload_count,
    };
    entry->site.without_stack = key->depth ? (struct vram_site *)key->key : &entry->site;
    char *cursor = entry->storage;
    copy_and_advance(&cursor, key, key_bytes);
    entry->site.text = copy_and_advance(&cursor, scratch_text, strlen(scratch_text) + 1);
    entry->site.fields = copy_and_advance(&cursor, fields.data, fields.length + 1);
    return entry;
}

/* Needs no lock. */
static bool has_same_file(const struct entry *entry)
{
    const char *file = entry->key;
    return strncmp(file, entry->site.text, entry->file_length) == 0 &&
           (!file[entry->file_length] || entry->file_length == PATH_MAX);
}

static void check_for_unloads(void)
{
    uint64_t current_count = vram_module_count_unloads();
    if (current_count != unload_count)
        vram_stack_cache_clear();
    unload_count = current_count;
}

static bool is_current(const struct entry *entry)
{
    if (entry->permanent)
        return true;
    if (entry->site.line != VRAM_NO_LINE)
        return has_same_file(entry);
    check_for_unloads();
    return entry->validated_unload_count == unload_count;
}

/* An entry whose addresses have come to mean something else leaves the table, but blocks may still point to it. */
static struct entry *find_or_add(const struct site_key *key)
{
    size_t key_bytes = offsetof(struct site_key, frames) + (size_t)key->depth * sizeof key->frames[0];
    unsigned hash =
        vram_hash_pointers(&key->key, 1) + (unsigned)key->line + vram_hash_pointers(key->frames, key->depth);
    struct entry *old;
    HASH_FIND_BYHASHVALUE(hh, sites, key, key_bytes, hash, old);
    if (old && is_current(old))
        return old;

    check_for_unloads();
    struct vram_text fields = vram_text_init(scratch_fields, sizeof scratch_fields);
    bool permanent = format_fields(key, &fields);
    if (old && strcmp(old->site.fields, fields.data) == 0) {
        old->validated_unload_count = unload_count;
        return old;
    }
    if (old)
        HASH_DEL(sites, old);
    struct entry *entry = create_entry(key, key_bytes, fields, permanent);
    if (!entry)
        return NULL;
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, sites, entry->storage, key_bytes, hash, entry);
    if (entry->hh.tbl)
        return entry;
    free(entry);
    return NULL;
}

static struct entry *find_or_add_without_frames(const void *address, int line)
{
    struct site_key key;
    key.key = address;
    key.line = line;
    key.depth = 0;
    return find_or_add(&key);
}

struct vram_site *vram_site_intern(const void *key, int line)
{
    _Atomic(struct vram_site *) *cache_slot = vram_site_get_cache_slot(key, line);
    struct entry *entry = (struct entry *)atomic_load_explicit(cache_slot, memory_order_acquire);
    if (entry && entry->key == key && entry->site.line == line && line != VRAM_NO_LINE && has_same_file(entry))
        return &entry->site;
    if (!vram_site_try_lock())
        return NULL;
    entry = find_or_add_without_frames(key, line);
    vram_site_unlock();
    if (!entry)
        return NULL;
    if (entry->permanent || line != VRAM_NO_LINE)
        atomic_store_explicit(cache_slot, &entry->site, memory_order_release);
    return &entry->site;
}

/* ---- Stacks ---- */

bool vram_is_in_listed_module(const void *address, const char *const *prefixes)
{
    VRAM_NO_CANCELLATION;
    const char *name = basename(vram_module_find(address)->path);
    while (*prefixes && strncmp(name, *prefixes, strlen(*prefixes)) != 0)
        prefixes++;
    return *prefixes;
}

/* With no `site`, it is the first frame that is in none of `skipped`. */
static struct entry *add_stack(const struct vram_stack *stack, const void *caller, struct vram_site *site,
                               const char *const *skipped)
{
    int first = 0;
    while (first < stack->depth && stack->frames[first] != caller)
        first++;
    int unskipped = first;
    while (skipped && unskipped < stack->depth && vram_is_in_listed_module(stack->frames[unskipped], skipped))
        unskipped++;
    first = unskipped < stack->depth ? unskipped : first;

    /* If the walk never reached the caller, that one address is all that is known. */
    struct site_key key = {.key = site, .line = VRAM_NO_LINE, .depth = 1, .frames = {caller}};
    for (int i = 0; i < MAX_STACK_DEPTH && first + i < stack->depth; key.depth = ++i)
        key.frames[i] = stack->frames[first + i];
    if (!site && !(key.key = find_or_add_without_frames(key.frames[0], VRAM_NO_LINE)))
        return NULL;
    return find_or_add(&key);
}

static __attribute__((noinline)) struct entry *walk_and_add(const struct vram_stack_key *key, struct vram_site *site,
                                                            const char *const *skipped)
{
    struct vram_stack stack;
    vram_stack_walk(&stack, key->base);
    vram_site_try_lock();
    check_for_unloads();
    struct entry *entry = add_stack(&stack, key->caller, site, skipped);
    if (entry)
        vram_stack_cache_add(key, &stack, entry);
    vram_site_unlock();
    return entry;
}

static __attribute__((noinline)) struct vram_site *get_current_stack(const void *caller, struct vram_site *site,
                                                                     const char *const *skipped)
{
    struct vram_stack_key key = {.base = __builtin_frame_address(0),
                                 .thread = (const void *)&has_lock,
                                 .caller = caller,
                                 .purpose = site ? (const void *)site : skipped};
    if (!vram_site_try_lock())
        return NULL;
    struct entry *entry = vram_stack_cache_find(&key);
    bool is_cached = entry && is_current(entry);
    vram_site_unlock();
    if (!is_cached)
        entry = walk_and_add(&key, site, skipped);
    return entry ? &entry->site : NULL;
}

struct vram_site *vram_site_get_with_stack(const void *key, int line, const void *caller)
{
    struct vram_site *without_stack = vram_site_get(key, line);
    struct vram_site *site = without_stack ? get_current_stack(caller, without_stack, NULL) : NULL;
    return site ? site : without_stack;
}

struct vram_site *vram_site_find_caller(const void *caller, const char *const *skipped, bool with_stack)
{
    struct vram_site *site = get_current_stack(caller, NULL, skipped);
    return site && !with_stack ? site->without_stack : site;
}

/* ---- Interpreted frames ---- */

static bool is_interpreter_frame(const char *frame, size_t length)
{
    const char *slash = memrchr(frame, '/', length);
    const char *name = slash ? slash + 1 : frame;
    return strncmp(name, "python", strlen("python")) == 0 || strncmp(name, "libpython", strlen("libpython")) == 0;
}

/* Appends the frames of `native` that lie inside the interpreter's innermost frame. Returns the next separator. */
static const char *append_native_frames(struct vram_text *fields, const struct vram_site *native)
{
    const char *separator = STACK_KEY;
    for (const char *frame = native ? strstr(native->fields, separator) : NULL; frame;) {
        frame += strlen(separator);
        const char *end = strstr(frame, FRAME_SEPARATOR);
        size_t length = end ? (size_t)(end - frame) : strlen(frame);
        if (is_interpreter_frame(frame, length) || fields->length + length > fields->capacity / 2)
            break;
        vram_text_append(fields, "%s%.*s", separator, (int)length, frame);
        separator = FRAME_SEPARATOR;
        frame = end;
    }
    return separator;
}

struct vram_site *vram_site_from_frames(const char *site_text, const struct vram_site *native,
                                        const char *const *frames, int frame_count)
{
    struct vram_text fields = vram_text_init(scratch_fields, sizeof scratch_fields);
    vram_text_append(&fields, SITE_KEY);
    vram_text_append_escaped(&fields, site_text);
    size_t site_field_length = fields.length;
    const char *separator = append_native_frames(&fields, native);
    for (int i = 0; i < frame_count && fields.capacity - fields.length > MAX_FRAME_BYTES; i++) {
        vram_text_append(&fields, "%s", separator);
        vram_text_append_escaped(&fields, frames[i]);
        separator = FRAME_SEPARATOR;
    }

    /* The site, the same without its stack, and the fields that both share. */
    struct vram_site *pair = malloc(2 * sizeof *pair + fields.length + 1);
    for (int i = 0; pair && i < 2; i++) {
        pair[i] = (struct vram_site){.text = site_text,
                                     .fields = (const char *)&pair[2],
                                     .fields_length = i ? site_field_length : fields.length,
                                     .without_stack = &pair[1]};
    }
    if (pair)
        memcpy(&pair[2], fields.data, fields.length + 1);
    return pair;
}
