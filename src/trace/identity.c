#include "trace/identity.h"

#include "base/compiler.h"
#include "base/text.h"
#include "config/values.h"
#include "trace/cancel.h"
#include "trace/stored_log.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRACE_FILE_VARIABLE "VRAM_TRACE_FILE"

/* Slurm is last: under another launcher, every process may inherit its rank 0. */
static const struct launcher {
    const char *rank;
    const char *ranks;
    const char *launch;
} launchers[] = {
    {"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"},
    {"FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_ID"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", NULL},
    {"PMI_RANK", "PMI_SIZE", NULL},
    {"PMIX_RANK", NULL, "PMIX_NAMESPACE"},
    {"PALS_RANKID", NULL, "PALS_APID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"},
};

static long get_number_variable(const char *variable)
{
    const char *text = variable ? getenv(variable) : NULL;
    uint64_t number;
    return text && !vram_parse_count(text, &number) && number <= LONG_MAX ? (long)number : -1;
}

/* A batch script is one process, though it has rank 0 and the size of the whole job. */
static long get_slurm_rank_count(long rank)
{
    const char *environment = getenv("ENVIRONMENT");
    bool batch_script = environment && strcmp(environment, "BATCH") == 0 && !getenv("SLURM_STEP_ID");
    return !batch_script && get_number_variable("SLURM_PROCID") == rank ? get_number_variable("SLURM_NTASKS") : -1;
}

/* torchrun says "none" unless it has a rendezvous. */
static const char *get_launch_name(const char *variable)
{
    const char *name = variable ? getenv(variable) : NULL;
    return name && strcmp(name, "none") != 0 ? name : NULL;
}

struct process_status {
    long pid;
    long parent;
    long group;
    long start_ticks; /* -1 if unknown. An exec keeps it */
};

/* The second field of /proc/PID/stat is a name in parentheses, which may hold anything. */
static struct process_status read_process_status(const char *path)
{
    enum { PARENT_FIELD = 4, GROUP_FIELD = 5, START_FIELD = 22 };
    char text[512] = "";
    vram_read_file_at(path, 0, text, sizeof text - 1);
    struct process_status status = {.pid = strtol(text, NULL, 10), .start_ticks = -1};
    const char *cursor = strrchr(text, ')');
    for (int field = 3; cursor && field <= START_FIELD && (cursor = strchr(cursor + 1, ' ')); field++) {
        long value = strtol(cursor, NULL, 10);
        status.parent = field == PARENT_FIELD ? value : status.parent;
        status.group = field == GROUP_FIELD ? value : status.group;
        status.start_ticks = field == START_FIELD ? value : status.start_ticks;
    }
    return status;
}

struct vram_identity vram_identify(void)
{
    struct vram_identity self = {.pid = getpid(), .rank = -1, .ranks = -1, .job = get_number_variable("SLURM_JOB_ID")};
    for (size_t i = 0; self.rank < 0 && i < VRAM_COUNT(launchers); i++) {
        self.rank = get_number_variable(launchers[i].rank);
        if (self.rank >= 0) {
            self.ranks = get_number_variable(launchers[i].ranks);
            self.launch = get_launch_name(launchers[i].launch);
        }
        if (self.rank >= 0 && self.ranks < 0 && i + 1 == VRAM_COUNT(launchers))
            self.ranks = get_slurm_rank_count(self.rank);
    }
    if (self.ranks <= self.rank)
        self.ranks = -1;
    self.pid_start = read_process_status("/proc/self/stat").start_ticks;
    gethostname(self.host, sizeof self.host - 1);
    return self;
}

/* ---- The launch ---- */

static _Atomic uint64_t launch_id;

/* FNV-1a. */
uint64_t vram_hash_text(const char *text, size_t length)
{
    uint64_t hash = UINT64_C(0xCBF29CE484222325);
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)text[i]) * UINT64_C(0x100000001B3);
    return hash;
}

struct proc_path {
    char text[sizeof "/proc/-9223372036854775808/environ"];
};

static struct proc_path get_proc_path(long pid, const char *name)
{
    struct proc_path path;
    snprintf(path.text, sizeof path.text, "/proc/%ld/%s", pid, name);
    return path;
}

/* The kernel shows the environment that a process was started with, so a shell's later `export` does not count. */
static bool was_started_with_trace_file(long pid, const char *value)
{
    static const char prefix[] = TRACE_FILE_VARIABLE "=";
    FILE *file = fopen(get_proc_path(pid, "environ").text, "re");
    if (!file)
        return false;
    char *entry = NULL;
    size_t capacity = 0;
    bool is_found = false;
    while (!is_found && getdelim(&entry, &capacity, '\0', file) > 0)
        is_found = strncmp(entry, prefix, strlen(prefix)) == 0 && strcmp(entry + strlen(prefix), value) == 0;
    free(entry);
    fclose(file);
    return is_found;
}

/* An interactive shell gives each command a process group of its own, so its commands are separate launches. */
static struct process_status find_launch_root(void)
{
    const char *trace_file = secure_getenv(TRACE_FILE_VARIABLE);
    struct process_status root = read_process_status("/proc/self/stat");
    while (trace_file && root.parent > 0) {
        struct process_status parent = read_process_status(get_proc_path(root.parent, "stat").text);
        if (parent.group != root.group || !was_started_with_trace_file(root.parent, trace_file))
            break;
        root = parent;
    }
    return root;
}

static uint64_t hash_process(const struct process_status *process)
{
    char buffer[HOST_NAME_MAX + 64];
    struct vram_text text = vram_text_init(buffer, sizeof buffer);
    long pid = process->pid ? process->pid : getpid(); /* without /proc */
    vram_text_append(&text, "%s %ld %ld", vram_identify().host, pid, process->start_ticks);
    return vram_hash_text(text.data, text.length);
}

static const char *get_launch_variable(void)
{
    const char *name = secure_getenv(VRAM_LAUNCH_VARIABLE);
    return name && *name ? name : NULL;
}

uint64_t vram_get_launch_id(void)
{
    if (launch_id)
        return launch_id;
    VRAM_NO_CANCELLATION;
    const char *name = get_launch_variable();
    struct process_status root = name ? (struct process_status){0} : find_launch_root();
    launch_id = name ? vram_hash_text(name, strlen(name)) : hash_process(&root);
    return launch_id;
}

void vram_join_ancestor_launch(uint64_t id)
{
    if (!id || id == vram_get_launch_id() || get_launch_variable())
        return;
    struct process_status process = read_process_status("/proc/self/stat");
    while (hash_process(&process) != id) {
        if (process.parent <= 0)
            return;
        process = read_process_status(get_proc_path(process.parent, "stat").text);
    }
    launch_id = id;
}
