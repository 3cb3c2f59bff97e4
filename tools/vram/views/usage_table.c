#include "views/usage_table.h"

#include "analysis/arithmetic.h"
#include "cli/format.h"
#include "cli/table.h"
#include "util/memory.h"

#include <stdlib.h>

enum { INDENT = 4, FRAMES_SHOWN = 8, CALLERS_SHOWN = 5, HEAVY_SHARE = 10 };

void print_section_heading(const char *heading)
{
    printf("\n  %s\n", apply_style(STYLE_BOLD, heading));
}

static const char *append_ellipsis(const char *text, bool mixed)
{
    return mixed ? join_strings(text, ", ", "...") : text;
}

static const char *escape_or_default(const char *raw, const char *fallback)
{
    return raw ? escape_text(raw) : fallback;
}

static const char *format_shape_cell(const struct owner_usage *usage)
{
    const struct origin *largest = &usage->largest;
    if (usage->owner->size_class || usage->owner->origin.rows != UNKNOWN)
        return format_owner_name(usage->owner);
    bool is_only_a_size = largest->rows == 1 && largest->cols >= usage->bytes / usage->blocks;
    const char *shape = is_only_a_size ? NULL : format_shape(largest);
    return shape ? append_ellipsis(shape, usage->mixed_shapes) : NULL;
}

void add_stack_rows(struct table *table, const struct owner *owner)
{
    const struct origin *stack = &owner->origin;
    for (size_t i = 1; i < vram_min(stack->depth, FRAMES_SHOWN); i++)
        table_add_note(table, format_string("  from %s", escape_text(stack->frames[i])));
    if (stack->depth > FRAMES_SHOWN)
        table_add_note(table, format_string("  and %s", format_quantity(stack->depth - FRAMES_SHOWN, "more frame")));
}

static void add_callers(struct table *table, struct callers callers, uint64_t total_bytes, size_t top, int level)
{
    struct caller rest = {0};
    for (size_t i = top; i < callers.count; i++) {
        rest.bytes += callers.items[i].bytes;
        rest.blocks += callers.items[i].blocks;
    }
    for (size_t i = 0; i < callers.count && i <= top; i++) {
        const struct caller *caller = i < top ? &callers.items[i] : &rest;
        const char *name = i < top ? format_string("from %s", escape_text(caller->frame->text))
                                   : format_string("(%s)", format_quantity(callers.count - top, "more caller"));
        TABLE_ROW(table, format_size(caller->bytes), format_percent(caller->bytes, total_bytes),
                  format_count(caller->blocks), format_string("%*s%s", 2 * level, "", name));
        add_callers(table, caller->callers, total_bytes, top, level + 1);
    }
}

static const char *format_site_cell(const struct owner_usage *usage, enum grouping by, bool any_site)
{
    const struct origin *largest = &usage->largest;
    if (by == BY_MODULE)
        return escape_or_default(usage->owner->module, "(no module)");
    if (!largest->site)
        return append_ellipsis(any_site || by == BY_SITE || by == BY_STACK ? "(no site)" : NULL, usage->mixed_sites);
    const struct call_path *path = largest->path ? largest->path : &(struct call_path){0};
    return append_ellipsis(format_site(largest->site, path->function, path->module), usage->mixed_sites);
}

static void add_usage_row(struct table *table, const struct owner_usage *usage, uint64_t total_bytes, enum grouping by,
                          bool any_site, size_t top)
{
    const char *tag = escape_or_default(usage->largest.tag, by == BY_TAG ? "(no tag)" : NULL);
    TABLE_ROW(table, format_size(usage->bytes), format_percent(usage->bytes, total_bytes), format_count(usage->blocks),
              format_site_cell(usage, by, any_site), append_ellipsis(tag, usage->mixed_tags), format_shape_cell(usage));
    add_stack_rows(table, usage->owner);
    if (usage->bytes >= total_bytes / HEAVY_SHARE || top == SIZE_MAX)
        add_callers(table, usage->callers, total_bytes, vram_max(top, CALLERS_SHOWN), 1);
}

void print_usages(const char *heading, const struct state *state, enum grouping by, size_t top)
{
    if (!state->usage_count)
        return;
    struct table table = {
        .columns = {{"Size", .right = true},
                    {"Share", .right = true},
                    {"Blocks", .right = true},
                    {.heading = by == BY_MODULE ? "Module" : "Site"},
                    {.heading = "Tag"},
                    {.heading = "Shape"}},
        .indent = INDENT,
    };
    uint64_t rest_bytes = state->live_bytes, rest_blocks = state->live_blocks;
    size_t shown = vram_min(state->usage_count, top);
    bool any_site = false;
    for (size_t i = 0; i < shown; i++)
        any_site |= state->usages[i].largest.site != NULL;
    for (const struct owner_usage *usage = state->usages; usage < state->usages + shown; usage++) {
        add_usage_row(&table, usage, state->live_bytes, by, any_site, top);
        rest_bytes -= usage->bytes;
        rest_blocks -= usage->blocks;
    }
    if (shown < state->usage_count) {
        const char *cells[TABLE_COLUMNS] = {format_size(rest_bytes), format_percent(rest_bytes, state->live_bytes),
                                            format_count(rest_blocks)};
        enum { SITE = 3, TAG, SHAPE };
        bool has_tag = by == BY_TAG || state->usages->largest.tag;
        size_t column = any_site || by == BY_SITE || by == BY_STACK || by == BY_MODULE ? SITE : has_tag ? TAG : SHAPE;
        cells[column] = format_string("(%s more)", format_count(state->usage_count - shown));
        table_add(&table, cells);
    }
    print_section_heading(heading);
    table_print(&table);
}
