#include "readers/torch/segments.h"

#include "util/memory.h"

#include <stdlib.h>

static uint64_t end_of(struct range range)
{
    return range.address + range.bytes;
}

void segments_add(struct segments *segments, struct range range)
{
    if (range.bytes)
        APPEND(segments->ranges, segments->count, range);
    segments->total_bytes += range.bytes;
}

static int compare_ranges(const void *first, const void *second)
{
    const struct range *a = first;
    const struct range *b = second;
    return (a->address >= end_of(*b)) - (b->address >= end_of(*a));
}

void segments_sort(struct segments *segments)
{
    if (segments->count)
        qsort(segments->ranges, segments->count, sizeof *segments->ranges, compare_ranges);
}

bool segments_contain(const struct segments *sorted, uint64_t address)
{
    struct range byte = {address, 1};
    return sorted->count && bsearch(&byte, sorted->ranges, sorted->count, sizeof byte, compare_ranges);
}

bool segments_remove_overlap(struct segments *segments, struct range cut, struct range *taken, struct range rest[2])
{
    for (size_t i = segments->count; cut.bytes && i-- > 0;) {
        struct range range = segments->ranges[i];
        if (range.address >= end_of(cut) || cut.address >= end_of(range))
            continue;
        segments->ranges[i] = segments->ranges[--segments->count];
        segments->total_bytes -= range.bytes;
        *taken = range;
        rest[0] = (struct range){range.address, cut.address - vram_min(cut.address, range.address)};
        rest[1] = (struct range){end_of(cut), end_of(range) - vram_min(end_of(cut), end_of(range))};
        return true;
    }
    return false;
}
