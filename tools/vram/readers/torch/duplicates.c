#include "readers/torch/duplicates.h"

#include "util/memory.h"
#include "util/table.h"

#include <string.h>

enum { SEGMENT_ALIGNMENT_BYTES = 2 << 20, CLOCK_TOLERANCE_US = 1000000 };

struct logged_segment {
    struct segment_key {
        const struct process *process;
        uint64_t address;
    } key;
    UT_hash_handle hh;
};

static bool has_segment(const struct session *session, struct segment_key key)
{
    struct logged_segment *segment;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot follow a struct read as bytes
    HASH_FIND(hh, session->torch_segments, &key, sizeof key, segment);
    return segment;
}

/* The log has no address for an expandable segment, but has that of its first block. */
void record_torch_segment(struct session *session, const struct event *event)
{
    struct segment_key key = {event->process, event->address};
    if (!event->memory_kind || event->address % SEGMENT_ALIGNMENT_BYTES != 0 ||
        strcmp(event->memory_kind, "pytorch") != 0 || has_segment(session, key))
        return;
    struct logged_segment *segment = allocate_zeroed(1, sizeof *segment);
    segment->key = key;
    HASH_ADD(hh, session->torch_segments, key, sizeof key, segment);
}

void free_torch_segments(struct session *session)
{
    TABLE_CLEAR(session->torch_segments, free);
}

static bool was_allocating_at(const struct process *process, uint64_t epoch_us)
{
    return process->start_us - CLOCK_TOLERANCE_US <= epoch_us &&
           epoch_us <= process->start_us + process->latest_allocation_us + CLOCK_TOLERANCE_US;
}

bool is_logged_segment(const struct session *session, uint64_t address, uint64_t first_entry_us, int rank)
{
    for (size_t i = 0; session->torch_segments && i < session->reading->process_count; i++) {
        const struct process *process = session->reading->processes[i];
        if ((rank < 0 || process->rank < 0 || rank == process->rank) &&
            (first_entry_us == UNKNOWN || was_allocating_at(process, first_entry_us)) &&
            has_segment(session, (struct segment_key){process, address}))
            return true;
    }
    return false;
}
