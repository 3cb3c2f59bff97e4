#include "cli/format.h"
#include "util/memory.h"
#include "views/model.h"
#include "views/trends.h"

#include <stdlib.h>

enum { MIN_SHORT_LIVED_BLOCKS = 10 };

#define ADD_ROW(table, ...) APPEND((table).rows, (table).row_count, ((struct report_row){.cells = {__VA_ARGS__}}))

static struct cell make_text_cell(const char *text)
{
    return (struct cell){text, 0};
}

static struct cell make_number_cell(uint64_t number, const char *(*format)(uint64_t))
{
    return number == UNKNOWN ? make_text_cell(NULL) : (struct cell){format(number), (double)number};
}

static struct cell make_remainder_cell(size_t count)
{
    return make_text_cell(format_string("(%s more)", format_count(count)));
}

static int compare_by_position(const void *a, const void *b)
{
    return compare_devices_by_rank(*(const struct device_analysis *const *)a,
                                   *(const struct device_analysis *const *)b);
}

static int compare_by_urgency(const void *a, const void *b, void *focus)
{
    const struct device_analysis *first = *(const struct device_analysis *const *)a;
    const struct device_analysis *second = *(const struct device_analysis *const *)b;
    const int orders[] = {compare_numbers(second == focus, first == focus), compare_urgency(second, first),
                          compare_devices_by_rank(first, second)};
    return get_first_order(orders, VRAM_COUNT(orders));
}

const struct device_analysis **list_devices_by_urgency(const struct analysis *analysis)
{
    const struct device_analysis **devices = allocate_zeroed(analysis->device_count, sizeof *devices);
    memcpy((void *)devices, (const void *)analysis->devices, analysis->device_count * sizeof *devices);
    qsort_r((void *)devices, analysis->device_count, sizeof *devices, compare_by_urgency,
            (void *)get_focus_device(analysis));
    return devices;
}

static void add_device_row(struct report_table *table, const struct analysis *analysis,
                           const struct device_analysis *device, bool shows_host)
{
    const struct process *process = device->process;
    uint64_t untracked_bytes = device->untracked.peak.bytes;
    ADD_ROW(*table, make_text_cell(format_device_title(analysis, device)),
            make_text_cell(shows_host ? escape_text(process->host) : NULL),
            make_number_cell(device->peak.live_bytes, format_size),
            make_number_cell(get_displayed_reserved_bytes(analysis, device), format_size),
            make_number_cell(device->label.limit_bytes, format_size),
            make_number_cell(device->end.live_bytes, format_size),
            {has_steady_growth(device) ? format_growth_value(device) : NULL, (double)device->growth.bytes},
            make_number_cell(untracked_bytes ? untracked_bytes : UNKNOWN, format_size),
            make_text_cell(describe_outcome(device)),
            make_text_cell(process->rank < 0 ? escape_text(process->input) : NULL));
    table->rows[table->row_count - 1].device = device;
}

struct report_table build_device_table(const struct analysis *analysis, size_t max_rows)
{
    struct report_table table = {has_several_processes(analysis) ? "Processes" : "Devices",
                                 .headings = {"Device", "Host", ">Peak", ">Reserved", ">Limit", ">At end", ">Growth",
                                              ">Outside", "Outcome", "Log"}};
    const struct device_analysis **devices = list_devices_by_urgency(analysis);
    size_t count = analysis->device_count, row_count = vram_min(count, max_rows);
    uint64_t peak_bytes = 0, end_bytes = 0, failed_count = 0;
    bool has_several_hosts = false;
    for (size_t i = 0; i < count; i++)
        has_several_hosts |= devices[i]->process->host != devices[0]->process->host;
    qsort((void *)devices, row_count, sizeof *devices, compare_by_position);
    for (size_t i = 0; i < row_count; i++)
        add_device_row(&table, analysis, devices[i], has_several_hosts);
    for (size_t i = row_count; i < count; i++) {
        peak_bytes = vram_max(peak_bytes, devices[i]->peak.live_bytes);
        end_bytes = vram_max(end_bytes, devices[i]->end.live_bytes);
        failed_count += count_unhandled_failures(devices[i]) != 0;
    }
    if (row_count < count)
        ADD_ROW(table, make_remainder_cell(count - row_count),
                [2] = make_text_cell(format_string("up to %s", format_size(peak_bytes))),
                [5] = make_text_cell(format_string("up to %s", format_size(end_bytes))),
                [8] = make_text_cell(failed_count ? format_string("%s failed", format_count(failed_count)) : NULL));
    free((void *)devices);
    return table;
}

struct report_table build_growth_table(const struct device_analysis *device, size_t max_rows)
{
    const struct growth *growth = &device->growth;
    struct report_table table = {"Growing", .headings = {">Rate", ">In all", "Owner"}};
    if (!has_steady_growth(device) || growth->contributor_count < 2)
        return table;
    struct contributor rest = {0};
    for (size_t i = 0; i < growth->contributor_count; i++) {
        const struct contributor *it = &growth->contributors[i];
        if (i < max_rows) {
            ADD_ROW(table, {format_growth_rate(growth, it->bytes_per_tick), it->bytes_per_tick},
                    make_number_cell(it->bytes, format_size), make_text_cell(describe_contributor(it)));
        } else {
            rest.bytes += it->bytes;
            rest.bytes_per_tick += it->bytes_per_tick;
        }
    }
    if (growth->contributor_count > max_rows)
        ADD_ROW(table, make_text_cell(format_growth_rate(growth, rest.bytes_per_tick)),
                make_number_cell(rest.bytes, format_size), make_remainder_cell(growth->contributor_count - max_rows));
    return table;
}

static const char *format_event_count(uint64_t count)
{
    return format_quantity(count, "event");
}

struct report_table build_size_table(const struct device_analysis *device)
{
    struct report_table table = {"Sizes and lifetimes",
                                 .headings = {">Up to", ">Blocks", ">Share", ">In all", ">Mean life", ">Mean time"}};
    for (size_t i = 0; i < device->size_count; i++) {
        const struct size_class *class = &device->sizes[i];
        ADD_ROW(
            table, make_number_cell(class->up_to_bytes, format_size),
            make_number_cell(class->allocations, format_count),
            {format_percent(class->allocations, device->allocations), (double)class->allocations},
            make_number_cell(class->bytes, format_size),
            make_number_cell(get_mean_lifetime(class, class->lifetime_events), format_event_count),
            make_number_cell(device->timed ? get_mean_lifetime(class, class->lifetime_us) : UNKNOWN, format_duration));
    }
    return table;
}

static int compare_by_short_lived(const void *a, const void *b)
{
    const struct owner *first = *(const struct owner *const *)a, *second = *(const struct owner *const *)b;
    int order = compare_numbers(second->short_lived, first->short_lived);
    return order ? order : compare_numbers(first->index, second->index);
}

const struct owner **list_short_lived_owners(const struct device_analysis *device, size_t *count)
{
    const struct owner **owners = allocate_zeroed(device->owner_count, sizeof *owners);
    *count = 0;
    for (size_t i = 0; i < device->owner_count; i++)
        if (device->owners[i]->short_lived >= MIN_SHORT_LIVED_BLOCKS)
            owners[(*count)++] = device->owners[i];
    qsort((void *)owners, *count, sizeof *owners, compare_by_short_lived);
    return owners;
}

struct report_table build_short_lived_table(const struct device_analysis *device, size_t max_rows)
{
    struct report_table table = {
        format_string("Freed within %d events, so worth keeping and reusing", SHORT_LIFE_EVENTS),
        .headings = {">Blocks", ">Mean size", "Owner"}};
    size_t count;
    const struct owner **owners = list_short_lived_owners(device, &count);
    uint64_t rest_blocks = 0;
    for (size_t i = 0; i < count; i++) {
        if (i >= max_rows)
            rest_blocks += owners[i]->short_lived;
        else
            ADD_ROW(table, make_number_cell(owners[i]->short_lived, format_count),
                    make_number_cell(owners[i]->short_lived_bytes / owners[i]->short_lived, format_size),
                    make_text_cell(format_owner_name(owners[i])));
    }
    if (rest_blocks)
        ADD_ROW(table, make_number_cell(rest_blocks, format_count), [2] = make_remainder_cell(count - max_rows));
    free((void *)owners);
    return table;
}
