/* A set of addresses. */
#pragma once

#include "util/address_map.h"

#include <stdbool.h>

struct address_set {
    struct address_map addresses;
};

bool addresses_contain(const struct address_set *set, uint64_t address);
bool addresses_add(struct address_set *set, uint64_t address); /* false if it was there */
bool addresses_remove(struct address_set *set, uint64_t address);
void addresses_clear(struct address_set *set);
