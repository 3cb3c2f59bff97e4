/* The address ranges that PyTorch has reserved on one GPU. Expandable segments are mapped and unmapped in pieces, so a
 * release may take part of a range, or several. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct range {
    uint64_t address;
    uint64_t bytes;
};

struct segments {
    struct range *ranges;
    size_t count;
    uint64_t total_bytes;
};

void segments_add(struct segments *segments, struct range range);

/* For ranges that do not overlap. */
void segments_sort(struct segments *segments);
bool segments_contain(const struct segments *sorted, uint64_t address);

/* Takes out one whole range that overlaps `cut`, and gives what is left of it on either side, which may be empty. False
 * if none overlaps. */
bool segments_remove_overlap(struct segments *segments, struct range cut, struct range *taken, struct range rest[2]);
