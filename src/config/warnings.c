/* Warnings for settings that have no effect. */
#include "base/error.h"
#include "base/text.h"
#include "config/options.h"
#include "config/values.h"

#include <string.h>
#include <unistd.h>

enum { MAX_VARIABLE_BYTES = 64, MIN_ABBREVIATION_LENGTH = 3 };

/* ---- Unknown variables ---- */

/* NULL if `variable` has no such prefix. */
static const char *skip_vram_prefix(const char *variable)
{
    const char *name = vram_skip_prefix(variable, "libvram_");
    return name ? name : vram_skip_prefix(variable, "vram_");
}

/* A misspelling (LIMT), an abbreviation (SIM), a longer name (MEMORY_LIMIT) or another ending (VISIBLE_DEVICES). */
static bool resembles(const char *typed, const char *expected)
{
    size_t length = strlen(typed);
    return vram_nearly_equal(typed, expected) ||
           (length >= MIN_ABBREVIATION_LENGTH && strncmp(typed, expected, length) == 0) || strstr(typed, expected) ||
           strncmp(typed, expected, strcspn(expected, "_") + 1) == 0;
}

const struct vram_option *vram_option_find_similar(const char *variable)
{
    const char *typed = skip_vram_prefix(variable) ? skip_vram_prefix(variable) : variable;
    const struct vram_option *nearest = NULL;
    size_t min_distance = SIZE_MAX;
    for (size_t i = 0; i < vram_option_count; i++) {
        const char *expected = skip_vram_prefix(vram_options[i].variable);
        size_t distance = vram_edit_distance(typed, expected);
        if (distance < min_distance && resembles(typed, expected)) {
            nearest = &vram_options[i];
            min_distance = distance;
        }
    }
    return nearest;
}

/* Scripts and other programs use the prefix too, mostly for paths (VRAM_ROOT). So a name that resembles no option gets
 * a warning only if its value could be a setting's, or its name is a log's. */
static void warn_of_unknown_variable(const char *variable, const char *value)
{
    const struct vram_option *expected = vram_option_find_similar(variable);
    struct vram_amount amount;
    double fraction = 0;
    uint64_t count = 0;
    bool on = false;
    bool is_switch_or_count = !vram_parse_switch(value, &on) || !vram_parse_count(value, &count);
    if (!expected && strstr(variable, "_LOG") && !is_switch_or_count)
        expected = vram_option_find("VRAM_TRACE_FILE");
    if (!expected && !is_switch_or_count && !vram_parse_amount(value, &amount))
        expected = vram_option_find("VRAM_LIMIT");
    if (!expected && !is_switch_or_count && !vram_parse_fraction(value, &fraction))
        expected = vram_option_find("VRAM_FRACTION");
    if (expected)
        vram_warn("%s is not a setting, and has no effect. Did you mean %s?", vram_escape_string(variable).text,
                  expected->variable);
    else if (is_switch_or_count)
        vram_warn("%s is not a setting, and has no effect. `vram help run` lists the settings.",
                  vram_escape_string(variable).text);
}

void vram_settings_warn_of_unknown_variables(void)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const char *name = skip_vram_prefix(*entry);
        size_t length = strcspn(*entry, "=");
        if (!name || length >= MAX_VARIABLE_BYTES || !(*entry)[length] || !(*entry)[length + 1])
            continue;
        char variable[MAX_VARIABLE_BYTES] = "";
        memcpy(variable, *entry, length);
        bool is_internal = vram_skip_prefix(name, "TEST_") || vram_skip_prefix(name, "LAUNCH");
        if (!is_internal && !vram_option_find(variable))
            warn_of_unknown_variable(variable, *entry + length + 1);
    }
}

/* ---- Settings that others make ineffective ---- */

static void warn_once(const char *variable, const char *reason)
{
    static uint32_t warned_options;
    uint32_t bit = 1U << (vram_option_find(variable) - vram_options);
    if (!(warned_options & bit))
        vram_warn("%s has no effect %s.", variable, reason);
    warned_options |= bit;
}

void vram_settings_warn_of_conflicts(const struct vram_settings *settings, int visible_gpu_count)
{
    bool any_growth = visible_gpu_count == 0;
    for (const struct vram_gpu_settings *gpu = settings->gpus; gpu < settings->gpus + visible_gpu_count; gpu++) {
        any_growth |= vram_gpu_has_growth(settings, gpu);
        if (!settings->pool && gpu->growth == VRAM_OFF)
            warn_once("VRAM_GROWTH", "with VRAM_POOL=off, which reserves nothing in advance");
    }
    if (!settings->pool && settings->virtual_memory)
        warn_once("VRAM_VIRTUAL", "with VRAM_POOL=off");
    if (settings->max_idle.given && (!settings->pool || !any_growth))
        warn_once("VRAM_MAX_IDLE",
                  settings->pool ? "on a fixed reservation. Set VRAM_GROWTH=on" : "with VRAM_POOL=off");
    if (settings->trace_max_bytes && !*settings->trace_file)
        warn_once("VRAM_TRACE_MAX", "on stderr. Set VRAM_TRACE_FILE");
    if (*settings->job && !settings->job_limit.given && !vram_option_get_value(vram_option_find("VRAM_JOB_LIMIT")))
        warn_once("VRAM_JOB", "without VRAM_JOB_LIMIT");
}

void vram_settings_warn_of_pool_options(void)
{
    for (const struct vram_option *option = vram_options; option < vram_options + vram_option_count; option++) {
        const char *value = vram_option_get_value(option);
        if (!option->needs_pool || !value || vram_is_one_of(value, option->default_text))
            continue;
        bool is_simulation = strcmp(option->variable, "VRAM_SIMULATE") == 0;
        warn_once(option->variable, is_simulation
                                        ? "on the program's own CUDA calls, which go to the real driver"
                                        : "on the CUDA calls that the preload only observes. Add VRAM_POOL=on");
    }
}
