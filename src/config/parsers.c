#include "config/parsers.h"

#include "base/text.h"
#include "config/values.h"

#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define SIZE_FORMS "a size such as 512M, 1.5 GiB or 4096B"
#define SWITCH_FORMS "1 or 0, true or false, on or off, or yes or no"
#define MIN_TRACE_MAX_BYTES (16 * VRAM_KIB)
#define DEFAULT_SIMULATED_BYTES (16 * VRAM_GIB)

enum { MAX_ENTRY_BYTES = 128, MIN_PARTITION_BYTES = 512 };

/* ---- Lists ---- */

/* Parses one entry of a list, and may modify it. */
typedef const char *entry_parser(char *entry, void *context);

static void copy_trimmed(char *to, const char *from, size_t length)
{
    from = vram_trim_value(from, &length);
    memmove(to, from, length);
    to[length] = '\0';
}

static const char *format_entry_error(const char *entry, const char *parse_error)
{
    static char message[sizeof(struct vram_short_string) + MAX_ENTRY_BYTES];
    struct vram_text text = vram_text_init(message, sizeof message);
    vram_text_append(&text, "has an entry, \"%s\", that %s", vram_escape_string(entry).text, parse_error);
    return message;
}

/* Parses the first `length` bytes as entries between commas. Brackets around the list and a comma after it are ignored.
 * "none" is the empty list. */
static const char *parse_list(const char *text, size_t length, entry_parser *parse_entry, void *context)
{
    bool is_whole_value = !text[length];
    text = vram_trim_value(text, &length);
    if (length >= 2 && text[0] == '[' && text[length - 1] == ']')
        text++, length -= 2;
    for (size_t start = 0; start < length;) {
        size_t entry_length = vram_min(strcspn(text + start, ","), length - start);
        if (entry_length >= MAX_ENTRY_BYTES)
            return "has an entry that is too long";
        char entry[MAX_ENTRY_BYTES];
        copy_trimmed(entry, text + start, entry_length);
        bool is_only_entry = entry_length == length;
        if (is_only_entry && vram_is_one_of(entry, "none off"))
            return NULL;
        if (!*entry)
            return "has an empty entry";
        const char *parse_error = parse_entry(entry, context);
        if (parse_error) {
            copy_trimmed(entry, text + start, entry_length);
            return is_only_entry && is_whole_value ? parse_error : format_entry_error(entry, parse_error);
        }
        start += entry_length + 1;
    }
    return NULL;
}

/* ---- Switches and limits ---- */

static const char *parse_switch(const char *text, struct vram_parse_target target)
{
    return vram_parse_switch(text, target.field);
}

static const char *parse_choice(const char *text, struct vram_parse_target target)
{
    bool on = false;
    const char *parse_error = vram_parse_switch(text, &on);
    *(enum vram_choice *)target.field = on ? VRAM_ON : VRAM_OFF;
    return parse_error;
}

static const char *parse_pool(const char *text, struct vram_parse_target target)
{
    target.settings->pool_was_set = true;
    return parse_switch(text, target);
}

static bool means_unlimited(const char *text)
{
    return vram_is_one_of(text, "none off no false unlimited inf infinity max -1");
}

static const char *parse_optional_amount(const char *text, bool is_given, struct vram_optional_amount *out)
{
    *out = (struct vram_optional_amount){.given = is_given};
    return is_given ? vram_parse_amount(text, &out->amount) : NULL;
}

static const char *parse_limit(const char *text, struct vram_parse_target target)
{
    return parse_optional_amount(text, !means_unlimited(text), target.field);
}

/* "none" is rejected, because it could mean no idle memory or no maximum. */
static const char *parse_max_idle(const char *text, struct vram_parse_target target)
{
    bool is_unlimited = vram_is_one_of(text, "unlimited inf infinity max -1");
    return parse_optional_amount(is_unlimited ? "100%" : text, !vram_is_one_of(text, "auto default"), target.field);
}

static const char *parse_fraction(const char *text, struct vram_parse_target target)
{
    *(double *)target.field = 0;
    return means_unlimited(text) ? NULL : vram_parse_fraction(text, target.field);
}

static const char *copy_text(char *field, size_t capacity, const char *text)
{
    size_t length = strlen(text);
    if (length >= capacity)
        return "is too long";
    memcpy(field, text, length + 1);
    return NULL;
}

static const char *parse_job(const char *text, struct vram_parse_target target)
{
    return copy_text(target.field, sizeof target.settings->job, text);
}

const struct vram_option_parser vram_switch_parser = {parse_switch, SWITCH_FORMS};
const struct vram_option_parser vram_choice_parser = {parse_choice, SWITCH_FORMS};
const struct vram_option_parser vram_pool_parser = {parse_pool, SWITCH_FORMS};
const struct vram_option_parser vram_limit_parser = {parse_limit,
                                                     SIZE_FORMS ", a share of the GPU such as 25%, or none"};
const struct vram_option_parser vram_host_limit_parser = {parse_limit, SIZE_FORMS
                                                          ", a share of the host's memory such as 25%, or none"};
const struct vram_option_parser vram_max_idle_parser = {parse_max_idle, SIZE_FORMS
                                                        ", a share of the GPU such as 25%, 0, unlimited or auto"};
const struct vram_option_parser vram_fraction_parser = {
    parse_fraction, "a share of the GPU above 0 and at most 1, such as 0.5, or none"};
const struct vram_option_parser vram_job_parser = {parse_job, "a name of up to 63 bytes"};

/* ---- The log ---- */

static const char *parse_trace(const char *text, struct vram_parse_target target)
{
    bool on = false;
    uint64_t level = 0;
    if (!vram_parse_switch(text, &on) || vram_is_one_of(text, "none"))
        level = on;
    else if (vram_parse_count(text, &level) || level > VRAM_MAX_TRACE_LEVEL)
        return "is not a trace level";
    *(int *)target.field = (int)level;
    return NULL;
}

static const char *parse_trace_file(const char *text, struct vram_parse_target target)
{
    return copy_text(target.field, sizeof target.settings->trace_file, strcmp(text, "stderr") == 0 ? "" : text);
}

static const char *parse_trace_max(const char *text, struct vram_parse_target target)
{
    size_t *bytes = target.field;
    *bytes = 0;
    if (means_unlimited(text))
        return NULL;
    const char *parse_error = vram_parse_size(text, bytes);
    return !parse_error && *bytes < MIN_TRACE_MAX_BYTES ? "is too small to hold a log" : parse_error;
}

const struct vram_option_parser vram_trace_parser = {
    parse_trace, "0 (off), 1 (allocations and frees), 2 (with details) or 3 (with call stacks)"};
const struct vram_option_parser vram_trace_file_parser = {
    parse_trace_file, "a path, where %p is the pid, %h the host, %r the rank and %j the Slurm job"};
const struct vram_option_parser vram_trace_max_parser = {parse_trace_max,
                                                         "a size of at least 16K, such as 512M or 1.5 GiB, or none"};

/* ---- Partitions ---- */

struct partition_list {
    struct vram_partition_setting *entries;
    int count;
};

static bool resembles_device_name(const char *name)
{
    char stem[VRAM_NAME_MAX];
    size_t letter_count = strspn(name, LETTERS);
    copy_trimmed(stem, name, letter_count);
    return !name[letter_count + strspn(name + letter_count, DIGITS)] && vram_is_one_of(stem, "gpu cpu cuda");
}

static const char *check_partition_name(const char *name, const struct partition_list *earlier)
{
    if (strlen(name) >= VRAM_NAME_MAX)
        return "has a name of more than 31 characters";
    if (!strspn(name, LETTERS) || name[strspn(name, LETTERS DIGITS "_-.")])
        return "needs a name made of a letter and then letters, digits, dots, _ or -";
    if (resembles_device_name(name))
        return "has a name that looks like a device's";
    for (int i = 0; i < earlier->count; i++) {
        if (vram_is_one_of(name, earlier->entries[i].name))
            return "repeats a name";
    }
    return NULL;
}

static const char *add_partition(char *entry, void *context)
{
    struct partition_list *list = context;
    if (list->count == VRAM_MAX_PARTITIONS)
        return "exceeds the 64 partitions that a GPU can have";
    struct vram_partition_setting partition = {0};
    char *equals_sign = strchr(entry, '=');
    if (equals_sign) {
        copy_trimmed(entry, entry, (size_t)(equals_sign - entry));
        const char *parse_error = check_partition_name(entry, list);
        if (parse_error)
            return parse_error;
        memcpy(partition.name, entry, strlen(entry) + 1);
    }
    const char *parse_error = vram_parse_amount(equals_sign ? equals_sign + 1 : entry, &partition.size);
    if (parse_error)
        return parse_error;
    if (partition.size.share == 0 && partition.size.bytes < MIN_PARTITION_BYTES)
        return "is smaller than one block of 512 bytes";
    list->entries[list->count++] = partition;
    return NULL;
}

static const char *parse_partition_list(const char *text, size_t length, int gpu, struct vram_settings *settings)
{
    struct partition_list list = {.entries = settings->partition_lists[gpu == VRAM_ALL_GPUS ? VRAM_MAX_GPUS : gpu]};
    const char *parse_error = parse_list(text, length, add_partition, &list);
    for (int i = 0; i < VRAM_MAX_GPUS; i++) {
        if (gpu == VRAM_ALL_GPUS || gpu == i) {
            settings->gpus[i].partitions = list.entries;
            settings->gpus[i].partition_count = list.count;
        }
    }
    if (list.count && gpu >= settings->configured_gpu_count)
        settings->configured_gpu_count = gpu + 1;
    return parse_error;
}

static const char *parse_partitions(const char *text, struct vram_parse_target target)
{
    if (!strchr(text, ';'))
        return parse_partition_list(text, strlen(text), target.gpu, target.settings);
    for (int gpu = 0; gpu < VRAM_MAX_GPUS; gpu++) {
        size_t length = strcspn(text, ";");
        const char *parse_error = parse_partition_list(text, length, gpu, target.settings);
        if (parse_error || !text[length])
            return parse_error;
        text += length + 1;
    }
    return "has lists for more than 64 GPUs";
}

const struct vram_option_parser vram_partitions_parser = {
    parse_partitions, "a list of sizes such as 3072M,3072M or flow=6G,chem=25%, with ; between the lists of "
                      "different GPUs"};

/* ---- Visible and simulated GPUs ---- */

static const char *add_visible_gpu(struct vram_settings *settings, struct vram_gpu_selector selector)
{
    if (settings->visible_count == VRAM_MAX_GPUS)
        return "makes more than 64 GPUs";
    for (int i = 0; i < settings->visible_count && selector.ordinal >= 0; i++) {
        if (settings->visible[i].ordinal == selector.ordinal)
            return "is a repeat";
    }
    settings->visible[settings->visible_count++] = selector;
    return NULL;
}

/* 2, cuda:2, 0-3, or the start of a UUID. */
static const char *add_visible_gpus(char *entry, void *context)
{
    if (vram_skip_prefix(entry, "gpu-") || vram_skip_prefix(entry, "mig-")) {
        struct vram_gpu_selector selector = {.ordinal = -1};
        const char *parse_error = copy_text(selector.uuid_prefix, sizeof selector.uuid_prefix, entry);
        return parse_error ? parse_error : add_visible_gpu(context, selector);
    }
    char *dash = strchr(entry + 1, '-');
    if (dash)
        *dash = '\0';
    const char *number = vram_skip_prefix(entry, "cuda:");
    uint64_t first = 0, last = 0;
    if (vram_parse_count(number ? number : entry, &first) ||
        vram_parse_count(dash     ? dash + 1
                         : number ? number
                                  : entry,
                         &last) ||
        first > last || last >= VRAM_MAX_GPUS)
        return "is not a CUDA ordinal from 0 to 63, a range of them or a UUID";
    const char *parse_error = NULL;
    for (; first <= last && !parse_error; first++)
        parse_error = add_visible_gpu(context, (struct vram_gpu_selector){.ordinal = (int)first});
    return parse_error;
}

static const char *parse_visible_gpus(const char *text, struct vram_parse_target target)
{
    bool is_all = vram_is_one_of(text, "all");
    target.settings->visible_count = is_all ? -1 : 0;
    if (is_all || vram_is_one_of(text, "-1 void nodevfiles")) /* as in CUDA_ and NVIDIA_VISIBLE_DEVICES */
        return NULL;
    return parse_list(text, strlen(text), add_visible_gpus, target.settings);
}

static const char *add_simulated_gpus(char *entry, void *context)
{
    struct vram_settings *settings = context;
    uint64_t count = 1;
    char *times_sign = strpbrk(entry, "xX*");
    if (times_sign) {
        *times_sign = '\0';
        if (vram_parse_count(entry, &count) || count == 0)
            return "does not start with a number of GPUs";
    }
    size_t bytes = 0;
    const char *parse_error = vram_parse_size(times_sign ? times_sign + 1 : entry, &bytes);
    if (parse_error)
        return parse_error;
    if (bytes == 0)
        return "is a GPU with no memory";
    if (count > (uint64_t)(VRAM_MAX_GPUS - settings->simulated_count))
        return "makes more than 64 GPUs";
    while (count--)
        settings->simulated_bytes[settings->simulated_count++] = bytes;
    return NULL;
}

static const char *parse_simulate(const char *text, struct vram_parse_target target)
{
    bool on = false;
    bool is_switch = !vram_parse_switch(text, &on);
    target.settings->simulated_count = on;
    target.settings->simulated_bytes[0] = DEFAULT_SIMULATED_BYTES;
    return is_switch ? NULL : parse_list(text, strlen(text), add_simulated_gpus, target.settings);
}

const struct vram_option_parser vram_visible_gpus_parser = {
    parse_visible_gpus, "a list of different CUDA ordinals or UUIDs such as 1,2 or 0-3, or all or none"};
const struct vram_option_parser vram_simulate_parser = {parse_simulate,
                                                        "GPU sizes such as 12G, 4x12G or 12G,8G, or on or off"};

/* ---- Debugging ---- */

static const char *add_debug_mode(char *entry, void *context)
{
    static const struct {
        const char *names;
        uint32_t bit;
    } modes[] = {{"nan nans", VRAM_DEBUG_NAN},
                 {"zero zeros", VRAM_DEBUG_ZERO},
                 {"guard guards", VRAM_DEBUG_GUARD},
                 {"leak leaks", VRAM_DEBUG_LEAKS}};
    for (size_t i = 0; i < VRAM_COUNT(modes); i++) {
        if (vram_is_one_of(entry, modes[i].names)) {
            *(uint32_t *)context |= modes[i].bit;
            return NULL;
        }
    }
    return "is not a debug mode";
}

static const char *parse_debug(const char *text, struct vram_parse_target target)
{
    bool on = false;
    *(uint32_t *)target.field = 0;
    return !vram_parse_switch(text, &on) && !on ? NULL : parse_list(text, strlen(text), add_debug_mode, target.field);
}

static const char *parse_fail_at(const char *text, struct vram_parse_target target)
{
    return vram_parse_count(vram_is_one_of(text, "none off never") ? "0" : text, target.field);
}

const struct vram_option_parser vram_debug_parser = {parse_debug, "a list of nan, zero, guard and leaks, or none"};
const struct vram_option_parser vram_fail_at_parser = {parse_fail_at,
                                                       "the number of an allocation, counted from 1, or none"};
