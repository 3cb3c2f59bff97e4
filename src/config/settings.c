#include "config/settings.h"

#include "base/error.h"
#include "base/text.h"
#include "config/options.h"
#include "config/values.h"

#include <stdlib.h>
#include <string.h>

enum { TRACE_FILE_DEFAULT_LEVEL = 2 };

/* Trimmed text. The setters' has been checked. */
static struct option_values {
    char *environment; /* only a variable that needed trimming */
    char *all;
    char *by_gpu[VRAM_MAX_GPUS];
    bool warned_of_override;
} option_values[VRAM_OPTION_COUNT];

static void replace_value(char **slot, char *value)
{
    if (*slot == value)
        return; /* both are NULL, and the page stays clean */
    free(*slot);
    *slot = value;
}

static const char *get_environment_value(const struct vram_option *option)
{
    const char *raw = secure_getenv(option->variable); /* a setuid program must not trust its environment */
    if (!raw)
        return NULL;
    size_t length = strlen(raw);
    const char *start = vram_trim_value(raw, &length);
    if (!length || (start == raw && !start[length]))
        return length ? raw : NULL;
    char **copy = &option_values[option - vram_options].environment;
    if (!*copy || strncmp(*copy, start, length) != 0 || (*copy)[length]) {
        free(*copy);
        *copy = strndup(start, length);
    }
    return *copy ? *copy : raw;
}

const char *vram_option_get_value(const struct vram_option *option)
{
    const char *value = get_environment_value(option);
    return value ? value : option_values[option - vram_options].all;
}

static vram_status reject_unknown_variable(const char *variable)
{
    const struct vram_option *expected = vram_option_find_similar(variable);
    if (expected)
        return VRAM_FAIL(VRAM_ERR_CONFIG, "There is no setting \"%s\". Did you mean %s?",
                         vram_escape_string(variable).text, expected->variable);
    return VRAM_FAIL(VRAM_ERR_CONFIG, "There is no setting \"%s\". Use a variable's name, such as VRAM_LIMIT.",
                     vram_escape_string(variable).text);
}

static vram_status check_gpu(const struct vram_option *option, int gpu, const char *value)
{
    if (gpu == VRAM_ALL_GPUS)
        return VRAM_OK;
    if (!option->per_gpu)
        return VRAM_FAIL(VRAM_ERR_CONFIG, "%s cannot be set for one GPU.", option->variable);
    if (gpu < 0 || gpu >= VRAM_MAX_GPUS)
        return VRAM_FAIL(VRAM_ERR_CONFIG, "%s cannot be set for GPU %d. Use VRAM_ALL_GPUS, or a number from 0 to %d.",
                         option->variable, gpu, VRAM_MAX_GPUS - 1);
    if (value && strchr(value, ';'))
        return VRAM_FAIL(VRAM_ERR_CONFIG, "%s=\"%s\" is for several GPUs, but was given to GPU %d.", option->variable,
                         vram_escape_string(value).text, gpu);
    return VRAM_OK;
}

static void warn_if_overridden(const struct vram_option *option, const char *value)
{
    const char *environment = get_environment_value(option);
    bool *warned = &option_values[option - vram_options].warned_of_override;
    if (!environment || !value || *warned || strcmp(environment, value) == 0)
        return;
    *warned = true;
    vram_warn("%s=\"%s\" in the environment overrides the program's value, \"%s\".", option->variable,
              vram_escape_string(environment).text, vram_escape_string(value).text);
}

vram_status vram_settings_set(const char *variable, int gpu, const char *value)
{
    const struct vram_option *option = vram_option_find(variable);
    if (!option)
        return reject_unknown_variable(variable);
    vram_status status = check_gpu(option, gpu, value);
    if (status != VRAM_OK)
        return status;

    char *copy = value ? vram_duplicate_trimmed(value) : NULL;
    if (value && !copy)
        return VRAM_FAIL_NO_HOST_MEMORY();
    if (copy && (!*copy || (status = vram_option_check(option, variable, copy)) != VRAM_OK))
        replace_value(&copy, NULL);
    if (status != VRAM_OK)
        return status;
    warn_if_overridden(option, copy);
    struct option_values *values = &option_values[option - vram_options];
    replace_value(gpu == VRAM_ALL_GPUS ? &values->all : &values->by_gpu[gpu], copy);
    for (int i = 0; gpu == VRAM_ALL_GPUS && i < VRAM_MAX_GPUS; i++)
        replace_value(&values->by_gpu[i], NULL);
    return VRAM_OK;
}

static vram_status read_option(const struct vram_option *option, struct vram_settings *out)
{
    const char *value = vram_option_get_value(option);
    vram_status status = value ? vram_option_apply(option, option->variable, value, VRAM_ALL_GPUS, out) : VRAM_OK;
    if (get_environment_value(option))
        out->from_environment |= 1U << (option - vram_options);
    if (!option->per_gpu || get_environment_value(option))
        return status;
    for (int gpu = 0; status == VRAM_OK && gpu < VRAM_MAX_GPUS; gpu++) {
        value = option_values[option - vram_options].by_gpu[gpu];
        if (!value)
            continue;
        status = vram_option_apply(option, option->variable, value, gpu, out);
        if (gpu >= out->configured_gpu_count)
            out->configured_gpu_count = gpu + 1;
    }
    return status;
}

vram_status vram_settings_read(struct vram_settings *out)
{
    memset(out, 0, offsetof(struct vram_settings, partition_lists));
    out->pool = true;
    out->free_sync = true;
    out->visible_count = -1;
    vram_status status = VRAM_OK;
    for (size_t i = 0; status == VRAM_OK && i < vram_option_count; i++)
        status = read_option(&vram_options[i], out);
    /* A program that names the file through a setter may mean to start tracing later. */
    if (get_environment_value(vram_option_find("VRAM_TRACE_FILE")) &&
        !vram_option_get_value(vram_option_find("VRAM_TRACE")))
        out->trace_level = TRACE_FILE_DEFAULT_LEVEL;
    return status;
}

vram_status vram_settings_update(struct vram_settings *settings, const char *variable)
{
    const struct vram_option *option = vram_option_find(variable);
    if (settings->from_environment >> (option - vram_options) & 1)
        return VRAM_OK;
    const char *value = option_values[option - vram_options].all;
    return vram_option_apply(option, variable, value ? value : option->default_text, VRAM_ALL_GPUS, settings);
}
