/* The GPUs, their other users and the driver, as the environment describes them. */
#include "model.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct machine machine;

static struct physical_gpu physical_gpus[MAX_GPUS];
static int physical_gpu_count;

static const char *get_setting(const char *name, const char *default_value)
{
    const char *value = getenv(name);
    return value && *value ? value : default_value;
}

static void require(bool is_valid, const char *variable)
{
    if (is_valid)
        return;
    fprintf(stderr, "mock: cannot use %s=%s; see mock.h\n", variable, get_setting(variable, ""));
    abort();
}

static const char *next_entry(const char *list)
{
    list += strcspn(list, ",");
    return *list ? list + 1 : list;
}

static size_t parse_size(const char *text, const char *variable)
{
    static const char units[] = "BKMGT";
    char *end;
    size_t number = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    require(end != text && (unit || number == 0), variable);
    return unit ? number << 10 * (unit - units) : 0;
}

static void add_physical_gpu(size_t bytes)
{
    require(physical_gpu_count < MAX_GPUS, "MOCK_GPUS");
    unsigned number = (unsigned)physical_gpu_count++;
    struct physical_gpu *physical = &physical_gpus[number];
    physical->total_bytes = bytes;
    snprintf(physical->uuid, sizeof physical->uuid, "%s-%02x5ca1ab-1e00-4000-8000-0123456789ab",
             machine.mig ? "MIG" : "GPU", 0xa0 + number);
    snprintf(physical->bus_id, sizeof physical->bus_id, "0000:%02X:00.0", 0x10 + number);
}

static void parse_gpus(void)
{
    for (const char *entry = get_setting("MOCK_GPUS", "16G"); *entry; entry = next_entry(entry)) {
        char *end;
        long count = strtol(entry, &end, 10);
        size_t bytes = parse_size(*end == 'x' ? end + 1 : entry, "MOCK_GPUS");
        for (count = *end == 'x' ? count : 1; count > 0; count--)
            add_physical_gpu(bytes);
    }
}

/* An index, or a unique prefix of a UUID. NULL ends the list. */
static struct physical_gpu *find_visible_gpu(const char *entry)
{
    if (isdigit((unsigned char)*entry)) {
        long index = strtol(entry, NULL, 10);
        return index < physical_gpu_count ? &physical_gpus[index] : NULL;
    }
    struct physical_gpu *match = NULL;
    size_t length = strcspn(entry, ",");
    for (int i = 0; i < physical_gpu_count && length > strlen("GPU-"); i++) {
        if (strncmp(physical_gpus[i].uuid, entry, length) != 0)
            continue;
        if (match)
            return NULL;
        match = &physical_gpus[i];
    }
    return match;
}

static struct gpu *find_gpu(const struct physical_gpu *physical)
{
    for (int ordinal = 0; ordinal < machine.gpu_count; ordinal++)
        if (machine.gpus[ordinal].physical == physical)
            return &machine.gpus[ordinal];
    return NULL;
}

static void parse_visible_devices(void)
{
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; !entry && i < physical_gpu_count; i++)
        machine.gpus[machine.gpu_count++].physical = &physical_gpus[i];
    for (struct physical_gpu *physical; entry && (physical = find_visible_gpu(entry)); entry = next_entry(entry)) {
        if (find_gpu(physical)) {
            machine.gpu_count = 0;
            return;
        }
        machine.gpus[machine.gpu_count++].physical = physical;
    }
}

static void set_other_process(struct physical_gpu *physical, unsigned pid, size_t bytes, const char *name)
{
    unsigned slot = 0;
    while (slot < physical->process_count && physical->processes[slot].pid != pid)
        slot++;
    require(slot < MAX_PROCESSES, "MOCK_OTHER_PROCESSES");
    physical->process_count += slot == physical->process_count;
    physical->processes[slot] = (struct process){.pid = pid, .bytes = bytes};
    snprintf(physical->processes[slot].name, sizeof physical->processes[slot].name, "%s", name);
    if (bytes == 0)
        physical->processes[slot] = physical->processes[--physical->process_count];
}

static void parse_other_processes(void)
{
    for (const char *entry = get_setting("MOCK_OTHER_PROCESSES", ""); *entry; entry = next_entry(entry)) {
        unsigned physical, pid;
        char size[32], name[128];
        require(sscanf(entry, "%u:%u:%31[^:]:%127[^,]", &physical, &pid, size, name) == 4 &&
                    physical < (unsigned)physical_gpu_count,
                "MOCK_OTHER_PROCESSES");
        set_other_process(&physical_gpus[physical], pid,
                          *size == '?' ? UNKNOWN_BYTES : parse_size(size, "MOCK_OTHER_PROCESSES"), name);
    }
}

static void parse_driver(void)
{
    const char *driver = get_setting("MOCK_DRIVER", "");
    if (strcmp(driver, "none") == 0) {
        machine.driver_error = cudaErrorInsufficientDriver;
    } else if (strcmp(driver, "old") == 0) {
        machine.driver_error = cudaErrorInsufficientDriver;
        machine.driver_version = 11040;
    } else if (strcmp(driver, "stub") == 0) {
        machine.driver_error = cudaErrorStubLibrary;
    } else if (strcmp(driver, "mismatched") == 0) {
        machine.driver_error = cudaErrorSystemDriverMismatch;
    } else {
        require(!*driver, "MOCK_DRIVER");
        machine.driver_error = machine.gpu_count ? cudaSuccess : cudaErrorNoDevice;
        machine.driver_version = CUDART_VERSION;
    }
}

static size_t used_bytes(const struct physical_gpu *physical)
{
    const struct gpu *gpu = find_gpu(physical);
    size_t used = gpu ? gpu->charged_bytes : 0;
    for (unsigned i = 0; i < physical->process_count; i++)
        if (physical->processes[i].bytes != UNKNOWN_BYTES)
            used += physical->processes[i].bytes;
    return used < physical->total_bytes ? used : physical->total_bytes;
}

size_t free_bytes(int ordinal)
{
    const struct physical_gpu *physical = machine.gpus[ordinal].physical;
    return physical->total_bytes - used_bytes(physical);
}

static int read_physical_gpu(int number, struct physical_gpu *out)
{
    if (number >= physical_gpu_count)
        return physical_gpu_count;
    lock();
    *out = physical_gpus[number];
    out->used_bytes = used_bytes(&physical_gpus[number]);
    const struct gpu *gpu = find_gpu(&physical_gpus[number]);
    if (gpu && gpu->charged_bytes) {
        struct process *caller = &out->processes[out->process_count++];
        *caller = (struct process){.pid = (unsigned)getpid() + (machine.container ? 5000000 : 0),
                                   .bytes = gpu->charged_bytes};
        snprintf(caller->name, sizeof caller->name, "%s", program_invocation_name);
    }
    unlock();
    return physical_gpu_count;
}

/* Once it is loaded, a dlopen of its bare soname finds it too. A constructor as well, so that the first call need not
 * take the loader's lock. */
__attribute__((constructor)) static void load_nvml_if_requested(void)
{
    static bool is_loaded;
    if (is_loaded || *get_setting("MOCK_NVML", "0") != '1')
        return;
    is_loaded = true;
    void *library = dlopen(NVML_PATH, RTLD_NOW);
    require(library, "MOCK_NVML");
    void (*attach)(gpu_reader) = (void (*)(gpu_reader))dlsym(library, "mock_nvml_attach");
    attach(read_physical_gpu);
}

void read_machine(void)
{
    const char *kind = get_setting("MOCK_MACHINE", "");
    machine.retains_memory = strcmp(get_setting("MOCK_RETENTION", ""), "1") == 0;
    machine.mig = strcmp(kind, "mig") == 0;
    machine.integrated = strcmp(kind, "integrated") == 0;
    machine.container = strcmp(kind, "container") == 0;
    require(!*kind || machine.mig || machine.integrated || machine.container, "MOCK_MACHINE");
    parse_gpus();
    parse_visible_devices();
    for (int ordinal = 0; ordinal < MAX_GPUS; ordinal++) {
        machine.gpus[ordinal].primary_context = (struct CUctx_st){.ordinal = ordinal};
        machine.gpus[ordinal].green_context = (struct CUctx_st){.ordinal = ordinal, .kind = GREEN_CONTEXT};
        machine.gpus[ordinal].created_context = (struct CUctx_st){.ordinal = ordinal, .kind = CREATED_CONTEXT};
    }
    parse_other_processes();
    parse_driver();
    require(sscanf(get_setting("MOCK_COMPUTE", "8.0x108"), "%d.%dx%d", &machine.compute_major, &machine.compute_minor,
                   &machine.multiprocessors) == 3,
            "MOCK_COMPUTE");
    machine.context_bytes = parse_size(get_setting("MOCK_CONTEXT", "256M"), "MOCK_CONTEXT");
    machine.address_bytes = parse_size(get_setting("MOCK_ADDRESSES", "64T"), "MOCK_ADDRESSES");
    machine.concurrent_managed = *get_setting("MOCK_CONCURRENT", "1") == '1';
    machine.zero_cost = *get_setting("MOCK_ZERO_COST", "0") == '1';
    load_nvml_if_requested();
}

void mock_set_other_process(int physical, unsigned pid, size_t bytes, const char *name)
{
    lock();
    set_other_process(&physical_gpus[physical], pid, bytes, name);
    unlock();
}
