/* The GPUs, the logical devices on them, and who holds their memory. Nothing here creates a CUDA context. */
#include "cli/format.h"
#include "cli/table.h"
#include "commands/settings.h"
#include "cuda/nvml.h"
#include "event.h"
#include "util/memory.h"
#include "views/report.h"

#include <string.h>

enum { MAX_PROCESSES = 256 };

static bool as_json;

static const struct flag devices_flags[] = {
    {"--json", NULL, "print JSON", .on = &as_json},
    {0},
};

struct gpu {
    vram_gpu_info info;
    struct vram_gpu_process processes[MAX_PROCESSES];
    int process_count; /* -1 if NVML does not report them */
};

struct machine {
    struct gpu *gpus; /* by CUDA ordinal */
    int gpu_count;
    vram_device_info *devices;
    int device_count;
    const char *note; /* why there is no GPU, or what cannot be shown */
};

static bool affects_layout(const struct vram_option *option)
{
    return option->per_gpu || strcmp(option->variable, "VRAM_SIMULATE") == 0 ||
           strcmp(option->variable, "VRAM_VISIBLE_GPUS") == 0;
}

static const char *get_note(const struct machine *machine)
{
    if (!vram_gpu_available())
        return format_string("%s", vram_last_error());
    if (machine->gpus->info.simulated)
        return "These GPUs are simulated. Each process has its own, so no other holds memory on them.";
    if (!vram_nvml_is_available())
        return "Used memory and processes cannot be shown without NVML (libnvidia-ml.so.1), which comes with the "
               "driver.";
    for (int i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].process_count < 0 || machine->gpus[i].info.free_bytes == VRAM_UNKNOWN_BYTES)
            return format_string("NVML does not give the used memory or the processes of cuda:%d.", i);
    return NULL;
}

static bool query_machine(struct machine *machine)
{
    vram_status status = vram_gpu_count(&machine->gpu_count);
    machine->gpus = allocate_zeroed((size_t)machine->gpu_count, sizeof *machine->gpus);
    for (int i = 0; i < machine->gpu_count && status == VRAM_OK; i++) {
        struct gpu *gpu = &machine->gpus[i];
        if ((status = vram_gpu_describe(i, &gpu->info)) == VRAM_OK && !gpu->info.simulated)
            gpu->process_count = vram_nvml_list_processes(gpu->info.uuid, gpu->processes, MAX_PROCESSES);
    }
    if (status != VRAM_OK) {
        print_error("%s", vram_last_error());
        return false;
    }
    if (vram_device_count(&machine->device_count) != VRAM_OK)
        return false; /* the library has printed what is wrong with the layout */

    machine->devices = allocate_zeroed((size_t)machine->device_count, sizeof *machine->devices);
    for (int i = 0; i < machine->device_count; i++) {
        vram_device *device;
        vram_device_get(i, &device);
        vram_device_describe(device, &machine->devices[i]);
    }
    machine->note = get_note(machine);
    return true;
}

static uint64_t to_known_number(int number, int min_known)
{
    return number < min_known ? UNKNOWN : (uint64_t)number;
}

static uint64_t get_used_bytes(const vram_gpu_info *gpu)
{
    return gpu->free_bytes == VRAM_UNKNOWN_BYTES ? UNKNOWN
                                                 : gpu->total_bytes - vram_min(gpu->free_bytes, gpu->total_bytes);
}

static const char *format_compute_capability(const vram_gpu_info *gpu)
{
    return gpu->compute_major ? format_string("%d.%d", gpu->compute_major, gpu->compute_minor) : NULL;
}

static const vram_gpu_info *find_device_gpu(const struct machine *machine, const vram_device_info *device)
{
    return device->cuda_ordinal < 0 ? NULL : &machine->gpus[device->cuda_ordinal].info;
}

static json_object *create_processes_json(const struct gpu *gpu)
{
    json_object *array = gpu->process_count < 0 ? NULL : json_object_new_array();
    for (int i = 0; i < gpu->process_count; i++) {
        const struct vram_gpu_process *process = &gpu->processes[i];
        json_object *object = json_push_object(array);
        json_put_number(object, "pid", process->pid);
        json_put_text(object, "name", *process->name ? process->name : NULL);
        json_put_number(object, "used_bytes", process->bytes);
    }
    return array;
}

static void put_gpu(json_object *object, const struct gpu *gpu)
{
    const vram_gpu_info *info = &gpu->info;
    json_put_number(object, "id", to_known_number(info->id, 0));
    json_put_number(object, "cuda_ordinal", to_known_number(info->cuda_ordinal, 0));
    json_put_number(object, "card", to_known_number(info->card, 0));
    json_put_text(object, "name", info->name);
    json_put_text(object, "uuid", info->uuid);
    json_put_bool(object, "simulated", info->simulated);
    json_put_text(object, "compute_capability", format_compute_capability(info));
    json_put_number(object, "multiprocessors", to_known_number(info->multiprocessors, 1));
    json_put_number(object, "cuda_cores", to_known_number(info->cuda_cores, 1));
    json_put_number(object, "total_bytes", info->total_bytes);
    json_put_number(object, "used_bytes", get_used_bytes(info));
    json_put(object, "processes", create_processes_json(gpu));
}

static void print_json(const struct machine *machine)
{
    json_object *root = json_object_new_object();
    json_object *devices = json_put_array(root, "devices");
    for (const vram_device_info *device = machine->devices; device < machine->devices + machine->device_count;
         device++) {
        const vram_gpu_info *gpu = find_device_gpu(machine, device);
        json_object *object = json_push_object(devices);
        json_put_text(object, "device", device->name);
        json_put_text(object, "partition", *device->partition ? device->partition : NULL);
        json_put_number(object, "cuda_ordinal", to_known_number(device->cuda_ordinal, 0));
        json_put_number(object, "card", to_known_number(gpu ? gpu->card : -1, 0));
        json_put_text(object, "uuid", gpu ? gpu->uuid : NULL);
        json_put_number(object, "total_bytes", device->total_bytes);
        json_put_bool(object, "growth", device->growth);
    }
    json_object *gpus = json_put_array(root, "gpus");
    for (const struct gpu *gpu = machine->gpus; gpu && gpu < machine->gpus + machine->gpu_count; gpu++)
        put_gpu(json_push_object(gpus), gpu);
    json_put_strings(root, "notes", &machine->note, machine->note != NULL);
    json_write(stdout, root, JSON_INDENTED);
}

static const char *format_known_count(int number, int min_known)
{
    return number < min_known ? NULL : format_count((uint64_t)number);
}

static const char *format_ordinal(const vram_gpu_info *gpu)
{
    return format_string("cuda:%d", gpu->cuda_ordinal);
}

static void print_section(const char *heading, struct table *table)
{
    table->indent = 2;
    if (table->row_count) {
        puts(apply_style(STYLE_BOLD, heading));
        table_print(table);
        putchar('\n');
    }
}

static void print_gpus(const struct machine *machine)
{
    struct table table = {.columns = {{.heading = "GPU"},
                                      {"Card", .right = true},
                                      {.heading = "Name"},
                                      {"Compute", .right = true},
                                      {"SMs", .right = true},
                                      {"Cores", .right = true},
                                      {"Used", .right = true},
                                      {"Total", .right = true}}};
    for (int i = 0; i < machine->gpu_count; i++) {
        const vram_gpu_info *gpu = &machine->gpus[i].info;
        TABLE_ROW(&table, format_ordinal(gpu), format_known_count(gpu->card, 0), escape_text(gpu->name),
                  format_compute_capability(gpu), format_known_count(gpu->multiprocessors, 1),
                  format_known_count(gpu->cuda_cores, 1),
                  get_used_bytes(gpu) == UNKNOWN ? "?" : format_size(get_used_bytes(gpu)),
                  format_size(gpu->total_bytes));
        table_add_note(&table, join_strings(gpu->uuid, ", ", gpu->id < 0 ? "hidden by VRAM_VISIBLE_GPUS" : NULL));
    }
    print_section("GPUs", &table);
}

static void print_devices(const struct machine *machine)
{
    struct table table = {.columns = {{.heading = "Device"},
                                      {.heading = "Partition"},
                                      {.heading = "On"},
                                      {"Card", .right = true},
                                      {"Limit", .right = true},
                                      {.heading = "Reserved"}}};
    for (const vram_device_info *device = machine->devices; device < machine->devices + machine->device_count;
         device++) {
        const vram_gpu_info *gpu = find_device_gpu(machine, device);
        TABLE_ROW(&table, device->name, *device->partition ? escape_text(device->partition) : NULL,
                  gpu ? format_ordinal(gpu) : "the host", gpu ? format_known_count(gpu->card, 0) : NULL,
                  format_size(device->total_bytes), device->growth ? "on demand" : "all at first use");
    }
    print_section("Devices", &table);
}

static void print_processes(const struct machine *machine)
{
    struct table table = {
        .columns = {{.heading = "GPU"}, {"PID", .right = true}, {"Memory", .right = true}, {.heading = "Process"}}};
    for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        for (int i = 0; i < gpu->process_count; i++) {
            const struct vram_gpu_process *process = &gpu->processes[i];
            TABLE_ROW(&table, format_ordinal(&gpu->info), format_string("%u", process->pid),
                      process->bytes == VRAM_UNKNOWN_BYTES ? "?" : format_size(process->bytes),
                      escape_text(process->name));
        }
    }
    if (!table.row_count && !machine->note)
        puts("No process holds memory on these GPUs.");
    print_section("Processes", &table);
}

static void print_text(const struct machine *machine)
{
    if (machine->gpu_count) {
        print_gpus(machine);
        print_devices(machine);
        print_processes(machine);
    }
    if (machine->note)
        print_wrapped(stdout, "", machine->note);
}

static int run(const struct arguments *arguments)
{
    /* Starting the library with these would replace the user's last log. */
    unsetenv("VRAM_TRACE");
    unsetenv("VRAM_TRACE_FILE");
    unsetenv("VRAM_LOG_PLACEMENT");
    export_settings(arguments);

    struct machine machine = {0};
    bool succeeded = query_machine(&machine);
    if (succeeded)
        (as_json ? print_json : print_text)(&machine);
    free(machine.devices);
    free(machine.gpus);
    return succeeded ? STATUS_OK : STATUS_ERROR;
}

const struct command devices_command = {
    .name = "devices",
    .summary = "GPUs, partitions, memory, and who holds it",
    .description = "Lists the GPUs that CUDA sees, the devices that a program would get with these variables and "
                   "flags, and the processes that hold memory. Card is a GPU's number before CUDA_VISIBLE_DEVICES. "
                   "It creates no CUDA context and reserves nothing.",
    .flags = {devices_flags},
    .accepts_setting = affects_layout,
    .examples =
        (const struct example[]){
            {"vram devices", "What is here, and who is using it."},
            {"vram devices --partitions flow=6G,chem=2G", "A preview of a layout."},
            {"vram devices --simulate 4x12G --visible-gpus 1,2", "With no GPU."},
            {0},
        },
    .run = run,
};
