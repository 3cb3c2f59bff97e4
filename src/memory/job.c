#include "memory/job.h"

#include "base/error.h"
#include "trace/identity.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DIRECTORY "/dev/shm"
#define NAME_PREFIX_FORMAT "libvram-job1-%u-" /* the version of struct table, and the user */

enum { SLOT_COUNT = 256, NO_SLOT = -1, WHOLE_FILE = 0 };
enum { MAX_JOIN_ATTEMPTS = 200, MAX_COLLISION_COUNT = 64, MAX_CONTEXT_POLL_COUNT = 1000 };
enum { POLL_INTERVAL_US = 5000, MAX_BACKOFF_US = 1000 };

/* A file of zeros is an empty table, so creating one needs no lock. */
struct table {
    atomic_uint slot_count; /* one past the last slot that was ever claimed */
    atomic_size_t context_hint_bytes;
    atomic_size_t held_bytes[SLOT_COUNT];
    atomic_size_t requested_bytes[SLOT_COUNT]; /* announced, and not yet added or withdrawn */
    atomic_bool is_creating_context[SLOT_COUNT];
    struct vram_job_process processes[SLOT_COUNT]; /* only for reports, which tolerate a torn read */
};

struct vram_job {
    struct table *table;
    int descriptor;
    int slot;
    struct vram_job *next;
    char *path;
    char name[];
};

static struct vram_job *joined_jobs;

static void sleep_microseconds(long microseconds)
{
    clock_nanosleep(CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
}

static bool set_lock(int descriptor, short type, int start, int length)
{
    return fcntl(descriptor, F_SETLK, &(struct flock){.l_type = type, .l_start = start, .l_len = length}) == 0;
}

static int get_slot_count(const struct table *table)
{
    return (int)vram_min(table->slot_count, SLOT_COUNT);
}

/* ---- The file ---- */

static bool is_private_file(const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_uid == geteuid() && !(status->st_mode & (S_IRWXG | S_IRWXO));
}

static bool is_linked(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && status.st_nlink > 0;
}

/* The lock fails while another process has a slot. One that has only opened the file finds it unlinked, and retries. */
static void unlink_if_unused(int descriptor, int directory, const char *path)
{
    if (set_lock(descriptor, F_WRLCK, 0, WHOLE_FILE) && is_linked(descriptor))
        unlinkat(directory, path, 0);
}

/* For the tables of jobs that were killed. Closing a file drops the process's locks on it, so this runs only before the
 * first join. */
static void remove_unused_tables(void)
{
    char prefix[32];
    int prefix_length = snprintf(prefix, sizeof prefix, NAME_PREFIX_FORMAT, geteuid());
    DIR *directory = opendir(DIRECTORY);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (strncmp(entry->d_name, prefix, (size_t)prefix_length) != 0)
            continue;
        struct stat status;
        int descriptor = openat(dirfd(directory), entry->d_name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (descriptor < 0)
            continue;
        if (fstat(descriptor, &status) == 0 && is_private_file(&status))
            unlink_if_unused(descriptor, dirfd(directory), entry->d_name);
        close(descriptor);
    }
    if (directory)
        closedir(directory);
}

__attribute__((destructor)) static void unlink_tables_at_exit(void)
{
    for (const struct vram_job *job = joined_jobs; job; job = job->next) {
        if (job->slot != NO_SLOT)
            unlink_if_unused(job->descriptor, AT_FDCWD, job->path);
    }
}

/* ---- Slots ---- */

static void clear_slot(struct table *table, int slot)
{
    table->held_bytes[slot] = table->requested_bytes[slot] = 0;
    table->is_creating_context[slot] = false;
}

static int lock_free_slot(int descriptor)
{
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        if (set_lock(descriptor, F_WRLCK, slot, 1))
            return slot;
    }
    return NO_SLOT;
}

/* A process that is unlinking the table briefly locks every slot. Returns 0 or an errno. */
static int open_and_lock_slot(const char *path, int *descriptor, int *slot)
{
    for (int attempt = 0; attempt < MAX_JOIN_ATTEMPTS; attempt++) {
        struct stat status;
        if ((*descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR)) < 0)
            return errno;
        bool is_private = fstat(*descriptor, &status) == 0 && is_private_file(&status);
        if (is_private && (*slot = lock_free_slot(*descriptor)) != NO_SLOT && is_linked(*descriptor))
            return 0;
        close(*descriptor);
        if (!is_private)
            return EACCES;
        sleep_microseconds(attempt * 50L);
    }
    return EUSERS;
}

/* Returns 0 or an errno. A child's inherited mapping stays, because the getters may be reading it. */
static int claim_slot(struct vram_job *job)
{
    int descriptor = -1, slot = NO_SLOT;
    int error = open_and_lock_slot(job->path, &descriptor, &slot);
    if (error)
        return error;
    struct table *table = MAP_FAILED;
    if (!(error = posix_fallocate(descriptor, 0, sizeof *table))) /* or a full /dev/shm would raise SIGBUS */
        table = mmap(job->table, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED | (job->table ? MAP_FIXED : 0),
                     descriptor, 0);
    if (table == MAP_FAILED) {
        error = error ? error : errno;
        close(descriptor);
        return error;
    }
    struct vram_identity self = vram_identify();
    clear_slot(table, slot);
    table->processes[slot] = (struct vram_job_process){.pid = self.pid, .rank = self.rank};
    for (unsigned count = table->slot_count; count <= (unsigned)slot;)
        atomic_compare_exchange_weak(&table->slot_count, &count, (unsigned)slot + 1);
    if (!job->table)
        job->table = table;
    job->descriptor = descriptor;
    job->slot = slot;
    return 0;
}

static bool ensure_slot(struct vram_job *job)
{
    return job->slot != NO_SLOT || claim_slot(job) == 0;
}

/* The name is hexadecimal, so that it can hold any byte. */
static char *format_path(const char *name, const char *gpu_uuid)
{
    char buffer[NAME_MAX + sizeof DIRECTORY + 1];
    struct vram_text text = vram_text_init(buffer, sizeof buffer);
    vram_text_append(&text, DIRECTORY "/" NAME_PREFIX_FORMAT "%s-", geteuid(), gpu_uuid);
    for (; *name; name++)
        vram_text_append(&text, "%02x", (unsigned char)*name);
    return strdup(buffer);
}

vram_status vram_job_join(const char *name, const char *gpu_uuid, struct vram_job **out)
{
    char *path = format_path(name, gpu_uuid);
    struct vram_job *job = joined_jobs;
    while (path && job && strcmp(job->path, path) != 0)
        job = job->next;
    if (!path || (*out = job) || !(job = malloc(sizeof *job + strlen(name) + 1))) {
        free(path);
        return path && job ? VRAM_OK : VRAM_FAIL_NO_HOST_MEMORY();
    }
    *job = (struct vram_job){.path = path, .next = joined_jobs};
    memcpy(job->name, name, strlen(name) + 1);
    if (!joined_jobs)
        remove_unused_tables();
    int error = claim_slot(job);
    if (!error) {
        *out = joined_jobs = job;
        return VRAM_OK;
    }
    vram_set_error("VRAM_JOB_LIMIT cannot be shared through %s: %s.", path,
                   error == EUSERS   ? "the job already has 256 processes on this host"
                   : error == EACCES ? "it is not a file that only this user can access. Use another VRAM_JOB"
                                     : strerror(error));
    free(path);
    free(job);
    return VRAM_ERR_CONFIG;
}

const char *vram_job_get_name(const struct vram_job *job)
{
    return job->name;
}

void vram_job_after_fork_in_child(void)
{
    for (struct vram_job *job = joined_jobs; job; job = job->next) {
        if (job->slot != NO_SLOT)
            close(job->descriptor);
        job->slot = NO_SLOT;
    }
}

/* The read lock excludes a new owner, but not another process that is clearing the same slot. */
void vram_job_clear_stale_slots(struct vram_job *job)
{
    struct table *table = job->table;
    for (int slot = 0; ensure_slot(job) && slot < get_slot_count(table); slot++) {
        bool is_empty = !table->held_bytes[slot] && !table->requested_bytes[slot] && !table->is_creating_context[slot];
        if (slot == job->slot || is_empty || !set_lock(job->descriptor, F_RDLCK, slot, 1))
            continue;
        clear_slot(table, slot);
        set_lock(job->descriptor, F_UNLCK, slot, 1);
    }
}

/* ---- Charging ---- */

size_t vram_job_get_used_bytes(const struct vram_job *job)
{
    size_t bytes = 0;
    for (int slot = 0, count = get_slot_count(job->table); slot < count; slot++)
        bytes += job->table->held_bytes[slot];
    return bytes;
}

size_t vram_job_get_process_count(const struct vram_job *job)
{
    size_t count = 0;
    for (int slot = 0; slot < get_slot_count(job->table); slot++)
        count += job->table->held_bytes[slot] > 0;
    return count;
}

static bool is_other_process_creating_context(const struct vram_job *job)
{
    for (int slot = 0; slot < get_slot_count(job->table); slot++) {
        if (slot != job->slot && job->table->is_creating_context[slot])
            return true;
    }
    return false;
}

/* Announces the request before it reads the other slots, so that of two racing processes at least one sees the other's.
 * A request moves to held_bytes before it is withdrawn, and is read in the other order, so it is never missed. */
static bool announce_and_add(struct vram_job *job, size_t bytes, size_t limit_bytes)
{
    struct table *table = job->table;
    size_t total_bytes = 0;
    table->requested_bytes[job->slot] = bytes;
    for (int slot = 0, count = get_slot_count(table); slot < count; slot++) {
        total_bytes += table->requested_bytes[slot];
        total_bytes += table->held_bytes[slot];
    }
    if (total_bytes <= limit_bytes)
        table->held_bytes[job->slot] += bytes;
    table->requested_bytes[job->slot] = 0;
    return total_bytes <= limit_bytes;
}

bool vram_job_try_add(struct vram_job *job, size_t bytes, size_t limit_bytes)
{
    if (!ensure_slot(job) || bytes > vram_saturating_sub(limit_bytes, job->table->held_bytes[job->slot]))
        return false;
    unsigned seed = (unsigned)job->slot;
    for (int collision_count = 0, poll_count = 0; !announce_and_add(job, bytes, limit_bytes);) {
        vram_job_clear_stale_slots(job);
        bool may_be_waiting = is_other_process_creating_context(job);
        bool could_fit = bytes <= vram_saturating_sub(limit_bytes, vram_job_get_used_bytes(job));
        if (could_fit ? ++collision_count > MAX_COLLISION_COUNT
                      : !may_be_waiting || ++poll_count > MAX_CONTEXT_POLL_COUNT)
            return false;
        if (!could_fit || collision_count > 1)
            sleep_microseconds(could_fit ? rand_r(&seed) % MAX_BACKOFF_US : POLL_INTERVAL_US);
    }
    return true;
}

void vram_job_set_own_bytes(struct vram_job *job, size_t bytes)
{
    if (ensure_slot(job))
        job->table->held_bytes[job->slot] = bytes;
}

void vram_job_set_creating_context(struct vram_job *job, bool is_creating)
{
    if (ensure_slot(job))
        job->table->is_creating_context[job->slot] = is_creating;
}

size_t vram_job_get_context_hint(const struct vram_job *job)
{
    return job->table->context_hint_bytes;
}

void vram_job_set_context_hint(struct vram_job *job, size_t bytes)
{
    job->table->context_hint_bytes = bytes;
}

/* ---- Reports ---- */

/* Keeps the end of a long text, which identifies a file. */
static void copy_tail(char *to, size_t capacity, const char *from)
{
    snprintf(to, capacity, "%s", from + vram_saturating_sub(strlen(from), capacity - 1));
}

void vram_job_publish_owners(struct vram_job *job, const struct vram_owner_usage *owners, size_t count)
{
    for (size_t i = 0; i < VRAM_JOB_OWNER_COUNT && ensure_slot(job); i++) {
        struct vram_job_owner owner = {.bytes = i < count ? owners[i].bytes : 0};
        if (i < count && owners[i].site) {
            copy_tail(owner.site, sizeof owner.site, owners[i].site->text);
            owner.is_address = owners[i].site->line == VRAM_NO_LINE;
        }
        if (i < count && owners[i].tag)
            copy_tail(owner.tag, sizeof owner.tag, owners[i].tag->text);
        job->table->processes[job->slot].owners[i] = owner;
    }
}

size_t vram_job_list_other_processes(struct vram_job *job, struct vram_job_process *processes, size_t capacity)
{
    size_t count = 0;
    for (int slot = 0; slot < get_slot_count(job->table); slot++) {
        size_t bytes = job->table->held_bytes[slot], index = count;
        while (index && processes[index - 1].bytes < bytes)
            index--;
        if (slot == job->slot || !bytes || index == capacity)
            continue;
        count = vram_min(count + 1, capacity);
        memmove(&processes[index + 1], &processes[index], (count - 1 - index) * sizeof *processes);
        processes[index] = job->table->processes[slot];
        processes[index].bytes = bytes;
        for (struct vram_job_owner *owner = processes[index].owners;
             owner < processes[index].owners + VRAM_JOB_OWNER_COUNT; owner++)
            owner->site[sizeof owner->site - 1] = owner->tag[sizeof owner->tag - 1] = '\0';
    }
    return count;
}
