/* The pool's regions at one point in time, to one scale, with their blocks and free space. */
#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "html/panel.h"
#include "util/memory.h"
#include "views/describe.h"

#include <stdlib.h>

enum { ROWS = 5, MAX_REGIONS_PER_ROW = 10, PIECES_PER_REGION = 4, FREE_SPACE = COLOR_COUNT + 1 };

struct mapped_region {
    struct region region;
    const struct block *blocks;
    size_t block_count;
};

/* Neighbors that are too small to see gather into one piece, in the color that has the most of it. */
struct piece {
    uint64_t bytes_by_color[FREE_SPACE + 1];
    uint64_t bytes;
    size_t block_count;
    const struct owner *owner; /* of all its blocks, or NULL */
};

struct map {
    const struct panel *panel;
    uint64_t visible_bytes;
    struct piece piece;
};

static void flush_piece(struct map *map)
{
    const struct piece *piece = &map->piece;
    int color = 0;
    for (int other = 1; other <= FREE_SPACE; other++)
        color = piece->bytes_by_color[other] > piece->bytes_by_color[color] ? other : color;
    const char *what = piece->owner ? format_owner_name(piece->owner) : piece->block_count ? "several owners" : "free";
    if (piece->block_count > 1)
        what = format_string("%s of %s", format_quantity(piece->block_count, "block"), what);
    if (piece->bytes)
        html(map->panel->out, "<i class=\"%s\" style=\"flex:%zu\" title=\"%s: %s\"></i>",
             color == FREE_SPACE ? "free" : format_string("c%d", color), piece->bytes, format_size(piece->bytes), what);
    map->piece = (struct piece){0};
}

/* With no owner, it is free space. */
static void add_piece(struct map *map, const struct owner *owner, uint64_t bytes)
{
    struct piece *piece = &map->piece;
    if (bytes >= map->visible_bytes)
        flush_piece(map);
    if (owner)
        piece->owner = !piece->block_count++ || piece->owner == owner ? owner : NULL;
    piece->bytes_by_color[owner ? get_color(map->panel, owner) : FREE_SPACE] += bytes;
    piece->bytes += bytes;
    if (piece->bytes >= map->visible_bytes)
        flush_piece(map);
}

static void write_region(struct map *map, const struct mapped_region *mapped, uint64_t row_bytes)
{
    uint64_t at = mapped->region.address, end = saturating_add(at, mapped->region.bytes);
    html(map->panel->out, "<div class=\"region\" style=\"--part:%g%%\">", get_percent(mapped->region.bytes, row_bytes));
    for (size_t i = 0; i < mapped->block_count; i++) {
        const struct block *block = &mapped->blocks[i];
        add_piece(map, NULL, saturating_subtract(block->address, at));
        at = vram_max(at, block->address);
        uint64_t bytes = vram_min(round_block_size(block->bytes), end - at);
        add_piece(map, block->owner, bytes);
        at += bytes;
    }
    add_piece(map, NULL, end - at);
    flush_piece(map);
    html(map->panel->out, "</div>\n");
}

static int compare_by_size_descending(const void *a, const void *b)
{
    const struct region *first = &((const struct mapped_region *)a)->region;
    const struct region *second = &((const struct mapped_region *)b)->region;
    int order = compare_numbers(second->bytes, first->bytes);
    return order ? order : compare_numbers(first->address, second->address);
}

/* Chunks of virtual memory that touch are one region. The caller frees the array. */
static struct mapped_region *list_regions(const struct state *state, bool is_virtual, size_t *count)
{
    struct mapped_region *regions = allocate_zeroed(state->region_count, sizeof *regions);
    size_t next = 0;
    for (size_t i = 0; i < state->region_count; i++) {
        struct region region = state->regions[i];
        while (next < state->block_count && state->blocks[next].address < region.address)
            next++;
        struct mapped_region *last = *count ? &regions[*count - 1] : NULL;
        if (last && is_virtual && last->region.address + last->region.bytes == region.address)
            last->region.bytes += region.bytes;
        else
            *(last = &regions[(*count)++]) = (struct mapped_region){region, state->blocks + next, 0};
        for (; next < state->block_count && state->blocks[next].address - region.address < region.bytes; next++)
            last->block_count++;
    }
    qsort(regions, *count, sizeof *regions, compare_by_size_descending);
    return regions;
}

static void write_map(const struct panel *panel, const char *snapshot, const struct state *state, uint64_t failed_bytes)
{
    size_t count = 0;
    struct mapped_region *regions = list_regions(state, panel->device->label.virtual_memory, &count);
    size_t shown = vram_min(count, panel->capacity.map_pieces / PIECES_PER_REGION + 1);
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < count; i++)
        total_bytes = saturating_add(total_bytes, regions[i].region.bytes);
    uint64_t row_bytes =
        vram_max(regions->region.bytes, count > MAX_REGIONS_PER_ROW ? total_bytes / ROWS : total_bytes);

    html(panel->out,
         "<section class=\"card pool\"><div class=\"heading\"><h3>The pool at %s</h3><p>%s of %s unused, in %s. "
         "The largest free block is <b>%s</b>.</p></div><div class=\"map\" role=\"img\" aria-label=\"A map of the "
         "regions\">\n",
         snapshot, format_size(saturating_subtract(total_bytes, state->live_bytes)), format_size(total_bytes),
         format_quantity(count, "region"), format_size(state->largest_free_block_bytes));
    struct map map = {.panel = panel, .visible_bytes = total_bytes / panel->capacity.map_pieces + 1};
    for (size_t i = 0; i < shown; i++)
        write_region(&map, &regions[i], row_bytes);
    html(panel->out, "</div>");
    if (failed_bytes != UNKNOWN)
        html(panel->out, "<div class=\"failed\"><i style=\"--part:%g%%\"></i>The request for %s, %s</div>",
             get_percent(vram_min(failed_bytes, row_bytes), row_bytes), format_size(failed_bytes),
             failed_bytes > row_bytes ? "which is wider than this map" : "to the same scale");
    write_omitted_count(panel->out, count - shown, "smaller region");
    html(panel->out, "</section>\n");
    free(regions);
}

void write_maps(const struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    if (!includes_all_blocks(panel->analysis))
        return;
    if (device->first_failure && device->at_failure.region_count)
        write_map(panel, "the failure", &device->at_failure, device->first_failure->bytes);
    if (device->peak.region_count)
        write_map(panel, "the peak", &device->peak, UNKNOWN);
}
