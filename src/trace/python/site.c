#include "trace/python/site.h"

#include "base/hash.h"
#include "trace/python/cache.h"
#include "trace/python/frames.h"

#include <stdlib.h>
#include <string.h>

/* A stack keeps its innermost frames, and beyond them only the program's own and the site's. Each of those is
 * kept once, or recursion over a tree would create a site for every path. */
enum { INNER_FRAME_COUNT = 8, MAX_KEPT_FRAMES = 32 };

/* Hashed as far as the last kept frame. It has no padding. */
struct stack_key {
    const struct vram_site *native;
    const struct vram_python_frame *site_frame;
    const struct vram_python_frame *frames[MAX_KEPT_FRAMES];
};

struct site_entry {
    struct vram_site *site;
    UT_hash_handle hh;
    char key[];
};

/* Under vram_site_lock. */
static struct site_entry *sites_by_stack;
static struct site_entry *sites_by_text; /* without their stacks */

static bool has_frame(const struct stack_key *key, int frame_count, const struct vram_python_frame *frame)
{
    for (int i = 0; i < frame_count; i++)
        if (key->frames[i] == frame)
            return true;
    return false;
}

/* Returns the number of frames in `key`. */
static int read_stack(struct vram_python_iterator iterator, struct stack_key *key)
{
    int count = 0;
    const struct vram_python_frame *frame;
    for (int depth = 0; count < MAX_KEPT_FRAMES && (frame = vram_python_next_frame(&iterator)); depth++) {
        bool is_better_site = !key->site_frame || frame->file_class > key->site_frame->file_class;
        if (is_better_site)
            key->site_frame = frame;
        if ((depth < INNER_FRAME_COUNT && !frame->is_module_call) || is_better_site ||
            (frame->file_class == VRAM_PYTHON_PROGRAM_FILE && !has_frame(key, count, frame)))
            key->frames[count++] = frame;
    }
    return count;
}

/* Their memory is for their own use, and no line of the program frees it. */
static const char *find_nvidia_library(const struct vram_site *native)
{
    static const char *const libraries[] = {"libnccl",     "libcublas",   "libcudnn",    "libcufft",  "libcurand",
                                            "libcusolver", "libcusparse", "libcutensor", "libnvshmem"};
    const char *file_name = basename(native->text);
    for (size_t i = 0; i < VRAM_COUNT(libraries); i++)
        if (strncmp(file_name, libraries[i], strlen(libraries[i])) == 0)
            return libraries[i];
    return NULL;
}

static const char *choose_site_text(const struct stack_key *key)
{
    if (key->native && key->native->without_stack->line != VRAM_NO_LINE)
        return key->native->text;
    const char *library = key->native ? find_nvidia_library(key->native) : NULL;
    return library ? library : key->site_frame->location;
}

/* If the host is out of memory, the site is created again at its next use. */
static void add_entry(struct site_entry **table, const void *key, size_t key_bytes, struct vram_site *site)
{
    struct site_entry *entry = malloc(sizeof *entry + key_bytes);
    if (!entry)
        return;
    entry->site = site;
    memcpy(entry->key, key, key_bytes);
    HASH_ADD_KEYPTR(hh, *table, entry->key, key_bytes, entry);
    if (!entry->hh.tbl)
        free(entry);
}

static struct vram_site *find_entry(struct site_entry *table, const void *key, size_t key_bytes)
{
    struct site_entry *entry;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot follow a struct read as bytes
    HASH_FIND(hh, table, key, key_bytes, entry);
    return entry ? entry->site : NULL;
}

/* All the stacks of one line share its site without a stack, by which an out-of-memory report sums its owners. */
static struct vram_site *create_site(const struct stack_key *key, int frame_count)
{
    static const char *texts[MAX_KEPT_FRAMES];
    for (int i = 0; i < frame_count; i++)
        texts[i] = key->frames[i]->text;
    const char *text = choose_site_text(key);
    struct vram_site *site = vram_site_from_frames(text, key->native, texts, frame_count);
    struct vram_site *without_stack = find_entry(sites_by_text, text, strlen(text));
    if (site && without_stack)
        site->without_stack = without_stack;
    else if (site)
        add_entry(&sites_by_text, text, strlen(text), site->without_stack);
    return site;
}

static struct vram_site *find_site(const struct vram_site *native, struct vram_python_iterator iterator)
{
    struct stack_key key;
    key.native = native;
    key.site_frame = NULL;
    int frame_count = read_stack(iterator, &key);
    if (!frame_count)
        return NULL;
    size_t key_bytes = offsetof(struct stack_key, frames) + (size_t)frame_count * sizeof(void *);
    struct vram_site *site = find_entry(sites_by_stack, &key, key_bytes);
    if (!site && (site = create_site(&key, frame_count)))
        add_entry(&sites_by_stack, &key, key_bytes, site);
    return site;
}

struct vram_site *vram_python_extend_site(struct vram_site *native)
{
    if (!vram_python_is_supported())
        return native;
    struct vram_python_iterator iterator = vram_python_begin_frames();
    if (!iterator.frame || !vram_site_try_lock())
        return native;
    uint64_t hash = vram_extend_hash(vram_python_hash_frames(iterator), (uintptr_t)native);
    struct vram_site *site = vram_python_cache_find(hash);
    if (!site && (site = find_site(native, iterator)))
        vram_python_cache_add(hash, site);
    vram_site_unlock();
    return site ? site : native;
}
