#include "trace/run.h"

#include "base/text.h"
#include "config/options.h"
#include "trace/file_format.h"
#include "trace/identity.h"
#include "trace/line.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1 };

/* The writer reads these while a device may be added. */
static const struct vram_device_label *labels[VRAM_MAX_GPUS * (VRAM_MAX_PARTITIONS + 1) + 2];
static atomic_int label_count;
static bool preloaded;
static char settings_fields[VRAM_LINES_MAX / 2];

struct vram_run vram_run_begin(void)
{
    struct vram_run run = {.start_epoch_us = vram_clock_us(CLOCK_REALTIME),
                           .start_monotonic_us = vram_clock_us(CLOCK_MONOTONIC)};
    if (getrandom(&run.id, sizeof run.id, GRND_NONBLOCK) != sizeof run.id)
        run.id = run.start_epoch_us ^ (uint64_t)getpid() << 40;
    return run;
}

struct vram_run vram_run_resume(uint64_t id, uint64_t start_epoch_us)
{
    uint64_t age_us = vram_saturating_sub(vram_clock_us(CLOCK_REALTIME), start_epoch_us);
    return (struct vram_run){id, start_epoch_us, vram_saturating_sub(vram_clock_us(CLOCK_MONOTONIC), age_us)};
}

static void append_text_field(struct vram_text *text, const char *key, const char *value)
{
    if (!value || !*value)
        return;
    vram_text_append(text, "; %s = ", key);
    vram_text_append_escaped(text, value);
}

static void append_known_number(struct vram_text *text, const char *key, long number)
{
    if (number >= 0)
        vram_text_append(text, "; %s = %ld", key, number);
}

void vram_run_prepare(const struct vram_settings *settings)
{
    label_count = 0;
    struct vram_text text = vram_text_init(settings_fields, sizeof settings_fields);
    append_known_number(&text, "Margin", settings->debug & VRAM_DEBUG_GUARD ? VRAM_GUARD_BYTES : -1);
    for (size_t i = 0; i < vram_option_count; i++)
        append_text_field(&text, vram_options[i].variable, vram_option_get_value(&vram_options[i]));
}

void vram_run_set_preloaded(void)
{
    preloaded = true;
}

void vram_run_add_device(const struct vram_device_label *device)
{
    if (vram_run_find_device(device->id) || label_count == VRAM_COUNT(labels))
        return;
    labels[label_count] = device;
    label_count++;
}

int vram_run_count_devices(void)
{
    return label_count;
}

const struct vram_device_label *vram_run_find_device(int id)
{
    for (int i = 0; i < label_count; i++) {
        if (labels[i]->id == id)
            return labels[i];
    }
    return NULL;
}

/* Not gmtime_r, whose lock a forked child may inherit held. */
static void append_start(struct vram_text *text, uint64_t epoch_us)
{
    enum { SECONDS_PER_DAY = 86400 };
    uint64_t seconds = epoch_us / VRAM_US_PER_SECOND;
    unsigned days = (unsigned)(seconds / SECONDS_PER_DAY);
    unsigned year = 1970;
    unsigned month = 0;
    for (;;) {
        static const unsigned char lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
        bool leap_day = month == 1 && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        if (days < lengths[month] + (unsigned)leap_day)
            break;
        days -= lengths[month] + leap_day;
        month = (month + 1) % VRAM_COUNT(lengths);
        year += month == 0;
    }
    unsigned second = seconds % SECONDS_PER_DAY;
    vram_text_append(text, "; Start = %u-%02u-%02uT%02u:%02u:%02u.%06uZ", year, month + 1, days + 1, second / 3600,
                     second / 60 % 60, second % 60, (unsigned)(epoch_us % VRAM_US_PER_SECOND));
}

static void append_header(struct vram_text *text, const struct vram_header *header)
{
    struct vram_identity self = vram_identify();
    vram_text_append(text, VRAM_HEADER_PREFIX "Version = %d; Run = %016" PRIX64 "; Pid = %ld", FORMAT_VERSION,
                     header->run.id, self.pid);
    append_text_field(text, "Host", self.host);
    append_known_number(text, "Rank", self.rank);
    append_known_number(text, "Ranks", self.ranks);
    append_known_number(text, "Job", self.job);
    append_text_field(text, "Launch", self.launch);
    append_start(text, header->run.start_epoch_us);
    vram_text_append(text, "; Level = %d", header->level);
    append_text_field(text, "Buffered", header->buffered ? "1" : NULL);
    append_text_field(text, "Preload", preloaded ? "1" : NULL);
    append_text_field(text, "Dump", header->dump ? "1" : NULL);
    append_known_number(text, "Part", header->part ? (long)header->part : -1);
    append_text_field(text, "Summed", header->summed ? "1" : NULL);
    append_text_field(text, "Gap", header->gap ? "1" : NULL);
    append_text_field(text, "Truncated", header->truncated ? "1" : NULL);
    append_text_field(text, "Program", program_invocation_short_name);
    append_known_number(text, "PidStart", self.pid_start);
    vram_text_append(text, "; LaunchId = %016" PRIX64, vram_get_launch_id());
    vram_text_append(text, "%s", settings_fields);
}

static void append_device(struct vram_text *text, const struct vram_device_label *device)
{
    vram_text_append(text, "libvram device; DeviceId = %d", device->id);
    append_text_field(text, "Device", device->name);
    append_text_field(text, "Name", device->gpu_name);
    append_text_field(text, "UUID", device->uuid);
    vram_text_append(text, "; Card = %zu; Growth = %s", device->gpu_bytes, device->growth ? "on" : "off");
    if (device->limit_bytes != SIZE_MAX)
        vram_text_append(text, "; Limit = %zu", device->limit_bytes);
    append_text_field(text, "Virtual", device->virtual_memory ? "on" : NULL);
    append_text_field(text, "Partition", device->partition);
}

static char *end_line(const struct vram_text *text)
{
    text->data[text->length] = '\n';
    return text->data + text->length + 1;
}

char *vram_format_header(char *cursor, const struct vram_header *header)
{
    struct vram_text text = vram_text_init(cursor, VRAM_LINES_MAX - VRAM_NUMERIC_FIELDS_MAX);
    append_header(&text, header);
    return end_line(&text);
}

char *vram_format_device(char *cursor, int index)
{
    struct vram_text text = vram_text_init(cursor, VRAM_ESCAPED_MAX);
    append_device(&text, labels[index]);
    return end_line(&text);
}

char *vram_format_trailer(char *cursor, uint64_t run_id, int64_t line_count)
{
    struct vram_text text = vram_text_init(cursor, VRAM_TRAILER_MAX);
    vram_text_append(&text, VRAM_TRAILER_PREFIX "Run = %016" PRIX64, run_id);
    append_known_number(&text, "Lines", line_count);
    append_text_field(&text, "Exec", line_count == VRAM_ENDED_BY_EXEC ? "1" : NULL);
    return end_line(&text);
}

void vram_batch_add_header(struct vram_batch *batch, const struct vram_header *header)
{
    vram_batch_commit(batch, vram_format_header(vram_batch_get_cursor(batch), header));
    for (int i = 0; i < label_count; i++)
        vram_batch_commit(batch, vram_format_device(vram_batch_get_cursor(batch), i));
    vram_batch_add_modules(batch);
}

void vram_batch_add_modules(struct vram_batch *batch)
{
    for (const struct vram_module_line *line = NULL; (line = vram_module_get_next_line(line));)
        vram_batch_commit(batch, mempcpy(vram_batch_get_cursor(batch), line->text, line->length));
}
