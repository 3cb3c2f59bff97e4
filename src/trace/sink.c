#include "trace/sink.h"

#include "base/error.h"
#include "base/text.h"
#include "trace/cancel.h"
#include "trace/claim.h"
#include "trace/file_format.h"
#include "trace/identity.h"
#include "trace/line.h"
#include "trace/mapped_buffer.h"
#include "trace/path.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_GRANULE_BYTES (4 * VRAM_KIB)
#define SIZE_WARNING_BYTES VRAM_GIB

/* The first writes of each tick go straight to the file, for tail -f; they cost about 0.3% of that time. The rest of
 * the tick is a burst, which is buffered. */
enum { UNBUFFERED_WRITES_PER_TICK = 128, TICK_US = 125000 };

struct vram_sink_status vram_sink;

static struct sink_state {
    bool is_working;
    bool owns_fd;
    bool warned_of_size;
    int fd;
    struct stat file;
    struct vram_header *header;
    char *marker_path;    /* of the claim, until the header has been written */
    char *next_part_path; /* during a rotation; NULL if the new part is written under the log's own name */

    size_t buffer_capacity;
    uint64_t tick_end_us;
    unsigned tick_write_count;
    uint64_t burst_end_us; /* 0 outside a burst */
} state;

/* These outlast a close, so that a log after vram_shutdown goes on in the same file. */
static char *requested_path; /* the expanded pattern */
static char *log_path;
static bool is_forked_child;

static char pending[VRAM_BUFFER_MAX_BYTES + 2 * VRAM_LINES_MAX];

/* The end of the latest burst in which this thread was found able to catch SIGBUS. */
static _Thread_local uint64_t armed_burst_end_us;

static void stop_with_warning(const char *action, int error)
{
    state.is_working = false;
    state.burst_end_us = 0;
    vram_sink.part_limit_bytes = 0;
    vram_claim_remove_marker(&state.marker_path, -1);
    vram_warn("Cannot %s the log %s: %s. The program goes on without it.", action,
              vram_sink.is_stderr ? "on stderr" : vram_escape_string(log_path ? log_path : "file").text,
              strerror(error));
}

static char *get_buffer_path(void)
{
    return vram_path_format("%s" VRAM_BUFFER_SUFFIX, log_path);
}

static bool create_buffer(void)
{
    VRAM_SCOPED_STRING path = get_buffer_path();
    return path && (vram_buffer_is_at(path) ||
                    vram_buffer_create(path, sizeof(struct vram_mapped_buffer) + state.buffer_capacity,
                                       state.file.st_mode & DEFFILEMODE, state.header->run.id));
}

static void remove_buffer(void)
{
    VRAM_SCOPED_STRING path = get_buffer_path();
    if (path)
        vram_buffer_remove(path);
}

/* ---- Opening ---- */

/* No text may be pending. `name` may be `log_path`, which this replaces. */
static struct vram_claim claim_file(const char *name, enum vram_claim_policy policy)
{
    *vram_format_header(pending, state.header) = '\0';
    struct vram_stored_header self = vram_parse_header(pending);
    struct vram_claim claim = name ? vram_claim_log_file(name, policy, &self) : (struct vram_claim){.fd = -1};
    int error = name ? errno : ENOMEM;
    free(log_path);
    log_path = claim.path;
    state.marker_path = claim.marker_path;
    if (claim.fd < 0)
        stop_with_warning("open", error);
    return claim;
}

static struct vram_claim claim_file_by_pattern(const char *pattern)
{
    char *path = vram_path_expand(pattern);
    bool is_reopening = path && requested_path && log_path && strcmp(path, requested_path) == 0;
    free(requested_path);
    requested_path = path;
    /* A name with the pid is meant for one process, so a log that has it already is no earlier run of this program. */
    if (is_reopening || strstr(pattern, "%p"))
        return claim_file(is_reopening ? log_path : path, VRAM_CLAIM_IF_FREE);
    if (path)
        vram_join_ancestor_launch(vram_read_header(path).launch_id);
    return claim_file(path, is_forked_child ? VRAM_CLAIM_FALLBACK : VRAM_CLAIM_REPLACE);
}

static void use_file(int fd)
{
    state.fd = fd;
    state.owns_fd = fd >= 0;
    if (state.owns_fd && fstat(fd, &state.file) == 0)
        vram_sink.written_bytes = (size_t)state.file.st_size;
}

/* The two parts and the buffer together stay within `max_bytes`. */
static void divide_disk_limit(size_t max_bytes)
{
    size_t eighth_bytes = vram_max(max_bytes / 8 / BUFFER_GRANULE_BYTES, 1) * BUFFER_GRANULE_BYTES;
    size_t buffer_bytes = max_bytes ? vram_min(eighth_bytes, VRAM_BUFFER_MAX_BYTES) : VRAM_BUFFER_MAX_BYTES;
    state.buffer_capacity = buffer_bytes - sizeof(struct vram_mapped_buffer);
    vram_sink.part_limit_bytes = max_bytes ? (max_bytes - buffer_bytes) / 2 : 0;
}

enum vram_sink_start vram_sink_open(const char *pattern, size_t max_bytes, struct vram_header *header)
{
    state = (struct sink_state){.is_working = true, .fd = STDERR_FILENO, .header = header};
    vram_sink = (struct vram_sink_status){.is_stderr = !*pattern};
    struct vram_claim claim = {0};
    if (*pattern) {
        claim = claim_file_by_pattern(pattern);
        use_file(claim.fd);
        vram_sink.is_exclusive = claim.is_exclusive;
    }
    bool is_same_image = claim.previous.run_id == header->run.id;
    if (claim.previous.is_log && !is_same_image)
        header->run = vram_run_resume(claim.previous.run_id, claim.previous.start_epoch_us);
    header->part = claim.previous.part;
    if (vram_sink.is_exclusive)
        divide_disk_limit(max_bytes);
    else if (max_bytes && state.is_working)
        vram_warn("VRAM_TRACE_MAX has no effect, as the log has no file of its own. Set VRAM_TRACE_FILE.");
    header->buffered = vram_sink.is_exclusive && create_buffer();
    if (!claim.previous.is_log)
        return VRAM_SINK_EMPTY;
    return is_same_image && !claim.follows_exec ? VRAM_SINK_AFTER_SHUTDOWN : VRAM_SINK_AFTER_EXEC;
}

/* ---- Writing ---- */

static bool is_descriptor_ours(struct stat *status)
{
    return fstat(state.fd, status) == 0 && vram_is_same_file(status, &state.file);
}

/* The program may have closed the descriptor, and reused its number for a file of its own. */
static bool validate_descriptor(struct stat *status)
{
    if (is_descriptor_ours(status))
        return true;
    bool is_exclusive = false;
    bool can_reopen = vram_sink.is_exclusive && vram_path_matches(log_path, &state.file);
    state.fd = can_reopen ? vram_path_open(log_path, &is_exclusive) : -1;
    if (is_exclusive && is_descriptor_ours(status))
        return true;
    if (state.fd >= 0)
        close(state.fd);
    state.owns_fd = false;
    stop_with_warning("write", EBADF);
    return false;
}

/* Buffered events follow, so a list of what is live now would be ahead of them. Returns an errno, or 0. */
static int restart_after_truncation(size_t file_bytes)
{
    state.header->part++;
    vram_sink.was_truncated = true;
    struct vram_header header = *state.header;
    header.truncated = true;
    struct vram_batch batch = vram_batch_begin(state.fd);
    if (batch.buffer && file_bytes) /* it may have been cut in mid-line */
        vram_batch_commit(&batch, stpcpy(vram_batch_get_cursor(&batch), "\n"));
    if (batch.buffer)
        vram_batch_add_header(&batch, &header);
    vram_sink.written_bytes = file_bytes + batch.total_bytes;
    return vram_batch_end(&batch);
}

static void warn_of_size(void)
{
    if (state.warned_of_size || !vram_sink.is_exclusive || vram_sink.part_limit_bytes)
        return;
    state.warned_of_size = true;
    vram_warn("The log %s has passed 1 GiB. Set VRAM_TRACE_MAX to keep only its latest events.",
              vram_escape_string(log_path).text);
}

/* The mapped buffer keeps its text; a reader sees from the offset that the log has it already. */
void vram_sink_flush(void)
{
    VRAM_NO_CANCELLATION;
    size_t bytes = vram_sink.pending_bytes;
    vram_sink.pending_bytes = 0;
    struct stat status = {0};
    if (!state.is_working || (state.owns_fd && !validate_descriptor(&status)))
        return;
    int error = 0;
    if (vram_sink.is_exclusive && (size_t)status.st_size < vram_sink.written_bytes)
        error = restart_after_truncation((size_t)status.st_size);
    else
        vram_sink.written_bytes = (size_t)status.st_size;
    if (error || (error = vram_write_all(state.fd, pending, bytes)))
        stop_with_warning("write", error);
    else if ((vram_sink.written_bytes += bytes) > SIZE_WARNING_BYTES)
        warn_of_size();
    vram_claim_remove_marker(&state.marker_path, state.fd);
}

/* A reader looks for the buffer beside the log, so a log that has been moved is not buffered. */
static VRAM_COLD bool join_burst(uint64_t monotonic_us)
{
    if (!state.is_working || !state.header->buffered)
        return false;
    VRAM_NO_CANCELLATION;
    if (monotonic_us >= state.tick_end_us) {
        state.tick_end_us = monotonic_us + TICK_US;
        state.tick_write_count = 0;
        state.burst_end_us = 0;
    }
    if (state.tick_write_count++ == UNBUFFERED_WRITES_PER_TICK && vram_path_matches(log_path, &state.file) &&
        create_buffer())
        state.burst_end_us = state.tick_end_us;
    if (!state.burst_end_us || !vram_buffer_arm_handler())
        return false;
    armed_burst_end_us = state.burst_end_us;
    return true;
}

char *vram_sink_get_cursor(void)
{
    return pending + vram_sink.pending_bytes;
}

void vram_sink_commit(const char *end, uint64_t monotonic_us)
{
    size_t offset = vram_sink.pending_bytes;
    vram_sink.pending_bytes = (size_t)(end - pending);
    bool is_in_burst = monotonic_us < state.burst_end_us && armed_burst_end_us == state.burst_end_us;
    if (!(is_in_burst || join_burst(monotonic_us)) || vram_sink.pending_bytes > state.buffer_capacity) {
        vram_sink_flush();
        return;
    }
    if (!offset)
        vram_buffer_restart(state.header->part, vram_sink.written_bytes);
    vram_buffer_append(offset, pending + offset, vram_sink.pending_bytes - offset);
}

/* ---- Rotation ---- */

static void close_file(bool should_unlock)
{
    struct stat status;
    if (!state.owns_fd || !is_descriptor_ours(&status))
        return;
    if (should_unlock && vram_sink.is_exclusive)
        vram_path_unlock(state.fd); /* a child that has just been spawned may share the descriptor */
    close(state.fd);
    state.owns_fd = false;
}

/* The file has been moved or deleted, and its name may be another job's by now. */
static int claim_name_again(void)
{
    remove_buffer();
    state.burst_end_us = 0;
    return claim_file(log_path, VRAM_CLAIM_IF_FREE).fd;
}

static int create_next_part(void)
{
    state.next_part_path = vram_claim_companion_name(log_path, VRAM_NEXT_PART_SUFFIX, state.header->run.id);
    int fd = state.next_part_path ? vram_path_create(state.next_part_path, state.file.st_mode & DEFFILEMODE) : -1;
    if (fd < 0)
        stop_with_warning("rotate", errno);
    return fd;
}

bool vram_sink_begin_part(struct vram_batch *batch)
{
    vram_sink_flush();
    if (!state.is_working)
        return false;
    /* Removing the oldest part first keeps three parts from being on disk at once. */
    free(vram_claim_companion_name(log_path, VRAM_ROTATED_SUFFIX, state.header->run.id));
    int fd = vram_path_matches(log_path, &state.file) ? create_next_part() : claim_name_again();
    if (fd < 0)
        return false;
    state.header->part++;
    *batch = vram_batch_begin(fd);
    if (!batch->buffer)
        vram_sink_finish_part(batch);
    return batch->buffer;
}

/* With a hard link, the log's name never goes missing. Where there are no links, it does for a moment. */
static int rename_parts(void)
{
    VRAM_SCOPED_STRING rotated_path = vram_claim_companion_name(log_path, VRAM_ROTATED_SUFFIX, state.header->run.id);
    if (!rotated_path)
        return ENOMEM;
    if (link(log_path, rotated_path) != 0 && (errno == EEXIST || rename(log_path, rotated_path) != 0))
        return errno;
    return rename(state.next_part_path, log_path) == 0 ? 0 : errno;
}

void vram_sink_finish_part(struct vram_batch *batch)
{
    int error = vram_batch_end(batch);
    if (!error && state.next_part_path)
        error = rename_parts();
    if (error) {
        close(batch->fd);
        if (state.next_part_path)
            unlink(state.next_part_path);
        stop_with_warning("rotate", error);
    } else {
        close_file(true);
        use_file(batch->fd);
        vram_claim_remove_marker(&state.marker_path, state.fd);
    }
    free(state.next_part_path);
    state.next_part_path = NULL;
}

/* ---- Closing ---- */

static void reset_state(bool should_unlock)
{
    vram_buffer_close();
    close_file(should_unlock);
    state = (struct sink_state){0};
    vram_sink = (struct vram_sink_status){0};
}

/* After a write error the buffer's file stays, as it holds the events that the log could not take. */
void vram_sink_close(void)
{
    vram_sink_flush();
    if (state.is_working && state.header->buffered)
        remove_buffer();
    free(state.next_part_path);
    reset_state(true);
}

void vram_sink_reset_in_child(bool is_consistent)
{
    reset_state(false);
    if (is_consistent) {
        free(requested_path);
        free(log_path);
    }
    requested_path = log_path = NULL;
    is_forked_child = true;
}
