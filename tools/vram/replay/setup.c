#include "replay/setup.h"

#include "cli/format.h"
#include "cli/terminal.h"
#include "config/values.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static const char **find_field(struct setup *setup, const char *variable)
{
    const struct {
        const char *variable;
        const char **field;
    } fields[] = {{"VRAM_SIMULATE", &setup->simulate},         {"VRAM_GROWTH", &setup->growth},
                  {"VRAM_FRACTION", &setup->fraction},         {"VRAM_LIMIT", &setup->limit},
                  {"VRAM_PARTITIONS", &setup->partitions},     {"VRAM_POOL", &setup->pool},
                  {"VRAM_VIRTUAL", &setup->virtual_memory},    {"VRAM_MAX_IDLE", &setup->max_idle},
                  {"VRAM_PINNED_LIMIT", &setup->pinned_limit}, {"VRAM_MANAGED_LIMIT", &setup->managed_limit}};
    for (size_t i = 0; i < VRAM_COUNT(fields); i++)
        if (strcmp(variable, fields[i].variable) == 0)
            return fields[i].field;
    return NULL;
}

bool affects_replay(const struct vram_option *option)
{
    return find_field(&(struct setup){0}, option->variable) != NULL;
}

static bool has_limit(const struct setup *setup)
{
    return setup->limit || setup->fraction || setup->partitions;
}

const char *get_limit_variable(const struct device_analysis *device)
{
    return device->id >= 0 ? "VRAM_LIMIT" : device->id == PINNED_DEVICE ? "VRAM_PINNED_LIMIT" : "VRAM_MANAGED_LIMIT";
}

struct setup make_setup(const struct device_analysis *device, const struct arguments *arguments)
{
    const struct device_description *label = &device->label;
    const struct process *process = device->process;
    struct setup setup = {
        .pool = process->preloaded ? "off" : get_logged_setting(process, "VRAM_POOL"),
        .virtual_memory = label->virtual_memory ? "on" : NULL,
        .max_idle = get_logged_setting(process, "VRAM_MAX_IDLE"),
    };
    if (device->id < 0 && label->limit_bytes != UNKNOWN)
        *find_field(&setup, get_limit_variable(device)) = format_exact_size_argument(label->limit_bytes);
    for (size_t i = 0; i < arguments->setting_count; i++)
        *find_field(&setup, arguments->settings[i].option->variable) = arguments->settings[i].value;
    if (device->id < 0) /* the rest is about GPUs */
        return (struct setup){.pool = setup.pool,
                              .max_idle = setup.max_idle,
                              .pinned_limit = setup.pinned_limit,
                              .managed_limit = setup.managed_limit};

    /* The device's line has what the setters did too, but on another GPU a share comes to another size. */
    if (!has_limit(&setup) && setup.simulate && !is_partition(device)) {
        setup.limit = get_logged_setting(process, "VRAM_LIMIT");
        setup.fraction = get_logged_setting(process, "VRAM_FRACTION");
    }
    if (!has_limit(&setup) && label->limit_bytes != UNKNOWN)
        setup.limit = format_exact_size_argument(label->limit_bytes);
    if (!setup.growth)
        setup.growth = setup.partitions ? get_logged_setting(process, "VRAM_GROWTH") : label->growth ? "on" : "off";
    if (!setup.simulate && label->gpu_bytes != UNKNOWN)
        setup.simulate = format_exact_size_argument(label->gpu_bytes);
    return setup;
}

struct setup apply_limit(struct setup setup, const struct device_analysis *device, uint64_t limit_bytes)
{
    setup.fraction = setup.partitions = NULL;
    *find_field(&setup, get_limit_variable(device)) = format_exact_size_argument(limit_bytes);
    if (limit_bytes > device->label.gpu_bytes)
        setup.simulate = NULL;
    return setup;
}

bool is_on(const char *value, bool by_default)
{
    bool on = by_default;
    return value && !vram_parse_switch(value, &on) ? on : by_default;
}

enum routing get_routing(const struct trace *trace, const struct setup *setup)
{
    if (trace->device->process->preloaded && is_on(setup->pool, false))
        return ROUTE_POOLABLE_TO_POOL;
    return setup->partitions || is_partition(trace->device) ? ROUTE_ALL_TO_POOL : ROUTE_AS_LOGGED;
}

static bool is_percentage(const char *value)
{
    return value && strchr(value, '%');
}

static vram_status apply_setup(struct setup setup, bool guarded)
{
    setup.simulate = setup.simulate ? setup.simulate : format_exact_size_argument(MAX_SIMULATED_BYTES);
    unsetenv("CUDA_VISIBLE_DEVICES");
    vram_status status = vram_shutdown();
    for (size_t i = 0; i < vram_option_count && status == VRAM_OK; i++) {
        const char **field = find_field(&setup, vram_options[i].variable);
        unsetenv(vram_options[i].variable);
        status = vram_set_option(vram_options[i].variable, field ? *field : NULL);
    }
    if (status != VRAM_OK || !guarded)
        return status;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* or each guard that is written would take a huge page */
    return vram_set_debug(VRAM_DEBUG_GUARD);
}

/* Otherwise a limit of the host's would pass for a full GPU. */
static bool host_can_map(const char *gpus, uint64_t bytes)
{
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base != MAP_FAILED)
        return munmap(base, bytes) == 0;
    print_error("cannot simulate %s: mapping %s that is never touched failed (%s). Check ulimit -v and "
                "vm.overcommit_memory.",
                gpus ? escape_text(gpus) : "a GPU", format_size(bytes), strerror(errno));
    return false;
}

/* The partition of the same name, or else the same number. With fewer devices than the log has, each serves several. */
static vram_device *find_simulated_device(const struct device_analysis *logged, int gpu_count)
{
    vram_device *device = NULL;
    const char *name = logged->label.partition;
    if (logged->id < 0)
        vram_device_find(logged->id == PINNED_DEVICE ? "pinned:0" : "managed:0", &device);
    else if (!name || !*name || vram_device_find(name, &device) != VRAM_OK)
        vram_device_get(logged->id % gpu_count, &device);
    return device;
}

vram_device *start_simulation(const struct setup *setup, const struct trace *trace)
{
    if (!is_on(setup->simulate, true)) {
        print_error("a replay always simulates its GPU. Give --simulate a size, such as 24G.");
        return NULL;
    }
    if (!setup->simulate && (setup->fraction || is_percentage(setup->limit) || is_percentage(setup->partitions))) {
        print_error("the log does not give its GPU's size, so a share of it means nothing. Add --simulate SIZE.");
        return NULL;
    }
    if (apply_setup(*setup, trace->guard_bytes != 0) != VRAM_OK) {
        print_error("%s", vram_last_error());
        return NULL;
    }
    int count;
    if (vram_device_count(&count) != VRAM_OK)
        return NULL; /* the library has printed why */

    vram_device *device = find_simulated_device(trace->device, count - 1);
    if (!device) {
        print_error("%s", vram_last_error());
        return NULL;
    }
    vram_device_info info;
    vram_device_describe(device, &info);
    uint64_t mapped_bytes = info.growth ? vram_min(info.total_bytes, 2 * trace->needed_bytes) : info.total_bytes;
    return !mapped_bytes || host_can_map(setup->simulate, mapped_bytes) ? device : NULL;
}
