/* Which owner of an old run is which of a new one, although edits move lines and builds move directories. */
#pragma once

#include "analysis/difference.h"

/* Fills in `changed`, in no order. */
void pair_owners(struct device_difference *difference);

/* Orders frames by function and file, whatever their lines and directories. */
int compare_functions(const struct frame *a, const struct frame *b);
