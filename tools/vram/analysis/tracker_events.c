/* What each event does to a tracker. */
#include "analysis/arithmetic.h"
#include "analysis/callers.h"
#include "analysis/filters.h"
#include "analysis/growth.h"
#include "analysis/job_limits.h"
#include "analysis/state.h"
#include "analysis/tracker.h"

static bool has_selected_tag(const struct tracker *tracker, const struct event *event)
{
    return !tracker->options->tags.count || matches_any(&tracker->options->tags, event->tag);
}

/* Level 1 has no times, and no tags, marks or regions either. */
static bool is_level_one(const struct event *event)
{
    return event->time_us == UNKNOWN && !event->existing && event->process->format == FORMAT_VRAM;
}

static void notify_observer(const struct tracker *tracker, const struct event *event, const struct block *block)
{
    if (tracker->options->observe)
        tracker->options->observe(tracker->options->context, event, &tracker->device, block);
}

static void notify_loss_observer(const struct tracker *tracker, const struct event *event,
                                 const struct block_entry *entry)
{
    if (tracker->options->observe_loss && entry && entry->block.owner)
        tracker->options->observe_loss(tracker->options->context, event, &tracker->device, &entry->block);
}

static void set_reserved(struct device_analysis *device, uint64_t bytes)
{
    device->end.reserved_bytes = bytes;
    device->peak_reserved_bytes = max_known(device->peak_reserved_bytes, bytes);
}

static void update_usage(struct tracker *tracker, const struct block *block, bool is_added, bool is_call)
{
    struct owner *owner = block->owner;
    uint64_t change = is_added ? block->bytes : -block->bytes;
    timeline_record_change(&tracker->timeline, get_tracked_owner(owner));
    owner->live_bytes += change;
    owner->peak_bytes = vram_max(owner->peak_bytes, owner->live_bytes);
    tracker->device.end.live_bytes += change;
    size_t window = steps_get_allocation_window(&tracker->steps);
    if (block->source && is_added)
        sources_add_block(&tracker->sources, block, window);
    else if (block->source)
        sources_remove_block(&tracker->sources, block, is_call ? tracker->device.end.when.event : UNKNOWN, window);
}

/* A block that a reset or exec releases is still a leak. */
static void record_abandoned(struct tracker *tracker, struct block block)
{
    if (!block.owner || is_kept_by_graph(&block) || !needs_explicit_free(&block.origin))
        return;
    block.address = tracker->abandoned.serial;
    block_table_add(&tracker->abandoned, &block);
    tracker->device.abandoned_bytes = saturating_add(tracker->device.abandoned_bytes, block.bytes);
}

static void drop_block(struct tracker *tracker, struct block_entry *entry, bool is_call)
{
    if (entry->block.owner)
        update_usage(tracker, &entry->block, false, is_call);
    tracker->graph_bytes -= is_kept_by_graph(&entry->block) ? entry->block.bytes : 0;
    tracker->counted_bytes -= entry->block.bytes;
    tracker->used_bytes -= round_block_size(entry->block.bytes);
    block_table_remove(&tracker->blocks, entry);
}

static struct size_class *get_size_class_stats(struct tracker *tracker, uint64_t bytes)
{
    struct device_analysis *device = &tracker->device;
    unsigned power = get_size_class(bytes);
    if (!tracker->size_numbers[power]) {
        struct size_class added = {.up_to_bytes = (uint64_t)1 << power};
        size_t at = device->size_count;
        APPEND(device->sizes, device->size_count, added);
        for (; at && device->sizes[at - 1].up_to_bytes > added.up_to_bytes; at--) {
            device->sizes[at] = device->sizes[at - 1];
            tracker->size_numbers[get_size_class(device->sizes[at].up_to_bytes)]++;
        }
        device->sizes[at] = added;
        tracker->size_numbers[power] = (uint8_t)(at + 1);
    }
    return &device->sizes[tracker->size_numbers[power] - 1];
}

static void count_allocation(struct tracker *tracker, const struct block *block)
{
    struct device_analysis *device = &tracker->device;
    struct size_class *class = get_size_class_stats(tracker, block->bytes / block->count);
    device->allocations += block->count;
    device->older_blocks += block->allocation_event == UNKNOWN ? block->count : 0;
    device->allocated_bytes = saturating_add(device->allocated_bytes, block->bytes);
    block->owner->allocations += block->count;
    block->owner->allocated_bytes = saturating_add(block->owner->allocated_bytes, block->bytes);
    class->allocations += block->count;
    class->bytes = saturating_add(class->bytes, block->bytes);
}

static void update_peak(struct tracker *tracker)
{
    struct device_analysis *device = &tracker->device;
    if (device->end.live_bytes <= device->peak.live_bytes)
        return;
    device->peak.when = device->end.when;
    device->peak.live_bytes = device->end.live_bytes;
    device->peak.reserved_bytes = device->end.reserved_bytes;
    tracker->peak_changed = true;
    block_table_take_snapshot(&tracker->blocks);
    block_table_take_snapshot(&tracker->regions);
}

static struct block make_block(struct tracker *tracker, const struct event *event)
{
    struct device_analysis *device = &tracker->device;
    struct block block = {
        .address = event->address,
        .bytes = known_or(event->bytes, 0),
        .count = event->blocks && event->blocks <= UINT32_MAX ? event->blocks : 1,
        .origin = get_origin(tracker->origins, &tracker->options->skipped_frames, event),
        .kind = event->memory_kind,
        .allocation_event = event->existing ? UNKNOWN : device->end.when.event,
        .allocation_time_us = device->end.when.time_us,
    };
    device->has_sites |= block.origin.site != NULL;
    device->has_tags |= block.origin.tag != NULL;
    device->has_stacks |= block.origin.depth != 0;
    if (has_selected_tag(tracker, event)) {
        block.owner = get_owner(&tracker->owners, &block);
        callers_record_stack(&tracker->owners, &block);
    }
    return block;
}

static bool allocate_block(struct tracker *tracker, const struct event *event)
{
    struct block_entry *earlier = block_table_find(&tracker->blocks, event->address);
    bool is_counted = event->existing && (tracker->was_cleared || earlier);
    if (earlier) {
        tracker->device.missing_frees += earlier->block.owner && !event->existing;
        notify_loss_observer(tracker, event, earlier);
        drop_block(tracker, earlier, !event->existing);
    }
    struct block block = make_block(tracker, event);
    tracker->lost_tags |= !event->tag && (is_level_one(event) || block.count > 1);
    if (block.bytes > INT64_MAX - tracker->counted_bytes)
        return false;
    if (block.owner && !event->existing)
        steps_record_allocation(&tracker->steps, &tracker->sources, tracker->device.end.when);
    if (is_cache_segment(&block.origin)) {
        tracker->previous_segment_us = tracker->latest_segment_us;
        tracker->latest_segment_us = event->process->latest_allocation_us;
        if (tracker->segment_count++ == 0)
            tracker->first_segment_us = tracker->latest_segment_us;
    }
    block.source = block.owner && !is_cache_segment(&block.origin) ? sources_find(&tracker->sources, &block) : NULL;
    block_table_add(&tracker->blocks, &block);
    tracker->graph_bytes += is_kept_by_graph(&block) ? block.bytes : 0;
    tracker->device.peak_graph_bytes = vram_max(tracker->device.peak_graph_bytes, tracker->graph_bytes);
    tracker->counted_bytes += block.bytes;
    tracker->used_bytes += round_block_size(block.bytes);
    if (!block.owner)
        return true;

    if (!is_counted)
        count_allocation(tracker, &block);
    update_usage(tracker, &block, true, !event->existing);
    notify_observer(tracker, event, &block);
    return true;
}

static void count_lifetime(struct tracker *tracker, const struct block *block)
{
    const struct device_analysis *device = &tracker->device;
    if (block->allocation_event == UNKNOWN)
        return;
    struct size_class *class = get_size_class_stats(tracker, block->bytes);
    uint64_t events = device->end.when.event - block->allocation_event;
    class->freed++;
    class->lifetime_events += (double)events;
    class->lifetime_us += (double)saturating_subtract(device->end.when.time_us, block->allocation_time_us);
    if (events <= SHORT_LIFE_EVENTS) {
        block->owner->short_lived++;
        block->owner->short_lived_bytes = saturating_add(block->owner->short_lived_bytes, block->bytes);
    }
}

static void free_block(struct tracker *tracker, const struct event *event)
{
    struct block_entry *entry = block_table_find(&tracker->blocks, event->address);
    if (!entry) {
        if (has_selected_tag(tracker, event)) {
            tracker->device.frees++;
            tracker->device.unmatched_frees++;
            notify_observer(tracker, event, NULL);
        }
        return;
    }
    struct block block = entry->block;
    drop_block(tracker, entry, true);
    if (!block.owner)
        return;
    if (event->by_reset) {
        record_abandoned(tracker, block);
    } else {
        tracker->device.frees++;
        count_lifetime(tracker, &block);
    }
    notify_observer(tracker, event, &block);
}

/* --tag hides no failure, because the request that fails is seldom the cause. */
static void record_failure(struct tracker *tracker, const struct event *event)
{
    struct device_analysis *device = &tracker->device;
    bool quiet = event->failure->quiet;
    device->failure_count++;
    device->handled_failure_count += quiet;
    notify_observer(tracker, event, NULL);
    uint64_t unhandled_count = device->failure_count - device->handled_failure_count;
    if ((quiet ? device->handled_failure_count : unhandled_count) > MAX_LISTED_FAILURES)
        return;

    struct failed_request failed = {
        .when = device->end.when,
        .thread = event->thread,
        .release_count = tracker->release_count,
        .is_pending = !quiet,
        .failure = *event->failure,
        .origin = get_origin(tracker->origins, &tracker->options->skipped_frames, event),
        .bytes = event->bytes,
        .live_bytes = device->end.live_bytes,
        .reserved_bytes = known_or(event->reserved_bytes, device->end.reserved_bytes),
        .free_bytes = event->free_bytes,
        .total_bytes = known_or(device->total_bytes, event->total_bytes),
        .graph_bytes = tracker->graph_bytes,
    };
    if (!failed.failure.cause)
        failed.failure.cause = "unknown";
    APPEND(device->failures, device->failures_listed, failed);
    tracker->pending_failure_count += !quiet;
    if (quiet || unhandled_count > 1)
        return;
    device->at_failure.when = failed.when;
    device->at_failure.live_bytes = failed.live_bytes;
    device->at_failure.reserved_bytes = failed.reserved_bytes;
    state_fill(&device->at_failure, &tracker->blocks, &tracker->regions, VIEW_CURRENT, &tracker->owners,
               tracker->options->keep_maps);
    free(tracker->growth_at_failure.contributors);
    tracker->growth_at_failure = detect_growth(tracker);
}

/* A thread's next allocation after a failure shows whether it recovered, by freeing memory and retrying that size. */
static void resolve_pending_failures(struct tracker *tracker, const struct event *event)
{
    struct device_analysis *device = &tracker->device;
    device->first_recovered_event = 0;
    for (size_t i = device->failures_listed, remaining = tracker->pending_failure_count; remaining;) {
        struct failed_request *failed = &device->failures[--i];
        remaining -= failed->is_pending;
        if (!failed->is_pending || failed->thread != event->thread)
            continue;
        failed->is_pending = false;
        tracker->pending_failure_count--;
        failed->is_recovered = failed->bytes == event->bytes && failed->release_count != tracker->release_count;
        device->first_recovered_event = failed->is_recovered ? failed->when.event : device->first_recovered_event;
        if (failed->is_recovered && ++device->handled_failure_count > MAX_LISTED_FAILURES)
            memmove(failed, failed + 1, (--device->failures_listed - i) * sizeof *failed);
    }
}

static void update_regions(struct tracker *tracker, const struct event *event)
{
    struct block_entry *entry = block_table_find(&tracker->regions, event->address);
    if (entry) {
        tracker->region_bytes = saturating_subtract(tracker->region_bytes, entry->block.bytes);
        block_table_remove(&tracker->regions, entry);
    }
    if (event->kind == EVENT_RESERVE && event->bytes != UNKNOWN) {
        block_table_add(&tracker->regions, &(struct block){.address = event->address, .bytes = event->bytes});
        tracker->region_bytes = saturating_add(tracker->region_bytes, event->bytes);
    }
    tracker->device.has_framework_regions |= event->memory_kind != NULL;
    tracker->device.reserves += event->kind == EVENT_RESERVE && !event->existing;
    set_reserved(&tracker->device, known_or(event->reserved_bytes, tracker->region_bytes));
    notify_observer(tracker, event, NULL);
}

/* The peak of tagged blocks alone is not in the log. */
static void import_rotated_peak(struct tracker *tracker, const struct event *event)
{
    struct device_analysis *device = &tracker->device;
    device->earlier_failures = vram_max(device->earlier_failures, known_or(event->rotated->failures, 0));
    device->peak_reserved_bytes = max_known(device->peak_reserved_bytes, event->rotated->peak_reserved_bytes);
    tracker->unowned_peak_bytes = 0;
    if (tracker->options->tags.count || event->bytes > INT64_MAX || event->bytes <= device->peak.live_bytes)
        return;
    block_table_clear(&tracker->earlier_peak);
    tracker->unowned_peak_bytes = device->peak.live_bytes = event->bytes;
    device->peak.when = (struct timestamp){0, event->time_us, event->line};
    device->peak.reserved_bytes = UNKNOWN;
    tracker->peak_changed = true;
}

static void import_rotated_peak_owner(struct tracker *tracker, const struct event *event)
{
    if (event->bytes > tracker->unowned_peak_bytes)
        return;
    struct block block = make_block(tracker, event);
    block.address = tracker->earlier_peak.serial;
    block_table_add(&tracker->earlier_peak, &block);
    tracker->unowned_peak_bytes -= block.bytes;
    tracker->peak_changed = true;
}

static void advance_clock(struct tracker *tracker, const struct event *event)
{
    struct device_analysis *device = &tracker->device;
    bool is_call = event->kind == EVENT_ALLOCATE || event->kind == EVENT_FREE;
    device->end.when = get_event_timestamp(event, device->end.when);
    device->end.when.event += is_call || event->kind == EVENT_FAILURE;
    tracker->has_untimed_calls |= is_call && !event->existing && event->time_us == UNKNOWN;
    device->timed = device->end.when.time_us != UNKNOWN && !tracker->has_untimed_calls;
    device->total_bytes = known_or(device->total_bytes, event->total_bytes);
    timeline_advance(&tracker->timeline, device->end.when);

    device->lost_marks |= is_call && is_level_one(event) && tracker->steps.mark_count;
    if (is_call && (event->reserved_bytes != UNKNOWN || is_level_one(event)))
        set_reserved(device, event->reserved_bytes);
}

void tracker_commit_state(struct tracker *tracker)
{
    if (!tracker->has_uncommitted_state)
        return;
    update_peak(tracker);
    timeline_record(&tracker->timeline, &tracker->device.end);
    tracker->has_uncommitted_state = false;
}

static uint64_t *get_thread_mask_word(struct tracker *tracker, uint64_t thread)
{
    return &tracker->threads[thread / 64 % VRAM_COUNT(tracker->threads)];
}

static bool apply_call(struct tracker *tracker, const struct event *event)
{
    struct device_analysis *device = &tracker->device;
    device->synchronizations += event->kind == EVENT_FREE && event->synchronized;
    if (event->kind == EVENT_FREE) {
        free_block(tracker, event);
    } else {
        /* Allocations before the first free are set-up, however many there are, unless most of them are then freed. */
        if (device->frees && !tracker->has_free_before_allocation && device->frees <= (device->allocations + 1) / 2)
            steps_restart_allocation_clock(&tracker->steps, &tracker->sources);
        tracker->has_free_before_allocation = device->frees != 0;
        resolve_pending_failures(tracker, event);
        if (!allocate_block(tracker, event))
            return false;
    }
    *get_thread_mask_word(tracker, event->thread) |= (uint64_t)1 << event->thread % 64;
    cross_check_event(&device->cross_check, event, tracker->counted_bytes);
    untracked_record_call(&tracker->untracked, device, event, tracker->used_bytes, tracker->steps.mark_count);
    return true;
}

static bool apply_event(struct tracker *tracker, const struct event *event)
{
    tracker->release_count += event->kind == EVENT_FREE || event->kind == EVENT_RELEASE || event->kind == EVENT_TRIM;
    switch (event->kind) {
    case EVENT_ALLOCATE:
        return event->existing ? allocate_block(tracker, event) : apply_call(tracker, event);
    case EVENT_FREE:
        return apply_call(tracker, event);
    case EVENT_FAILURE:
        record_failure(tracker, event);
        break;
    case EVENT_RESERVE:
    case EVENT_RELEASE:
        update_regions(tracker, event);
        break;
    case EVENT_UNTRACKED:
        untracked_record_sample(&tracker->untracked, &tracker->device, event->untracked, tracker->steps.mark_count);
        if (event->device == tracker->device.id)
            notify_observer(tracker, event, NULL);
        break;
    case EVENT_JOB:
        job_limit_record(&tracker->device.job_limit, event);
        break;
    default:
        notify_observer(tracker, event, NULL);
    }
    return true;
}

bool tracker_consume(struct tracker *tracker, const struct event *event)
{
    if (!tracker->selected)
        return true;
    tracker->changed = true;
    if (event->kind == EVENT_PEAK || event->kind == EVENT_PEAK_OWNER) {
        (event->kind == EVENT_PEAK ? import_rotated_peak : import_rotated_peak_owner)(tracker, event);
        return true;
    }
    if (event->existing)
        timeline_close_bucket(&tracker->timeline);
    else
        tracker_commit_state(tracker);
    advance_clock(tracker, event);
    if (!apply_event(tracker, event))
        return false;
    tracker->has_uncommitted_state = true;
    if (!event->existing)
        tracker_commit_state(tracker);
    return true;
}

void tracker_mark(struct tracker *tracker, const struct event *event, bool several_gpus)
{
    if (!tracker->selected)
        return;
    bool is_own = *get_thread_mask_word(tracker, event->thread) >> event->thread % 64 & 1;
    steps_record_mark(&tracker->steps, &tracker->sources, tracker->options, event, &tracker->device.end,
                      several_gpus && is_own);
    tracker->changed = true;
}

void tracker_clear_blocks(struct tracker *tracker, const struct event *event)
{
    tracker_commit_state(tracker);
    timeline_close_bucket(&tracker->timeline);
    tracker->was_cleared |= tracker->device.allocations != 0;
    for (size_t i = 0; i < tracker->blocks.live.slot_count; i++) {
        const struct block_entry *entry = tracker->blocks.live.slots[i].value;
        if (!entry || !entry->block.owner)
            continue;
        update_usage(tracker, &entry->block, false, event->by_reset);
        notify_loss_observer(tracker, event, entry);
        if (event->by_reset)
            record_abandoned(tracker, entry->block);
    }
    block_table_remove_all(&tracker->blocks);
    block_table_remove_all(&tracker->regions);
    tracker->counted_bytes = tracker->used_bytes = tracker->graph_bytes = tracker->region_bytes = 0;
    tracker->device.end.reserved_bytes = UNKNOWN;
    tracker->changed = true;
}
