#include "readers/torch/address_set.h"

bool addresses_contain(const struct address_set *set, uint64_t address)
{
    return address_map_find(&set->addresses, address) != NULL;
}

bool addresses_add(struct address_set *set, uint64_t address)
{
    bool is_new = !addresses_contain(set, address);
    if (is_new)
        address_map_add(&set->addresses, address, set);
    return is_new;
}

bool addresses_remove(struct address_set *set, uint64_t address)
{
    bool was_there = addresses_contain(set, address);
    if (was_there)
        address_map_remove(&set->addresses, address);
    return was_there;
}

void addresses_clear(struct address_set *set)
{
    address_map_clear(&set->addresses);
}
