#include "trace/stack.h"

#include "base/compiler.h"
#include "base/hash.h"

#include <stdlib.h>
#include <unwind.h>

enum { MAX_CACHED_STACKS = 65536 };

/* The layout of frames is that of x86-64. Elsewhere every stack is walked. */
#ifdef __x86_64__
enum { KNOWN_LAYOUT = true };
#else
enum { KNOWN_LAYOUT = false };
#endif
enum { RBP = 6, MAX_PUSHED_REGISTERS = 6, WORD_BYTES = sizeof(uintptr_t) };

/* The cache is a radix tree over the words of stacks. Each node is a whole stack. Its children are the stacks that
 * first differ from it at some word, keyed by the value that is there instead. */
struct node {
    struct node_key {
        const void *parts[4]; /* a root's vram_stack_key; or the parent, the word's index, its value and NULL */
    } key;
    void *value;
    int shared_word_count; /* the leading words that equal its parent's */
    int word_count;
    UT_hash_handle hh;
    struct vram_stack_word words[];
};

static struct node *nodes;

/* ---- Unwinding ---- */

struct walk {
    struct vram_stack *stack;
    uintptr_t slot;             /* of the latest return address; at first, the base */
    struct vram_stack_word rbp; /* the latest frame's, and where a callee has pushed it; 0 if that was not found */
};

/* It reads other functions' frames. */
static __attribute__((no_sanitize("address", "thread"))) uintptr_t read_word(uintptr_t address)
{
    return *(const uintptr_t *)address;
}

static struct vram_stack_word find_pushed_register(uintptr_t slot, uintptr_t value)
{
    for (uintptr_t address = slot - WORD_BYTES; address >= slot - (uintptr_t)MAX_PUSHED_REGISTERS * WORD_BYTES;
         address -= WORD_BYTES) {
        if (read_word(address) == value)
            return (struct vram_stack_word){address, value};
    }
    return (struct vram_stack_word){0, value};
}

static void add_word(struct vram_stack *stack, struct vram_stack_word word)
{
    stack->is_cacheable &= word.address && read_word(word.address) == word.value;
    stack->words[stack->word_count++] = word;
}

/* A frame has a fixed size, so one return address says where the next is; unless it has an alloca, and then its frame
 * pointer does. A signal's frame has its words elsewhere, which makes the stack uncacheable. */
static void add_words(struct walk *walk, uintptr_t slot, uintptr_t return_address, uintptr_t rbp)
{
    bool first = walk->stack->depth == 0;
    if (!first && walk->rbp.value > walk->slot && walk->rbp.value < slot)
        add_word(walk->stack, walk->rbp);
    add_word(walk->stack, (struct vram_stack_word){slot > walk->slot ? slot : 0, return_address});
    if (walk->stack->is_cacheable && (first || rbp != walk->rbp.value))
        walk->rbp = find_pushed_register(slot, rbp);
    walk->slot = slot;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct walk *walk = argument;
    struct vram_stack *stack = walk->stack;
    uintptr_t address = _Unwind_GetIP(context);
    uintptr_t slot = _Unwind_GetCFA(context) - WORD_BYTES;
    if (!address)
        return _URC_END_OF_STACK;
    if (stack->depth == 0 && slot < walk->slot)
        return _URC_NO_REASON; /* a frame of the walk itself */
    if (stack->is_cacheable)
        add_words(walk, slot, address, _Unwind_GetGR(context, RBP));
    stack->frames[stack->depth++] = (const void *)address;
    return stack->depth < VRAM_WALK_MAX ? _URC_NO_REASON : _URC_END_OF_STACK;
}

void vram_stack_walk(struct vram_stack *stack, const void *base)
{
    stack->depth = stack->word_count = 0;
    stack->is_cacheable = KNOWN_LAYOUT;
    _Unwind_Backtrace(add_frame, &(struct walk){.stack = stack, .slot = (uintptr_t)base});
}

struct frame_bounds {
    uintptr_t slot, next_slot;
    bool is_found;
};

static _Unwind_Reason_Code find_next_slot(struct _Unwind_Context *context, void *argument)
{
    struct frame_bounds *bounds = argument;
    uintptr_t slot = _Unwind_GetCFA(context) - WORD_BYTES;
    bounds->is_found |= slot == bounds->slot;
    if (slot <= bounds->slot)
        return _URC_NO_REASON;
    if (bounds->is_found && read_word(slot) == _Unwind_GetIP(context))
        bounds->next_slot = slot;
    return _URC_END_OF_STACK;
}

int vram_stack_measure_frame(const void *const *slot)
{
    struct frame_bounds bounds = {.slot = (uintptr_t)slot, .next_slot = (uintptr_t)slot};
    if (KNOWN_LAYOUT)
        _Unwind_Backtrace(find_next_slot, &bounds);
    return (int)((bounds.next_slot - bounds.slot) / WORD_BYTES);
}

/* ---- The cache ---- */

static unsigned hash_key(const struct node_key *key)
{
    return vram_hash_pointers(key->parts, VRAM_COUNT(key->parts));
}

/* Returns the node that matches the current stack. If there is none, `*missing_key` and `*parent` say where it belongs.
 * Each word that matches shows that the next word's address is within this thread's stack. */
static struct node *find_node(const struct vram_stack_key *root, struct node_key *missing_key, struct node **parent)
{
    struct node_key key = {{root->base, root->thread, root->caller, root->purpose}};
    for (*parent = NULL;;) {
        struct node *node;
        unsigned hash = hash_key(&key);
        HASH_FIND_BYHASHVALUE(hh, nodes, &key, sizeof key, hash, node);
        if (!node) {
            *missing_key = key;
            return NULL;
        }
        int index = node->shared_word_count;
        while (index < node->word_count && read_word(node->words[index].address) == node->words[index].value)
            index++;
        if (index == node->word_count)
            return node;
        key = (struct node_key){{node, (void *)(uintptr_t)index, (void *)read_word(node->words[index].address)}};
        *parent = node;
    }
}

void *vram_stack_cache_find(const struct vram_stack_key *key)
{
    struct node_key missing_key;
    struct node *parent;
    const struct node *node = find_node(key, &missing_key, &parent);
    return node ? node->value : NULL;
}

static int count_shared_words(const struct node *parent, int mismatch_index, const struct vram_stack *stack)
{
    int count = 0;
    while (count < mismatch_index && count < stack->word_count &&
           memcmp(&parent->words[count], &stack->words[count], sizeof *stack->words) == 0)
        count++;
    return count;
}

void vram_stack_cache_add(const struct vram_stack_key *key, const struct vram_stack *stack, void *value)
{
    if (!stack->is_cacheable || !stack->word_count)
        return;
    if (HASH_COUNT(nodes) == MAX_CACHED_STACKS)
        vram_stack_cache_clear();
    struct node_key missing_key;
    struct node *parent;
    struct node *node = find_node(key, &missing_key, &parent);
    if (node) {
        node->value = value;
        return;
    }
    size_t words_bytes = (size_t)stack->word_count * sizeof *stack->words;
    node = malloc(sizeof *node + words_bytes);
    if (!node)
        return;
    *node = (struct node){.key = missing_key, .value = value, .word_count = stack->word_count};
    if (parent)
        node->shared_word_count = count_shared_words(parent, (int)(uintptr_t)missing_key.parts[1], stack);
    memcpy(node->words, stack->words, words_bytes);
    unsigned hash = hash_key(&node->key);
    HASH_ADD_BYHASHVALUE(hh, nodes, key, sizeof node->key, hash, node);
    if (!node->hh.tbl)
        free(node);
}

void vram_stack_cache_clear(void)
{
    struct node *node = nodes;
    HASH_CLEAR(hh, nodes);
    while (node) {
        struct node *next = node->hh.next;
        free(node);
        node = next;
    }
}
