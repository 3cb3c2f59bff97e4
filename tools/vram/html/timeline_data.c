/* What the script needs to say who held memory at a sample. A sample is
 * [position, event, live bytes, reserved bytes, [owner, bytes, owner, bytes ...]], with the largest owner first. */
#include "html/panel.h"
#include "util/memory.h"
#include "views/describe.h"
#include "views/json.h"

#include <stdlib.h>

enum { MAX_OWNERS = 50, OWNERS_PER_ROW = 3 /* of a table */ };

struct data {
    const struct panel *panel;
    json_object *owners; /* only those that some sample lists */
    size_t *numbers;     /* by owner: its index in that list, from 1 */
};

static void push_owner(struct data *data, json_object *entries, const struct owner *owner, uint64_t bytes)
{
    if (!data->numbers[owner->index]) {
        /* The script shows what is left over as other owners'. */
        bool is_full = json_object_array_length(data->owners) >= OWNERS_PER_ROW * data->panel->capacity.rows;
        if (is_full && get_color(data->panel, owner) == OTHERS_COLOR)
            return;
        struct display_label label = get_owner_label(owner);
        json_object *object = json_push_object(data->owners);
        json_put_text(object, "title", label.title);
        json_put_text(object, "detail", label.detail);
        json_put_number(object, "color", (uint64_t)get_color(data->panel, owner));
        data->numbers[owner->index] = json_object_array_length(data->owners);
    }
    json_push(entries, json_number(data->numbers[owner->index] - 1));
    json_push(entries, json_number(bytes));
}

static json_object *timestamp_to_json(const struct panel *panel, const struct sample *sample, json_object *entries)
{
    json_object *snapshot = json_object_new_array();
    json_push(snapshot, json_number(get_timeline_position(panel->device, sample->when)));
    json_push(snapshot, json_number(sample->when.event));
    json_push(snapshot, json_number(sample->live_bytes));
    json_push(snapshot, json_number(shows_reserved(panel) ? sample->reserved_bytes : UNKNOWN));
    json_push(snapshot, entries);
    return snapshot;
}

static json_object *sample_to_json(struct data *data, const struct sample *sample)
{
    json_object *entries = json_object_new_array();
    for (size_t i = 0; i < sample->share_count; i++)
        push_owner(data, entries, sample->shares[i].owner, sample->shares[i].bytes);
    return timestamp_to_json(data->panel, sample, entries);
}

static json_object *state_to_json(struct data *data, const struct state *state)
{
    json_object *entries = json_object_new_array();
    for (size_t i = 0; i < vram_min(state->usage_count, MAX_OWNERS); i++)
        push_owner(data, entries, state->usages[i].owner, state->usages[i].bytes);
    struct sample sample = {
        .when = state->when, .live_bytes = state->live_bytes, .reserved_bytes = state->reserved_bytes};
    return timestamp_to_json(data->panel, &sample, entries);
}

void write_timeline_data(const struct panel *panel, uint64_t start, uint64_t span, uint64_t top_bytes)
{
    const struct device_analysis *device = panel->device;
    json_object *root = json_object_new_object();
    struct data data = {panel, json_put_array(root, "owners"), allocate_zeroed(device->owner_count, sizeof(size_t))};
    json_put_bool(root, "timed", device->timed);
    json_put_number(root, "start", start);
    json_put_number(root, "span", span);
    json_put_number(root, "top", top_bytes);

    json_object *landmarks = json_put_object(root, "landmarks");
    if (device->first_failure)
        json_put(landmarks, "failure", state_to_json(&data, &device->at_failure));
    if (device->peak.live_bytes)
        json_put(landmarks, "peak", state_to_json(&data, &device->peak));
    json_put(landmarks, "end", state_to_json(&data, &device->end));
    json_object *samples = json_put_array(root, "samples");
    for (size_t i = 0; i < panel->sample_count; i++)
        json_push(samples, sample_to_json(&data, panel->samples[i]));

    html(panel->out, "<script type=\"application/json\">");
    json_write(panel->out, root, JSON_COMPACT);
    html(panel->out, "</script>");
    free(data.numbers);
}
