/* What flame.js draws. A stack is [frames shared with the one before, bytes, blocks, its other frames...]. */
#include "cli/format.h"
#include "html/panel.h"
#include "util/table.h"
#include "views/describe.h"
#include "views/json.h"
#include "views/stack_paths.h"

enum { MAX_FRAME_COLUMNS = 240 };

struct numbered_frame {
    const char *text;
    size_t number;
    UT_hash_handle hh;
};

struct flame {
    json_object *frames;
    json_object *snapshots;
    struct numbered_frame *numbers;
    size_t max_stacks;
};

static size_t get_frame_index(struct flame *flame, const char *text)
{
    struct numbered_frame *frame;
    HASH_FIND_PTR(flame->numbers, &text, frame);
    if (!frame) {
        frame = allocate_zeroed(1, sizeof *frame);
        *frame = (struct numbered_frame){.text = text, .number = HASH_COUNT(flame->numbers)};
        HASH_ADD_PTR(flame->numbers, text, frame);
        json_push(flame->frames, json_text(clip_text(escape_text(text), MAX_FRAME_COLUMNS)));
    }
    return frame->number;
}

static void add_state(struct flame *flame, const char *name, const struct state *state)
{
    if (!state->live_bytes)
        return;
    json_object *snapshot = json_push_object(flame->snapshots);
    json_put_text(snapshot, "name", name);
    json_object *stacks = json_put_array(snapshot, "stacks");
    struct stack_paths paths = build_stack_paths(state, flame->max_stacks);
    for (const struct stack_path *path = paths.items; path < paths.items + paths.count; path++) {
        json_object *stack = json_object_new_array_ext((int)(3 + path->depth - path->shared));
        json_push(stack, json_number(path->shared));
        json_push(stack, json_number(path->bytes));
        json_push(stack, json_number(path->blocks));
        for (size_t i = path->shared; i < path->depth; i++)
            json_push(stack, json_number(get_frame_index(flame, path->frames[i])));
        json_push(stacks, stack);
    }
    stack_paths_clear(&paths);
}

void write_flame_graph(const struct panel *panel)
{
    const struct device_analysis *device = panel->device;
    if (!device->has_stacks || !device->peak.live_bytes)
        return;
    json_object *root = json_object_new_object();
    struct flame flame = {json_put_array(root, "frames"), json_put_array(root, "snapshots"), NULL,
                          panel->capacity.stacks};
    if (device->first_failure)
        add_state(&flame, "At the failure", &device->at_failure);
    add_state(&flame, "At the peak", &device->peak);
    add_state(&flame, get_end_label(device), get_end_state(device));

    html(panel->out, "<section class=\"card flame\" hidden><div class=\"heading\"><h3>Call stacks</h3></div>"
                     "<script type=\"application/json\">");
    json_write(panel->out, root, JSON_COMPACT);
    html(panel->out, "</script></section>\n");
    TABLE_CLEAR(flame.numbers, free);
}
