#include "readers/torch/history.h"

#include "readers/bounds.h"
#include "util/memory.h"

static enum action classify_action(const struct value *entry)
{
    static const struct {
        const char *name;
        enum action action;
    } actions[] = {
        {"alloc", ALLOCATED},        {"free_completed", FREED}, {"free", FREED},
        {"segment_alloc", RESERVED}, {"segment_map", RESERVED}, {"segment_free", RELEASED},
        {"segment_unmap", RELEASED}, {"oom", OUT_OF_MEMORY},    {"free_requested", FREE_REQUESTED},
    };
    const char *name = get_text_member(entry, "action");
    for (size_t i = 0; name && i < VRAM_COUNT(actions); i++)
        if (strcmp(name, actions[i].name) == 0)
            return actions[i].action;
    return IGNORED;
}

bool is_valid_range(struct range range)
{
    return range.bytes <= BLOCK_LIMIT_BYTES && range.address < UNKNOWN - range.bytes;
}

struct range get_entry_range(const struct value *entry)
{
    return (struct range){get_number_member(entry, "addr"), get_number_member(entry, "size")};
}

/* A block is in use until free_completed, but skip_actions may have kept those out of the history. Then the request
 * is the last that is heard of it. */
enum action *classify_actions(const struct value *history, struct address_set *awaiting_free)
{
    enum action *actions = allocate_zeroed(history->count, sizeof *actions);
    for (size_t i = history->count; i-- > 0;) {
        uint64_t address = get_entry_range(history->items[i]).address;
        actions[i] = classify_action(history->items[i]);
        if (actions[i] == FREED)
            addresses_add(awaiting_free, address);
        else if (actions[i] == ALLOCATED)
            addresses_remove(awaiting_free, address);
        else if (actions[i] == FREE_REQUESTED)
            actions[i] = addresses_remove(awaiting_free, address) ? IGNORED : FREED;
    }
    return actions;
}

/* PyTorch asks the driver for whole segments of up to 20 MiB more, and the driver keeps a little back. With more free
 * memory than that, the driver was never asked: set_per_process_memory_fraction stood in the way. */
const char *get_oom_cause(uint64_t bytes, uint64_t device_free_bytes, uint64_t cached_bytes, uint64_t private_bytes)
{
    const uint64_t slack_bytes = 64 * VRAM_MIB;
    if (device_free_bytes == UNKNOWN)
        return "unknown";
    if (bytes <= device_free_bytes)
        return device_free_bytes - bytes > slack_bytes ? "fraction" : "unknown";
    if (bytes <= cached_bytes - private_bytes)
        return "fragmentation";
    return bytes - device_free_bytes <= private_bytes || bytes <= cached_bytes ? "graphs" : "device";
}
