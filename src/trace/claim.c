#include "trace/claim.h"

#include "base/error.h"
#include "base/text.h"
#include "trace/file_format.h"
#include "trace/path.h"
#include "trace/run.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_ATTEMPT_COUNT = 100000 };

/* ---- The files that accompany a log ---- */

/* A symbolic link is none. */
static bool is_regular_file(const char *path, struct stat *status)
{
    return path && lstat(path, status) == 0 && S_ISREG(status->st_mode);
}

static bool is_part_of_run(const char *path, uint64_t run_id)
{
    struct stat status;
    return is_regular_file(path, &status) && (!status.st_size || (run_id && vram_read_header(path).run_id == run_id));
}

static bool is_buffer_file(const char *path)
{
    struct stat status;
    char magic[sizeof VRAM_BUFFER_MAGIC] = "";
    return is_regular_file(path, &status) &&
           (vram_read_file_at(path, 0, magic, sizeof magic - 1) == 0 || strcmp(magic, VRAM_BUFFER_MAGIC) == 0);
}

void vram_remove_buffer_file(const char *path)
{
    if (is_buffer_file(path))
        unlink(path);
}

static char *get_companion_name(const char *log_path, const char *suffix, uint64_t run_id, uint64_t pid)
{
    struct stat status;
    char *path = vram_path_format("%s%s", log_path, suffix);
    if (!path || lstat(path, &status) != 0 || is_part_of_run(path, run_id))
        return path;
    free(path);
    return vram_path_format("%s.%" PRIu64 "%s", log_path, pid, suffix);
}

char *vram_claim_companion_name(const char *log_path, const char *suffix, uint64_t run_id)
{
    char *path = get_companion_name(log_path, suffix, run_id, (uint64_t)getpid());
    if (is_part_of_run(path, run_id))
        unlink(path);
    return path;
}

/* ---- An earlier log under the name ---- */

static void append_buffered_lines(const struct vram_claim *claim)
{
    VRAM_SCOPED_STRING path = vram_path_format("%s" VRAM_BUFFER_SUFFIX, claim->path);
    struct vram_mapped_buffer *buffer = is_buffer_file(path) ? malloc(VRAM_BUFFER_MAX_BYTES) : NULL;
    ssize_t length = buffer ? vram_read_file_at(path, 0, buffer, VRAM_BUFFER_MAX_BYTES) : -1;
    if (length >= (ssize_t)sizeof *buffer && buffer->run == claim->previous.run_id &&
        buffer->part == claim->previous.part && buffer->length <= (size_t)length - sizeof *buffer) {
        size_t written_bytes = (size_t)lseek(claim->fd, 0, SEEK_END) - buffer->log_offset;
        if (written_bytes < buffer->length)
            vram_write_all(claim->fd, buffer->text + written_bytes, buffer->length - written_bytes);
    }
    free(buffer);
}

static void finish_log_after_exec(const struct vram_claim *claim)
{
    append_buffered_lines(claim);
    char text[VRAM_TRAILER_MAX];
    if (vram_read_file_at(claim->path, -1, text, 1) == 1 && *text != '\n') /* the exec killed a thread in mid-write */
        vram_write_all(claim->fd, "\n", 1);
    const char *end = vram_format_trailer(text, claim->previous.run_id, VRAM_ENDED_BY_EXEC);
    vram_write_all(claim->fd, text, (size_t)(end - text));
}

static void rename_companion(const char *path, const char *new_log_path, const char *suffix)
{
    VRAM_SCOPED_STRING new_path = vram_path_format("%s%s", new_log_path, suffix);
    if (new_path && access(new_path, F_OK) != 0)
        rename(path, new_path);
}

/* The log itself is renamed last, since its lock is what keeps other processes away from the name. */
static bool rename_crashed_log(const char *path, const struct vram_stored_header *old)
{
    VRAM_SCOPED_STRING new_path = vram_path_format("%s" VRAM_CRASHED_SUFFIX "%016" PRIX64, path, old->run_id);
    VRAM_SCOPED_STRING buffer_path = vram_path_format("%s" VRAM_BUFFER_SUFFIX, path);
    VRAM_SCOPED_STRING rotated_path = get_companion_name(path, VRAM_ROTATED_SUFFIX, old->run_id, old->pid);
    if (!new_path || !buffer_path || !rotated_path || access(new_path, F_OK) == 0 || errno != ENOENT)
        return false;
    if (is_buffer_file(buffer_path))
        rename_companion(buffer_path, new_path, VRAM_BUFFER_SUFFIX);
    if (is_part_of_run(rotated_path, old->run_id))
        rename_companion(rotated_path, new_path, VRAM_ROTATED_SUFFIX);
    if (rename(path, new_path) != 0)
        return false;
    vram_warn("The previous run did not end cleanly. Its log is kept as %s.", vram_escape_string(new_path).text);
    return true;
}

static void remove_companion(const char *log_path, const char *suffix, const struct vram_stored_header *old)
{
    VRAM_SCOPED_STRING path = get_companion_name(log_path, suffix, old->run_id, old->pid);
    if (is_part_of_run(path, old->run_id))
        unlink(path);
}

static bool is_own_log(const struct vram_stored_header *old, const struct vram_stored_header *self)
{
    bool is_from_this_boot = self->start_epoch_us - old->start_epoch_us <= vram_clock_us(CLOCK_BOOTTIME);
    return !old->is_dump && (old->run_id == self->run_id || (vram_is_same_process(old, self) && is_from_this_boot));
}

static bool is_same_launch(const struct vram_stored_header *old, const struct vram_stored_header *self)
{
    return old->launch_id == self->launch_id || (vram_is_same_rank_group(old, self) && old->rank != self->rank);
}

enum decision { USE_FILE, REOPEN_NAME, SKIP_OTHER_LOG, SKIP_UNRELATED_FILE };

/* The lock or the marker keeps other processes from claiming the file meanwhile. */
static enum decision prepare_file(struct vram_claim *claim, bool may_replace, const struct vram_stored_header *self)
{
    if (lseek(claim->fd, 0, SEEK_END) == 0)
        return USE_FILE;
    struct vram_stored_header old = vram_read_header(claim->path);
    if (!old.is_log)
        return SKIP_UNRELATED_FILE;
    bool is_complete = vram_has_trailer(claim->path);
    if (is_own_log(&old, self)) {
        claim->previous = old;
        claim->follows_exec = !is_complete;
        if (claim->follows_exec)
            finish_log_after_exec(claim);
        return USE_FILE;
    }
    if (!may_replace || is_same_launch(&old, self))
        return SKIP_OTHER_LOG;
    remove_companion(claim->path, VRAM_NEXT_PART_SUFFIX, &old);
    if (!is_complete)
        return rename_crashed_log(claim->path, &old) ? REOPEN_NAME : SKIP_OTHER_LOG;
    remove_companion(claim->path, VRAM_ROTATED_SUFFIX, &old);
    return ftruncate(claim->fd, 0) == 0 ? USE_FILE : SKIP_OTHER_LOG;
}

/* ---- The marker ---- */

/* It is a directory, since mkdir is atomic on every file system. Returns false if another process has the marker. */
static bool create_marker(const char *log_path, char **marker_path)
{
    enum { EXPIRY_SECONDS = 60 }; /* of a marker whose process was killed */
    char *path = vram_path_format("%s.claim", log_path);
    struct stat status;
    if (path && lstat(path, &status) == 0 && time(NULL) - status.st_mtime > EXPIRY_SECONDS)
        rmdir(path);
    if (path && mkdir(path, ACCESSPERMS) == 0) {
        *marker_path = path;
        return true;
    }
    bool is_taken = errno == EEXIST;
    free(path);
    return !is_taken;
}

void vram_claim_remove_marker(char **marker_path, int fd)
{
    if (!*marker_path)
        return;
    if (fd >= 0)
        fdatasync(fd); /* so that other hosts see the header */
    rmdir(*marker_path);
    free(*marker_path);
    *marker_path = NULL;
}

/* As vram_path_open. With a marker the file is opened again, since another process may have changed it before. */
static int open_candidate(const char *path, bool *is_exclusive, char **marker_path)
{
    int fd = vram_path_open(path, is_exclusive);
    if (fd < 0 || !*is_exclusive || vram_path_has_reliable_lock(fd))
        return fd;
    close(fd);
    if (create_marker(path, marker_path))
        return vram_path_open(path, is_exclusive);
    errno = EWOULDBLOCK;
    return -1;
}

/* ---- Choosing the name ---- */

/* Processes in containers can have equal pids. Pid 1 alone would give the name of the rotated file. */
static char *get_candidate_name(const char *name, int attempt)
{
    long pid = getpid();
    if (attempt == 0)
        return strdup(name);
    return attempt == 1 && pid != 1 ? vram_path_format("%s.%ld", name, pid)
                                    : vram_path_format("%s.%ld-%d", name, pid, attempt);
}

/* Otherwise a rotation would replace a symbolic link, and fill the disk that the link avoids. */
static void resolve_links(struct vram_claim *claim)
{
    char *resolved_path = realpath(claim->path, NULL);
    if (resolved_path) {
        free(claim->path);
        claim->path = resolved_path;
    }
}

struct vram_claim vram_claim_log_file(const char *name, enum vram_claim_policy policy,
                                      const struct vram_stored_header *self)
{
    struct vram_claim claim = {.fd = -1};
    struct stat status;
    bool is_stream = stat(name, &status) == 0 && !S_ISREG(status.st_mode);
    bool name_has_unrelated_file = false;
    int directory_error = vram_path_create_directories(name);
    for (int attempt = policy == VRAM_CLAIM_FALLBACK && !is_stream; attempt < MAX_ATTEMPT_COUNT;) {
        vram_claim_remove_marker(&claim.marker_path, -1);
        free(claim.path);
        claim.path = get_candidate_name(name, attempt);
        bool is_exclusive = false;
        char *marker_path = NULL;
        claim.fd = claim.path ? open_candidate(claim.path, &is_exclusive, &marker_path) : -1;
        claim.is_exclusive = is_exclusive;
        claim.marker_path = marker_path;
        if (claim.fd < 0 && errno == EWOULDBLOCK) {
            attempt++;
            continue;
        }
        if (claim.fd < 0 && directory_error)
            errno = directory_error;
        if (claim.fd < 0 || !claim.is_exclusive)
            return claim;

        resolve_links(&claim);
        enum decision decision = prepare_file(&claim, attempt == 0 && policy == VRAM_CLAIM_REPLACE, self);
        if (decision == USE_FILE) {
            if (name_has_unrelated_file)
                vram_warn("%s is not a log, so it is left unchanged. The log is %s.", vram_escape_string(name).text,
                          vram_escape_string(claim.path).text);
            return claim;
        }
        vram_path_unlock(claim.fd);
        close(claim.fd);
        name_has_unrelated_file |= attempt == 0 && decision == SKIP_UNRELATED_FILE;
        attempt += decision != REOPEN_NAME;
    }
    errno = EEXIST;
    return (struct vram_claim){.fd = -1, .path = claim.path, .marker_path = claim.marker_path};
}
