#include "trace/python/cache.h"

#include "base/python_api.h"

#include <stdatomic.h>
#include <string.h>

/* ---- Invalidation ---- */

enum { TYPE_DEALLOC_OFFSET = 48 }; /* of tp_dealloc, in every version */

typedef void deallocator(void *object);

static deallocator *original_deallocator;
static _Atomic uint64_t generation = 1;

/* Code objects may share a flag, which only invalidates the cache more often. */
static atomic_bool *get_tracked_flag(const void *code)
{
    static atomic_bool flags[1 << 16];
    return &flags[vram_hash_pointers(&code, 1) % sizeof flags];
}

static void deallocate_code(void *code)
{
    if (atomic_exchange(get_tracked_flag(code), false))
        generation++;
    original_deallocator(code);
}

static deallocator **get_deallocator_slot(void)
{
    return (deallocator **)&PyCode_Type[TYPE_DEALLOC_OFFSET];
}

/* CPython's code watchers need 3.12 and the GIL, so the type's deallocator is wrapped. */
void vram_python_cache_track_code(const void *code)
{
    if (!original_deallocator) {
        original_deallocator = *get_deallocator_slot();
        __atomic_store_n(get_deallocator_slot(), deallocate_code, __ATOMIC_RELEASE);
    }
    *get_tracked_flag(code) = true;
}

/* A plug-in that links libvram statically may be unloaded before the interpreter ends. */
__attribute__((destructor)) static void restore_deallocator(void)
{
    if (original_deallocator && *get_deallocator_slot() == deallocate_code)
        *get_deallocator_slot() = original_deallocator;
}

uint64_t vram_python_cache_get_seed(void)
{
    return vram_extend_hash(0, generation);
}

/* ---- Lookup ---- */

enum { WAY_COUNT = 4, SET_BITS = 13 };

/* A set fills one cache line, and has its newest entry first. */
static _Alignas(64) struct entry {
    uint64_t hash;
    void *value;
} sets[1 << SET_BITS][WAY_COUNT];

static struct entry *get_set(uint64_t hash)
{
    return sets[hash >> (64 - SET_BITS)];
}

void *vram_python_cache_find(uint64_t hash)
{
    const struct entry *set = get_set(hash);
    for (int way = 0; way < WAY_COUNT; way++)
        if (set[way].hash == hash)
            return set[way].value;
    return NULL;
}

void vram_python_cache_add(uint64_t hash, void *value)
{
    struct entry *set = get_set(hash);
    memmove(&set[1], &set[0], (WAY_COUNT - 1) * sizeof *set);
    set[0] = (struct entry){hash, value};
}
