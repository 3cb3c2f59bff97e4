#include "readers/torch/snapshot.h"

#include "readers/bounds.h"
#include "readers/torch/duplicates.h"
#include "readers/torch/frames.h"
#include "readers/torch/history.h"
#include "util/memory.h"

#include <inttypes.h>
#include <stdlib.h>

struct gpu {
    int device;
    const struct value *history;
    enum action *actions;
    size_t next; /* in the history */
    struct segments segments;
    struct address_set allocated;     /* by the history, and not freed in it */
    struct address_set awaiting_free; /* at the end */
    struct segments private_pools;    /* at the end, by address */
    struct event *older;              /* blocks from before the history */
    size_t older_count;
    uint64_t live_bytes;
    uint64_t private_live_bytes;
};

struct snapshot {
    struct input *input;
    struct process *process;
    struct gpu gpus[GPU_LIMIT + 1]; /* and the host's pinned memory */
    int gpu_count;
    bool has_allocations; /* in its history */
    const struct value *annotations;
    size_t next_annotation;
    uint64_t malformed_entry_count;
};

static struct event make_gpu_event(const struct snapshot *snapshot, const struct gpu *gpu, enum event_kind kind,
                                   struct range range)
{
    struct event event = make_event(kind, snapshot->process, gpu->next + 1);
    event.device = gpu->device;
    event.address = range.address;
    event.bytes = range.bytes;
    return event;
}

static void set_stream(struct event *event, const struct value *owner)
{
    uint64_t stream = get_number_member(owner, "stream");
    event->async = true;
    event->stream = stream && stream != UNKNOWN ? stream : LEGACY_STREAM;
}

static void count_live(struct gpu *gpu, uint64_t address, uint64_t change_bytes)
{
    gpu->live_bytes += change_bytes;
    gpu->private_live_bytes += segments_contain(&gpu->private_pools, address) ? change_bytes : 0;
}

static void add_older_block(struct snapshot *snapshot, struct gpu *gpu, struct range range, const struct value *place,
                            const struct value *stream_owner)
{
    struct event event = make_gpu_event(snapshot, gpu, EVENT_ALLOCATE, range);
    event.existing = snapshot->process->starts_mid_run = true;
    set_stream(&event, stream_owner);
    resolve_torch_site(&event, place);
    APPEND(gpu->older, gpu->older_count, event);
    count_live(gpu, range.address, range.bytes);
}

/* A list that stood in several places could make a small file take for ever. */
static size_t visit(struct snapshot *snapshot, struct value *list)
{
    if (!list || list->kind != VALUE_LIST)
        return 0;
    if (list->visited && list->count)
        reject_input(snapshot->input, "its pickle uses one list in several places, so it is no PyTorch snapshot.");
    list->visited = true;
    return snapshot->input->error ? 0 : list->count;
}

static struct gpu *get_gpu(struct snapshot *snapshot, uint64_t number)
{
    if (number >= GPU_LIMIT) {
        reject_input(snapshot->input, "it has more GPUs than the limit of %d, so it is no PyTorch snapshot.",
                     GPU_LIMIT);
        number = 0;
    }
    snapshot->gpu_count = (int)vram_max((size_t)snapshot->gpu_count, number + 1);
    snapshot->gpus[number].device = (int)number;
    return &snapshot->gpus[number];
}

static struct gpu *get_segment_gpu(struct snapshot *snapshot, const struct value *segment)
{
    uint64_t device = get_number_member(segment, "device");
    return get_gpu(snapshot, device == UNKNOWN ? 0 : device);
}

static void scan_history(struct snapshot *snapshot, struct gpu *gpu, const struct value *history)
{
    gpu->history = history;
    gpu->actions = classify_actions(history, &gpu->awaiting_free);
    for (size_t i = 0; i < history->count; i++) {
        const struct value *entry = history->items[i];
        enum action action = gpu->actions[i];
        struct range range = get_entry_range(entry);
        snapshot->has_allocations |= action == ALLOCATED;
        if (action == ALLOCATED && is_valid_range(range))
            addresses_add(&gpu->allocated, range.address);
        else if (action == FREED && is_valid_range(range) && !addresses_remove(&gpu->allocated, range.address))
            add_older_block(snapshot, gpu, range, NULL, entry);
    }
}

static void add_segment(struct snapshot *snapshot, struct gpu *gpu, struct range range)
{
    if (gpu->segments.count >= SEGMENT_LIMIT)
        reject_input(snapshot->input, "it has more segments than the limit of %d on one GPU.", SEGMENT_LIMIT);
    segments_add(&gpu->segments, range);
}

/* Older versions give a block no address of its own. */
static struct range get_block_range(const struct value *block, uint64_t *next_address)
{
    struct range range = {get_number_member(block, "address"), get_number_member(block, "requested_size")};
    range.address = range.address == UNKNOWN ? *next_address : range.address;
    range.bytes = range.bytes == UNKNOWN ? get_number_member(block, "size") : range.bytes;
    *next_address = range.address + get_number_member(block, "size");
    return range;
}

/* The default pool is (0, 0). The others belong to CUDA graphs, or to a MemPool. */
static bool is_private(const struct value *segment)
{
    const struct value *id = get_member(segment, "segment_pool_id", VALUE_LIST);
    return id && id->count == 2 && id->items[0]->kind == VALUE_NUMBER && id->items[1]->kind == VALUE_NUMBER &&
           (id->items[0]->number || id->items[1]->number);
}

/* What the history needs to know of the end. */
static void index_segment(struct snapshot *snapshot, struct gpu *gpu, const struct value *segment)
{
    struct range whole = {get_number_member(segment, "address"), get_number_member(segment, "total_size")};
    struct value *blocks = get_member(segment, "blocks", VALUE_LIST);
    if (is_private(segment) && is_valid_range(whole))
        segments_add(&gpu->private_pools, whole);
    for (size_t i = 0, count = visit(snapshot, blocks); i < count; i++) {
        const char *state = get_text_member(blocks->items[i], "state");
        uint64_t address = get_block_range(blocks->items[i], &whole.address).address;
        if (state && starts_with(state, "active") && ends_with(state, "_free"))
            addresses_add(&gpu->awaiting_free, address);
    }
}

static void scan_segment(struct snapshot *snapshot, struct gpu *gpu, const struct value *segment)
{
    struct range whole = {get_number_member(segment, "address"), get_number_member(segment, "total_size")};
    if (!is_valid_range(whole)) {
        snapshot->malformed_entry_count++;
        return;
    }
    add_segment(snapshot, gpu, whole);
    const struct value *blocks = get_member(segment, "blocks", VALUE_LIST);
    for (size_t i = 0; blocks && i < blocks->count; i++) {
        const struct value *block = blocks->items[i];
        const char *state = get_text_member(block, "state");
        struct range range = get_block_range(block, &whole.address);
        if (!state || !is_valid_range(range))
            snapshot->malformed_entry_count++;
        else if (starts_with(state, "active") && !addresses_contain(&gpu->allocated, range.address))
            add_older_block(snapshot, gpu, range, block, segment);
    }
}

static void emit_region(struct snapshot *snapshot, struct gpu *gpu, struct event event, enum event_kind kind,
                        struct range range)
{
    event.kind = kind;
    event.address = range.address;
    event.bytes = range.bytes;
    event.reserved_bytes = gpu->segments.total_bytes;
    if (range.bytes)
        emit_event(snapshot->input, &event);
}

/* With no `event`, no event is emitted. */
static void release(struct snapshot *snapshot, struct gpu *gpu, struct range cut, const struct event *event)
{
    struct range taken;
    struct range rest[2];
    while (segments_remove_overlap(&gpu->segments, cut, &taken, rest)) {
        add_segment(snapshot, gpu, rest[0]);
        add_segment(snapshot, gpu, rest[1]);
        if (event) {
            emit_region(snapshot, gpu, *event, EVENT_RELEASE, taken);
            emit_region(snapshot, gpu, *event, EVENT_RESERVE, rest[0]);
            emit_region(snapshot, gpu, *event, EVENT_RESERVE, rest[1]);
        }
    }
}

static int compare_addresses(const void *first, const void *second)
{
    uint64_t a = ((const struct event *)first)->address;
    uint64_t b = ((const struct event *)second)->address;
    return (a > b) - (a < b);
}

/* Undoes the history to find the segments at its start, and lists them and the older blocks. */
static void emit_start(struct snapshot *snapshot, struct gpu *gpu)
{
    for (size_t i = gpu->history ? gpu->history->count : 0; i-- > 0 && !snapshot->input->error;) {
        enum action action = gpu->actions[i];
        struct range range = get_entry_range(gpu->history->items[i]);
        if (action == RESERVED && is_valid_range(range))
            release(snapshot, gpu, range, NULL);
        else if (action == RELEASED && is_valid_range(range))
            add_segment(snapshot, gpu, range);
    }
    struct event region = make_gpu_event(snapshot, gpu, EVENT_RESERVE, (struct range){0});
    region.existing = true;
    for (size_t i = 0; i < gpu->segments.count; i++)
        emit_region(snapshot, gpu, region, EVENT_RESERVE, gpu->segments.ranges[i]);
    if (gpu->older_count)
        qsort(gpu->older, gpu->older_count, sizeof *gpu->older, compare_addresses);
    for (size_t i = 0; i < gpu->older_count; i++)
        emit_event(snapshot->input, &gpu->older[i]);
}

static void emit_failure(struct snapshot *snapshot, const struct gpu *gpu, struct event event,
                         const struct value *entry)
{
    uint64_t cached_bytes = gpu->segments.total_bytes - vram_min(gpu->segments.total_bytes, gpu->live_bytes);
    event.kind = EVENT_FAILURE;
    event.address = UNKNOWN;
    event.free_bytes = get_number_member(entry, "device_free");
    uint64_t private_bytes = 0;
    for (size_t i = 0; gpu->private_pools.count && i < gpu->segments.count; i++)
        private_bytes +=
            segments_contain(&gpu->private_pools, gpu->segments.ranges[i].address) ? gpu->segments.ranges[i].bytes : 0;
    private_bytes = vram_min(private_bytes - vram_min(private_bytes, gpu->private_live_bytes), cached_bytes);
    struct failure failure = make_failure(get_oom_cause(event.bytes, event.free_bytes, cached_bytes, private_bytes));
    failure.private_bytes = private_bytes;
    failure.used_bytes = gpu->live_bytes;
    event.failure = &failure;
    emit_event(snapshot->input, &event);
}

static uint64_t elapsed_us(const struct snapshot *snapshot, const struct value *entry)
{
    uint64_t time_us = get_number_member(entry, "time_us");
    return time_us == UNKNOWN ? UNKNOWN : time_us - vram_min(time_us, snapshot->process->start_us);
}

static void emit_entry(struct snapshot *snapshot, struct gpu *gpu, const struct value *entry)
{
    enum action action = gpu->actions[gpu->next];
    struct range range = get_entry_range(entry);
    if (action == IGNORED || !(action == OUT_OF_MEMORY ? range.bytes != UNKNOWN : is_valid_range(range))) {
        snapshot->malformed_entry_count += action != IGNORED || !get_text_member(entry, "action");
        return;
    }
    struct event event = make_gpu_event(snapshot, gpu, action == FREED ? EVENT_FREE : EVENT_ALLOCATE, range);
    event.time_us = elapsed_us(snapshot, entry);
    event.reserved_bytes = gpu->segments.total_bytes;
    if (action == RESERVED) {
        add_segment(snapshot, gpu, range);
        emit_region(snapshot, gpu, event, EVENT_RESERVE, range);
        return;
    }
    if (action == RELEASED) {
        release(snapshot, gpu, range, &event);
        return;
    }
    set_stream(&event, entry);
    if (action != FREED)
        resolve_torch_site(&event, entry);
    if (action == OUT_OF_MEMORY) {
        emit_failure(snapshot, gpu, event, entry);
        return;
    }
    count_live(gpu, range.address, action == FREED ? -range.bytes : range.bytes);
    emit_event(snapshot->input, &event);
}

/* Each step of an optimizer is a step of the program. */
static void emit_marks_before(struct snapshot *snapshot, uint64_t time_us)
{
    for (; snapshot->annotations && snapshot->next_annotation < snapshot->annotations->count;
         snapshot->next_annotation++) {
        const struct value *annotation = snapshot->annotations->items[snapshot->next_annotation];
        const char *name = get_text_member(annotation, "name");
        const char *stage = get_text_member(annotation, "stage");
        uint64_t mark_us = get_number_member(annotation, "time_us");
        if (mark_us > time_us)
            return;
        if (!name || !starts_with(name, "Optimizer.step") || !stage || strcmp(stage, "END") != 0 ||
            mark_us < snapshot->process->start_us)
            continue;
        struct event event = make_event(EVENT_MARK, snapshot->process, UNKNOWN);
        event.tag = name;
        event.time_us = elapsed_us(snapshot, annotation);
        emit_event(snapshot->input, &event);
    }
}

/* The GPU whose next entry is the earliest, or NULL at the end. */
static struct gpu *next_gpu(struct snapshot *snapshot, uint64_t *time_us)
{
    struct gpu *earliest = NULL;
    *time_us = UNKNOWN;
    for (struct gpu *gpu = snapshot->gpus; gpu < snapshot->gpus + snapshot->gpu_count; gpu++) {
        if (!gpu->history || gpu->next == gpu->history->count)
            continue;
        uint64_t entry_us = get_number_member(gpu->history->items[gpu->next], "time_us");
        if (!earliest || entry_us < *time_us) {
            earliest = gpu;
            *time_us = entry_us;
        }
    }
    return earliest;
}

static void emit_events(struct snapshot *snapshot)
{
    bool has_history = next_gpu(snapshot, &snapshot->process->start_us) != NULL;
    for (int i = 0; i < snapshot->gpu_count; i++)
        emit_start(snapshot, &snapshot->gpus[i]);
    uint64_t time_us;
    for (struct gpu *gpu; !snapshot->input->error && (gpu = next_gpu(snapshot, &time_us)); gpu->next++) {
        if (time_us != UNKNOWN)
            emit_marks_before(snapshot, time_us);
        emit_entry(snapshot, gpu, gpu->history->items[gpu->next]);
    }
    emit_marks_before(snapshot, UNKNOWN);

    if (!has_history && !snapshot->input->error)
        add_warning(snapshot->input, "it has no history, so it shows only what was live at the end. Call "
                                     "torch.cuda.memory._record_memory_history() when the program starts.");
    else if (!snapshot->has_allocations && !snapshot->input->error)
        add_warning(snapshot->input,
                    "its history has no allocation, so the peak shown is only what was live then. Call "
                    "torch.cuda.memory._record_memory_history() earlier, or with more max_entries.");
    if (snapshot->malformed_entry_count)
        add_warning(snapshot->input, "entries with no usable address or size are left out: %" PRIu64 ".",
                    snapshot->malformed_entry_count);
    snapshot->input->session->reading->notes.malformed_line_count += snapshot->malformed_entry_count;
    snapshot->process->malformed_line_count = snapshot->malformed_entry_count;
}

static void scan_host_memory(struct snapshot *snapshot, struct value *segments, struct value *history)
{
    struct gpu *host = &snapshot->gpus[snapshot->gpu_count++];
    host->device = PINNED_DEVICE;
    size_t segment_count = visit(snapshot, segments);
    for (size_t i = 0; i < segment_count; i++)
        index_segment(snapshot, host, segments->items[i]);
    segments_sort(&host->private_pools);
    if (history && history->count == 1 && history->items[0]->kind == VALUE_LIST)
        history = history->items[0]; /* as the one device of a list like device_traces */
    if (visit(snapshot, history))
        scan_history(snapshot, host, history);
    for (size_t i = 0; i < segment_count && !snapshot->input->error; i++)
        scan_segment(snapshot, host, segments->items[i]);
}

/* A snapshot does not say, but its name or its directory's may: "rank3_memory.pickle", "rank_3/step9.pickle". */
static int parse_rank_in_path(const char *path)
{
    const char *name = strrchr(path, '/');
    const char *directory = name ? memrchr(path, '/', (size_t)(name - path)) : NULL;
    int found = -1;
    for (const char *at = directory ? directory : path; (at = strcasestr(at, "rank"));) {
        bool starts_word = at == path || !is_letter(at[-1]);
        at += strlen("rank");
        at += *at && strchr("_-=. ", *at);
        uint64_t rank;
        if (starts_word && parse_decimal(&at, &rank) && rank <= INT32_MAX)
            found = (int)rank;
    }
    return found;
}

static bool is_duplicate(const struct input *input, const struct value *segments, const struct value *histories)
{
    uint64_t time_us = UNKNOWN;
    for (size_t i = 0; histories && i < histories->count; i++)
        if (histories->items[i]->kind == VALUE_LIST && histories->items[i]->count)
            time_us = vram_min(time_us, get_number_member(histories->items[i]->items[0], "time_us"));
    return segments && segments->count &&
           is_logged_segment(input->session, get_number_member(segments->items[0], "address"), time_us,
                             parse_rank_in_path(input->path));
}

static void read_root(struct snapshot *snapshot, struct value *root)
{
    /* torch.cuda.memory_snapshot() gives the segments alone. */
    bool is_bare = root->kind == VALUE_LIST && root->count && get_member(root->items[0], "blocks", VALUE_LIST);
    struct value *segments = is_bare ? root : get_member(root, "segments", VALUE_LIST);
    struct value *histories = get_member(root, "device_traces", VALUE_LIST);
    if (!segments && !histories) {
        reject_input(snapshot->input, "it is a pickle, but no PyTorch snapshot: it has no \"segments\". Write one with "
                                      "torch.cuda.memory._dump_snapshot.");
        return;
    }
    if (is_duplicate(snapshot->input, segments, histories)) {
        snapshot->input->recognized = snapshot->input->is_duplicate_dump = true;
        return;
    }
    snapshot->process = add_process(snapshot->input, FORMAT_PYTORCH, parse_rank_in_path(snapshot->input->path));
    snapshot->process->complete = true;
    snapshot->annotations = get_member(root, "external_annotations", VALUE_LIST);
    size_t segment_count = visit(snapshot, segments);
    for (size_t i = 0; i < segment_count; i++)
        index_segment(snapshot, get_segment_gpu(snapshot, segments->items[i]), segments->items[i]);
    for (int i = 0; i < snapshot->gpu_count; i++)
        segments_sort(&snapshot->gpus[i].private_pools);
    for (size_t i = 0, count = visit(snapshot, histories); i < count; i++)
        if (visit(snapshot, histories->items[i]))
            scan_history(snapshot, get_gpu(snapshot, i), histories->items[i]);
    for (size_t i = 0; i < segment_count && !snapshot->input->error; i++)
        scan_segment(snapshot, get_segment_gpu(snapshot, segments->items[i]), segments->items[i]);
    scan_host_memory(snapshot, get_member(root, "host_segments", VALUE_LIST),
                     get_member(root, "host_traces", VALUE_LIST));
    if (!snapshot->input->error)
        emit_events(snapshot);
}

static void read_one_snapshot(struct source *source)
{
    struct pickle pickle = {0};
    struct snapshot *snapshot = allocate_zeroed(1, sizeof *snapshot);
    snapshot->input = source->input;
    if (read_pickle(source, &pickle))
        read_root(snapshot, pickle.root);
    for (struct gpu *gpu = snapshot->gpus; gpu < snapshot->gpus + snapshot->gpu_count; gpu++) {
        free(gpu->segments.ranges);
        free(gpu->private_pools.ranges);
        free(gpu->actions);
        addresses_clear(&gpu->awaiting_free);
        free(gpu->older);
        addresses_clear(&gpu->allocated);
    }
    free(snapshot);
    pickle_clear(&pickle);
}

void read_snapshots(struct source *source)
{
    do {
        read_one_snapshot(source);
        source_refill(source);
    } while (!source->input->error && is_pickle(source));
    if (!source->input->error && source->start < source->end)
        add_warning(source->input, "the snapshot is whole, and the bytes that follow it are ignored.");
}
