#include "memory/cgroups.h"

#include "base/compiler.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HEADROOM_DIVISOR = 16 }; /* for the program's ordinary memory to grow into */

struct cgroup_files {
    const char *mount;
    const char *limits[2];
    const char *usage;
    const char *caches[2]; /* keys of memory.stat: pages that the kernel can drop */
};

/* Past memory.high a process is throttled until it frees something, and pinned pages never go. */
static const struct cgroup_files version_2 = {
    "/sys/fs/cgroup", {"memory.max", "memory.high"}, "memory.current", {"inactive_file ", "active_file "}};
static const struct cgroup_files version_1 = {"/sys/fs/cgroup/memory",
                                              {"memory.limit_in_bytes"},
                                              "memory.usage_in_bytes",
                                              {"total_inactive_file ", "total_active_file "}};

static FILE *open_in_directory(const char *directory, const char *name)
{
    char *path = NULL;
    if (asprintf(&path, "%s/%s", directory, name) < 0)
        return NULL;
    FILE *file = fopen(path, "re");
    free(path);
    return file;
}

/* The number after `key`, on the first line that starts with it. */
static size_t read_number(const char *directory, const char *name, const char *key, size_t default_value)
{
    FILE *file = name ? open_in_directory(directory, name) : NULL;
    if (!file)
        return default_value;
    char line[128] = "", *end = NULL;
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    size_t number = found ? strtoull(line + strlen(key), &end, 10) : 0;
    return found && end != line + strlen(key) ? number : default_value;
}

static void apply_limit(struct vram_host_capacity *memory, size_t total_bytes, size_t used_bytes)
{
    size_t usable_bytes = total_bytes - total_bytes / HEADROOM_DIVISOR;
    memory->total_bytes = vram_min(memory->total_bytes, total_bytes);
    memory->spare_bytes = vram_min(memory->spare_bytes, usable_bytes - vram_min(usable_bytes, used_bytes));
}

typedef void cgroup_visitor(const char *directory, const struct cgroup_files *files, void *context);

/* Slurm limits the job, some levels above the task. In a container only the top level may exist. */
static void visit_ancestors(const char *root, const struct cgroup_files *files, char *cgroup, cgroup_visitor *visit,
                            void *context)
{
    for (char *end = cgroup + strcspn(cgroup, "\n"); end; end = strrchr(cgroup, '/')) {
        char *directory = NULL;
        *end = '\0';
        if (asprintf(&directory, "%s%s%s", root, files->mount, cgroup) < 0)
            return;
        visit(directory, files, context);
        free(directory);
    }
}

/* 0::/system.slice/job_7   or   4:memory:/slurm/job_7   or   4:cpu,memory:/job_7 */
static void visit_cgroups(const char *root, cgroup_visitor *visit, void *context)
{
    FILE *file = open_in_directory(root, "proc/self/cgroup");
    char *line = NULL;
    for (size_t capacity = 0; file && getline(&line, &capacity, file) > 0;) {
        char *controllers = strchr(line, ':');
        char *cgroup = controllers ? strchr(++controllers, ':') : NULL;
        if (!cgroup)
            continue;
        *cgroup++ = '\0';
        if (!*controllers || strstr(controllers, "memory"))
            visit_ancestors(root, *controllers ? &version_1 : &version_2, cgroup, visit, context);
    }
    free(line);
    if (file)
        fclose(file);
}

/* In a version 1 container, only hierarchical_memory_limit shows the limits of the levels above. */
static void apply_memory_cgroup(const char *directory, const struct cgroup_files *files, void *memory)
{
    size_t limit_bytes = read_number(directory, "memory.stat", "hierarchical_memory_limit ", SIZE_MAX);
    for (size_t i = 0; i < VRAM_COUNT(files->limits); i++)
        limit_bytes = vram_min(limit_bytes, read_number(directory, files->limits[i], "", SIZE_MAX));
    if (limit_bytes == SIZE_MAX)
        return;
    size_t used_bytes = read_number(directory, files->usage, "", 0);
    for (size_t i = 0; i < VRAM_COUNT(files->caches); i++)
        used_bytes = vram_saturating_sub(used_bytes, read_number(directory, "memory.stat", files->caches[i], 0));
    apply_limit(memory, limit_bytes, used_bytes);
}

struct vram_host_capacity vram_read_host_capacity(const char *root)
{
    struct vram_host_capacity memory = {SIZE_MAX, SIZE_MAX,
                                        read_number(root, "proc/meminfo", "MemAvailable:", 0) * VRAM_KIB};
    size_t installed_kib = (size_t)sysconf(_SC_PHYS_PAGES) * ((size_t)sysconf(_SC_PAGESIZE) / VRAM_KIB);
    size_t total_kib = read_number(root, "proc/meminfo", "MemTotal:", installed_kib);
    size_t available_kib = memory.available_bytes ? vram_min(total_kib, memory.available_bytes / VRAM_KIB) : total_kib;
    apply_limit(&memory, total_kib * VRAM_KIB, (total_kib - available_kib) * VRAM_KIB);
    visit_cgroups(root, apply_memory_cgroup, &memory);
    return memory;
}

/* ---- Device memory ---- */

struct device_limit {
    uint64_t pci_address;
    size_t bytes;
};

/* Domain, bus and device of "0000:3b:00", as one number. The domain may have any width. UINT64_MAX if malformed. */
static uint64_t parse_pci_address(const char *text)
{
    uint64_t address = 0;
    for (int field = 0; field < 3; field++) {
        char *end = NULL;
        address = address << 8 | strtoul(text, &end, 16);
        if (end == text || (field < 2 && *end != ':'))
            return UINT64_MAX;
        text = end + 1;
    }
    return address;
}

/* nvidia/0000:3b:00/vidmem 1048576000   or   nvidia/0000:3b:00/vidmem max */
static void apply_dmem_cgroup(const char *directory, const struct cgroup_files *files, void *context)
{
    struct device_limit *limit = context;
    FILE *file = files == &version_2 ? open_in_directory(directory, "dmem.max") : NULL;
    for (char line[128]; file && fgets(line, sizeof line, file);) {
        const char *address = strchr(line, '/'), *value = strrchr(line, ' ');
        if (address && value && isdigit((unsigned char)value[1]) &&
            parse_pci_address(address + 1) == limit->pci_address)
            limit->bytes = vram_min(limit->bytes, strtoull(value, NULL, 10));
    }
    if (file)
        fclose(file);
}

size_t vram_read_device_memory_limit(const char *root, const char *bus_id)
{
    struct device_limit limit = {parse_pci_address(bus_id), SIZE_MAX};
    if (limit.pci_address == UINT64_MAX)
        return SIZE_MAX;
    visit_cgroups(root, apply_dmem_cgroup, &limit);

    /* 0000:3b:00.0=4000M,0000:5e:00.0=2000M. It is also set where the cgroup's files are not mounted. */
    for (const char *entry = secure_getenv("SLURM_SHARD_MEM_PER_GPU"); entry; entry = strchr(entry, ',')) {
        entry += *entry == ',';
        const char *value = strchr(entry, '=');
        size_t mib = value && parse_pci_address(entry) == limit.pci_address ? strtoull(value + 1, NULL, 10) : 0;
        if (mib && mib < SIZE_MAX / VRAM_MIB)
            limit.bytes = vram_min(limit.bytes, mib * VRAM_MIB);
    }
    return limit.bytes;
}
