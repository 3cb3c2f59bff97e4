/* The typed setters write their arguments in the variables' own forms, so one parser checks both. */
#include "api/arguments.h"
#include "base/text.h"
#include "config/options.h"
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_VALUE_BYTES = VRAM_MAX_PARTITIONS * 2 * VRAM_NAME_MAX };

static vram_status reject_late_change(const char *setting)
{
    return VRAM_FAIL(VRAM_ERR_CONFIG,
                     "%s cannot change now: the first allocation or device handle fixed it. Set it earlier, or call "
                     "vram_shutdown first.",
                     setting);
}

static vram_status set_while_running(const char *variable, int gpu, const char *value)
{
    const struct vram_option *option = vram_option_find(variable);
    if (option && !option->changes_any_time)
        return reject_late_change(variable);
    vram_status status = vram_settings_set(variable, gpu, value);
    if (status == VRAM_OK && (status = vram_settings_update(&vram_runtime.settings, variable)) == VRAM_OK)
        vram_runtime_apply_settings();
    return status;
}

static vram_status set_text(const char *variable, int gpu, const char *value)
{
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    vram_runtime_stop_if_provisional();
    status = vram_runtime.started ? set_while_running(variable, gpu, value) : vram_settings_set(variable, gpu, value);
    vram_runtime_unlock();
    return status;
}

static vram_status set_switch(const char *variable, int gpu, bool on)
{
    return set_text(variable, gpu, on ? "on" : "off");
}

static vram_status set_number(const char *variable, int gpu, uint64_t number, const char *unit)
{
    char value[32];
    struct vram_text text = vram_text_init(value, sizeof value);
    vram_text_append(&text, "%" PRIu64 "%s", number, unit);
    return set_text(variable, gpu, value);
}

static vram_status check_list(const void *items, int count, int max_count)
{
    if (count < 0 || count > max_count)
        return VRAM_FAIL(VRAM_ERR_CONFIG, "A count of %d is out of range. Use 0 to %d.", count, max_count);
    return count > 0 && !items ? VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "A list of %d items is NULL.", count) : VRAM_OK;
}

vram_status vram_set_option(const char *variable, const char *value)
{
    return variable ? set_text(variable, VRAM_ALL_GPUS, value) : VRAM_NULL_ARGUMENT("variable");
}

vram_status vram_set_trace_level(int level)
{
    char value[16];
    struct vram_text text = vram_text_init(value, sizeof value);
    vram_text_append(&text, "%d", level);
    return set_text("VRAM_TRACE", VRAM_ALL_GPUS, value);
}

vram_status vram_set_trace_file(const char *path)
{
    return set_text("VRAM_TRACE_FILE", VRAM_ALL_GPUS, path);
}

vram_status vram_set_trace_max(size_t bytes)
{
    return bytes ? set_number("VRAM_TRACE_MAX", VRAM_ALL_GPUS, bytes, "B")
                 : set_text("VRAM_TRACE_MAX", VRAM_ALL_GPUS, NULL);
}

vram_status vram_set_growth(int gpu, bool on)
{
    return set_switch("VRAM_GROWTH", gpu, on);
}

vram_status vram_set_fraction(int gpu, double fraction)
{
    const uint64_t scale = UINT64_C(1000000000000000);
    if (!(fraction > 0 && fraction <= 1))
        return VRAM_FAIL(VRAM_ERR_CONFIG, "VRAM_FRACTION cannot be %g. Use a share of the GPU in (0, 1].", fraction);
    uint64_t scaled = ((uint64_t)(fraction * (double)scale * 2) + 1) / 2; /* printf's point would follow the locale */
    char value[32];
    struct vram_text text = vram_text_init(value, sizeof value);
    vram_text_append(&text, "%" PRIu64 ".%015" PRIu64, scaled / scale, scaled % scale);
    return set_text("VRAM_FRACTION", gpu, value);
}

vram_status vram_set_limit(int gpu, size_t bytes)
{
    return set_number("VRAM_LIMIT", gpu, bytes, "B");
}

vram_status vram_set_partitions(int gpu, const size_t *bytes, const char *const *names, int count)
{
    vram_status status = check_list(bytes, count, VRAM_MAX_PARTITIONS);
    if (status != VRAM_OK)
        return status;
    char value[MAX_VALUE_BYTES];
    struct vram_text text = vram_text_init(value, sizeof value);
    for (int i = 0; i < count; i++) {
        const char *name = names && names[i] ? names[i] : "";
        if (strlen(name) >= VRAM_NAME_MAX || strpbrk(name, ",;="))
            return VRAM_FAIL(
                VRAM_ERR_CONFIG,
                "\"%s\" cannot name a partition. Use a letter, and then up to %d letters, digits, dots, _ or -.",
                vram_escape_string(name).text, VRAM_NAME_MAX - 2);
        vram_text_append(&text, "%s%s%s%zuB", i ? "," : "", name, *name ? "=" : "", bytes[i]);
    }
    return set_text("VRAM_PARTITIONS", gpu, count ? value : "none");
}

vram_status vram_set_visible_gpus(const int *cuda_ordinals, int count)
{
    vram_status status = check_list(cuda_ordinals, count, VRAM_MAX_GPUS);
    if (status != VRAM_OK)
        return status;
    char value[MAX_VALUE_BYTES];
    struct vram_text text = vram_text_init(value, sizeof value);
    for (int i = 0; i < count; i++)
        vram_text_append(&text, "%s%d", i ? "," : "", cuda_ordinals[i]);
    return set_text("VRAM_VISIBLE_GPUS", VRAM_ALL_GPUS, count ? value : "none");
}

vram_status vram_set_soft_placement(bool on)
{
    return set_switch("VRAM_SOFT_PLACEMENT", VRAM_ALL_GPUS, on);
}

vram_status vram_set_log_placement(bool on)
{
    return set_switch("VRAM_LOG_PLACEMENT", VRAM_ALL_GPUS, on);
}

vram_status vram_set_pool(bool on)
{
    return set_switch("VRAM_POOL", VRAM_ALL_GPUS, on);
}

vram_status vram_set_debug(uint32_t modes)
{
    static const char *const names[] = {"nan", "guard", "leaks", "zero"}; /* by bit */
    if (modes >> VRAM_COUNT(names))
        return VRAM_FAIL(VRAM_ERR_CONFIG, "%#x is not a combination of VRAM_DEBUG_NAN, _GUARD, _LEAKS and _ZERO.",
                         modes);
    char value[32];
    struct vram_text text = vram_text_init(value, sizeof value);
    for (size_t bit = 0; bit < VRAM_COUNT(names); bit++) {
        if (modes >> bit & 1)
            vram_text_append(&text, "%s%s", text.length ? "," : "", names[bit]);
    }
    return set_text("VRAM_DEBUG", VRAM_ALL_GPUS, modes ? value : "none");
}

vram_status vram_set_fail_at(uint64_t nth_allocation)
{
    return set_number("VRAM_FAIL_AT", VRAM_ALL_GPUS, nth_allocation, "");
}

vram_status vram_set_simulate(int count, size_t bytes)
{
    char value[48];
    struct vram_text text = vram_text_init(value, sizeof value);
    vram_text_append(&text, "%dx%zuB", count, bytes);
    return set_text("VRAM_SIMULATE", VRAM_ALL_GPUS, count ? value : "off");
}

vram_status vram_set_default_stream_only(bool promised)
{
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    if (!vram_runtime.started)
        vram_stream_tracker.default_stream_only = promised;
    else if (promised != vram_stream_tracker.default_stream_only)
        status = reject_late_change("The default-stream promise");
    vram_runtime_unlock();
    return status;
}
