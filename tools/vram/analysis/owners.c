#include "analysis/owners.h"

#include "analysis/arithmetic.h"

enum { MAX_SHAPES = 4096, FILTER_BITS = 1 << 17 };

/* Once shapes have run out most searches miss, and the filter says so without walking a chain. */
struct overflow {
    uint8_t filter[FILTER_BITS / 8];
    struct owner *of_size_class[SIZE_CLASSES];
};

static struct owner_key make_shape_key(const struct block *block)
{
    const struct origin *origin = &block->origin;
    if (block->count != 1)
        return (struct owner_key){.rows = UNKNOWN, .cols = UNKNOWN};
    if (origin->rows == UNKNOWN || origin->cols == UNKNOWN)
        return (struct owner_key){.rows = 1, .cols = block->bytes};
    return (struct owner_key){.name = origin->type, .rows = origin->rows, .cols = origin->cols};
}

static struct owner_key make_owner_key(enum grouping by, const struct block *block)
{
    const struct origin *origin = &block->origin;
    if (by == BY_SHAPE || (by == BY_DEFAULT && !origin->site && !origin->tag))
        return make_shape_key(block);
    struct owner_key key = {.rows = UNKNOWN, .cols = UNKNOWN};
    if (by == BY_MODULE)
        key.name = origin->path ? origin->path->module : NULL;
    else if (by != BY_TAG)
        key.name = origin->site;
    if (by == BY_TAG || by == BY_DEFAULT)
        key.detail = origin->tag;
    if (by == BY_STACK)
        key.detail = (const void *)origin->frames;
    return key;
}

static struct owner make_owner(enum grouping by, const struct owner_key *key, const struct origin *origin)
{
    struct owner owner = {.origin = {.rows = key->rows, .cols = key->cols}};
    if (key->rows != UNKNOWN) {
        owner.origin.type = key->name;
    } else if (key->cols != UNKNOWN) {
        owner.size_class = key->cols;
        owner.origin.cols = UNKNOWN;
    } else if (by == BY_MODULE) {
        owner.module = key->name;
    } else if (by == BY_STACK) {
        owner.origin =
            (struct origin){origin->site, NULL, origin->frames, origin->depth, NULL, UNKNOWN, UNKNOWN, origin->path};
    } else {
        owner.origin.site = key->name;
        owner.origin.tag = key->detail;
    }
    if (owner.origin.site && origin->path) {
        owner.module = origin->path->module;
        owner.function = origin->path->function;
    }
    return owner;
}

static struct owner *find_owner(const struct owners *owners, const struct owner_key *key)
{
    struct tracked_owner *found;
    HASH_FIND(hh, owners->table, key, sizeof *key, found);
    return found ? &found->owner : NULL;
}

static struct owner *find_or_add(struct owners *owners, const struct owner_key *key, const struct block *block)
{
    struct owner *found = find_owner(owners, key);
    if (found)
        return found;
    struct tracked_owner *added = allocate_zeroed(1, sizeof *added);
    added->key = *key;
    added->owner = make_owner(owners->by, key, &block->origin);
    added->owner.index = owners->count;
    HASH_ADD(hh, owners->table, key, sizeof *key, added);
    APPEND(owners->all, owners->count, &added->owner);
    owners->shape_count += key->rows != UNKNOWN;
    return &added->owner;
}

static unsigned get_filter_bit(const struct owner_key *key)
{
    return hash_words(key, sizeof *key) % FILTER_BITS;
}

static struct overflow *get_overflow(struct owners *owners)
{
    if (owners->overflow)
        return owners->overflow;
    owners->overflow = allocate_zeroed(1, sizeof *owners->overflow);
    for (size_t i = 0; i < owners->count; i++) {
        unsigned bit = get_filter_bit(&get_tracked_owner(owners->all[i])->key);
        owners->overflow->filter[bit / 8] |= 1U << bit % 8;
    }
    return owners->overflow;
}

struct owner *get_owner(struct owners *owners, const struct block *block)
{
    struct owner_key key = make_owner_key(owners->by, block);
    if (key.rows == UNKNOWN || owners->shape_count < MAX_SHAPES)
        return find_or_add(owners, &key, block);
    struct overflow *overflow = get_overflow(owners);
    unsigned bit = get_filter_bit(&key), class = get_size_class(block->bytes);
    struct owner *found = overflow->filter[bit / 8] >> bit % 8 & 1 ? find_owner(owners, &key) : NULL;
    if (!found && !overflow->of_size_class[class])
        overflow->of_size_class[class] =
            find_or_add(owners, &(struct owner_key){.rows = UNKNOWN, .cols = (uint64_t)1 << class}, block);
    return found ? found : overflow->of_size_class[class];
}

struct owner *get_exact_owner(struct owners *owners, const struct block *block)
{
    struct owner_key key = make_owner_key(owners->by, block);
    return find_or_add(owners, &key, block);
}

void owners_clear(struct owners *owners)
{
    free(owners->overflow);
    TABLE_CLEAR(owners->stacks, free);
    TABLE_CLEAR(owners->table, free);
    free((void *)owners->all);
}
