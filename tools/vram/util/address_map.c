#include "util/address_map.h"

#include "util/memory.h"
#include "util/table.h"

#include <stdlib.h>

static size_t get_home_slot(const struct address_map *map, uint64_t address)
{
    return hash_words(&address, sizeof address) & (map->slot_count - 1);
}

/* The address's slot, or else the empty one where it would be inserted. */
static size_t find_slot(const struct address_map *map, uint64_t address)
{
    size_t at = get_home_slot(map, address);
    while (map->slots[at].value && map->slots[at].address != address)
        at = (at + 1) & (map->slot_count - 1);
    return at;
}

void *address_map_find(const struct address_map *map, uint64_t address)
{
    return map->count ? map->slots[find_slot(map, address)].value : NULL;
}

static void grow_table(struct address_map *map)
{
    struct address_map old = *map;
    map->slot_count = vram_max(2 * old.slot_count, 4);
    map->slots = allocate_zeroed(map->slot_count, sizeof *map->slots);
    for (size_t i = 0; i < old.slot_count; i++)
        if (old.slots[i].value)
            map->slots[find_slot(map, old.slots[i].address)] = old.slots[i];
    free(old.slots);
}

void address_map_add(struct address_map *map, uint64_t address, void *value)
{
    if (2 * ++map->count > map->slot_count)
        grow_table(map);
    map->slots[find_slot(map, address)] = (struct address_slot){address, value};
}

/* Backward-shift deletion: a later entry moves into the empty slot if its probe sequence passes through it. */
void address_map_remove(struct address_map *map, uint64_t address)
{
    size_t mask = map->slot_count - 1, empty_slot = find_slot(map, address);
    for (size_t at = (empty_slot + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - get_home_slot(map, map->slots[at].address)) & mask) >= ((at - empty_slot) & mask)) {
            map->slots[empty_slot] = map->slots[at];
            empty_slot = at;
        }
    }
    map->slots[empty_slot].value = NULL;
    map->count--;
}

void address_map_clear(struct address_map *map)
{
    free(map->slots);
    *map = (struct address_map){0};
}
