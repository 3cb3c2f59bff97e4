#include "readers/bytes/parts.h"

#include "readers/intern.h"
#include "readers/log/record.h"
#include "trace/file_format.h"
#include "util/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#define BUFFER_FILE_LIMIT_BYTES (64 * VRAM_MIB)

bool is_regular(const char *path)
{
    struct stat status;
    return strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* Only a regular file can be looked into and then read from its start. */
static size_t peek(int descriptor, char *text, size_t capacity)
{
    struct stat status;
    ssize_t length =
        fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? pread(descriptor, text, capacity - 1, 0) : 0;
    gzFile compressed = length >= 2 && memcmp(text, "\x1F\x8B", 2) == 0 ? gzdopen(dup(descriptor), "rb") : NULL;
    if (compressed) {
        length = gzread(compressed, text, (unsigned)capacity - 1);
        gzclose(compressed);
        lseek(descriptor, 0, SEEK_SET);
    }
    text[length > 0 ? length : 0] = '\0';
    return length > 0 ? (size_t)length : 0;
}

static size_t peek_at(const char *path, char *text, size_t capacity)
{
    int descriptor = is_regular(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    size_t length = peek(descriptor, text, capacity);
    if (descriptor >= 0)
        close(descriptor);
    return length;
}

enum { MAX_HEADER_BYTES = 8192 };

static struct log_header parse_log_header(char *text, size_t length)
{
    struct log_header first = {.is_empty = length == 0, .is_dump = has_pickle_signature(text), .run = UNKNOWN};
    text[strcspn(text, "\r\n")] = '\0';
    struct record record;
    const char *start = find_record_start(text);
    if (start && parse_record(start, false, &record) && record.kind == RECORD_HEADER) {
        first.run = get_number(&record, FIELD_RUN);
        first.part = get_part(&record);
        first.pid = get_number(&record, FIELD_PID);
        first.is_dump = is_set(&record, FIELD_DUMP);
    }
    return first;
}

struct log_header read_log_header(const char *path)
{
    char text[MAX_HEADER_BYTES];
    return parse_log_header(text, peek_at(path, text, sizeof text));
}

struct vram_stored_header read_stored_header(const char *path)
{
    char text[MAX_HEADER_BYTES] = "";
    peek_at(path, text, sizeof text);
    return vram_parse_header(text);
}

/* The regular file whose name has `added` in place of `removed`, or NULL. Either may have been gzipped since. */
static const char *find_sibling(const char *path, const char *removed, const char *added)
{
    struct span name = {path, strlen(path) - (ends_with(path, ".gz") ? strlen(".gz") : 0)};
    if (!ends_with_word(name, removed) || strcmp(path, "-") == 0)
        return NULL;
    char *other = allocate_formatted("%.*s%s.gz", (int)(name.length - strlen(removed)), path, added);
    char *dot = strrchr(other, '.');
    *dot = '\0';
    if (!is_regular(other))
        *dot = '.';
    const char *relative = !*dot || is_regular(other) ? intern_string(other) : NULL;
    free(other);
    return relative;
}

/* The library puts its other files beside the target of a link. */
static const char *find_log_sibling(const char *path, const char *suffix)
{
    if (!is_regular(path))
        return NULL;
    const char *relative = find_sibling(path, "", suffix);
    char *target = relative ? NULL : realpath(path, NULL);
    if (target)
        relative = find_sibling(target, "", suffix);
    free(target);
    return relative;
}

static const char *format_pid_suffix(uint64_t pid, const char *suffix)
{
    return intern_and_free(allocate_formatted(".%" PRIu64 "%s", pid, suffix));
}

static uint64_t get_file_size(const char *path)
{
    struct stat status;
    return path && is_regular(path) && stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t get_log_size(const char *path)
{
    const char *older = find_sibling(path, "", VRAM_ROTATED_SUFFIX);
    return get_file_size(path) + (older && find_current_file(older) ? get_file_size(older) : 0);
}

/* A file that was listed a moment ago may be gone by now, or not yet filled. */
static const char *find_log_of_same_run(const char *path, const char *suffix, bool *is_same_part)
{
    if (!strstr(path, suffix))
        return NULL;
    struct log_header own = read_log_header(path);
    const char *log = find_sibling(path, suffix, "");
    if (!log && own.run != UNKNOWN)
        log = find_sibling(path, format_pid_suffix(own.pid, suffix), "");
    if (!log)
        return NULL;
    struct log_header other = read_log_header(log);
    *is_same_part = own.is_empty || own.part >= other.part;
    return other.run != UNKNOWN && (own.is_empty || own.run == other.run) ? log : NULL;
}

const char *find_owning_log(const char *path)
{
    char magic[sizeof VRAM_BUFFER_MAGIC];
    const char *log = find_sibling(path, VRAM_BUFFER_SUFFIX, "");
    if (log)
        return !peek_at(path, magic, sizeof magic) || !*magic || strcmp(magic, VRAM_BUFFER_MAGIC) == 0 ? log : NULL;
    bool is_same_part;
    if ((log = find_log_of_same_run(path, VRAM_NEXT_PART_SUFFIX, &is_same_part)))
        return log;
    log = find_log_of_same_run(path, VRAM_ROTATED_SUFFIX, &is_same_part);
    return log && is_same_part ? log : NULL;
}

const char *find_current_file(const char *path)
{
    bool is_same_part;
    return find_log_of_same_run(path, VRAM_ROTATED_SUFFIX, &is_same_part);
}

struct open_file open_file(const char *path)
{
    bool is_standard_input = strcmp(path, "-") == 0;
    int descriptor = is_standard_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct open_file file = {.path = path, .descriptor = descriptor, .error = descriptor < 0 ? errno : 0};
    char text[MAX_HEADER_BYTES];
    file.first = parse_log_header(text, peek(is_standard_input ? -1 : descriptor, text, sizeof text));
    return file;
}

static const char *find_rotated_file(const struct open_file *log)
{
    const char *by_pid = find_log_sibling(log->path, format_pid_suffix(log->first.pid, VRAM_ROTATED_SUFFIX));
    return by_pid && read_log_header(by_pid).run == log->first.run ? by_pid
                                                                   : find_log_sibling(log->path, VRAM_ROTATED_SUFFIX);
}

void open_log_files(const char *path, struct open_file *older, struct open_file *newer)
{
    enum { TRIES = 3 };
    for (int tries = 1;; tries++) {
        *newer = open_file(path);
        const char *older_path = newer->first.part ? find_rotated_file(newer) : NULL;
        *older = older_path ? open_file(older_path) : (struct open_file){.descriptor = -1};
        if (older->descriptor < 0) {
            older->path = older->error == ENOENT ? NULL : older->path;
            return;
        }
        bool is_same_run = older->first.run != UNKNOWN && older->first.run == newer->first.run;
        if (is_same_run && older->first.part < newer->first.part)
            return;
        close(older->descriptor);
        *older = (struct open_file){.descriptor = -1};
        if (!is_same_run || tries == TRIES)
            return;
        close(newer->descriptor); /* it has rotated in between */
    }
}

bool is_locked(const struct open_file *file)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(file->descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool read_head(gzFile stream, struct vram_mapped_buffer *head)
{
    return gzrewind(stream) == 0 && gzread(stream, head, sizeof *head) == sizeof *head &&
           memcmp(head->magic, VRAM_BUFFER_MAGIC, sizeof head->magic) == 0 && head->length <= BUFFER_FILE_LIMIT_BYTES;
}

/* `vram resolve` puts its lines after the first, which moves all the rest. */
static uint64_t measure_symbol_lines(const char *path)
{
    char piece[MAX_HEADER_BYTES];
    uint64_t bytes = 0;
    bool starts_line = false;
    bool is_first_line = true;
    gzFile stream = gzopen(path, "rbe");
    while (gzgets(stream, piece, sizeof piece) && (!starts_line || starts_with(piece, "libvram symbol;"))) {
        bytes += is_first_line ? 0 : strlen(piece);
        starts_line = ends_with(piece, "\n");
        is_first_line &= !starts_line;
    }
    gzclose(stream);
    return bytes;
}

struct unflushed load_unflushed(const struct open_file *log)
{
    struct unflushed found = {.path = find_log_sibling(log->path, VRAM_BUFFER_SUFFIX)};
    gzFile stream = found.path ? gzopen(found.path, "rbe") : NULL;
    struct vram_mapped_buffer head;
    struct vram_mapped_buffer again;
    if (stream && read_head(stream, &head)) {
        bool is_its_run = log->first.is_empty ? head.log_offset == 0 : head.run == log->first.run;
        size_t length = is_its_run && (log->first.is_empty || head.part == log->first.part) ? head.length : 0;
        found.text = resize_array(NULL, length, 1);
        found.is_of_this_run = is_its_run && gzread(stream, found.text, (unsigned)length) == (int)length;
        bool is_unchanged = read_head(stream, &again) && again.log_offset == head.log_offset && again.part == head.part;
        found.length = found.is_of_this_run && is_unchanged ? length : 0;
        found.log_offset = head.log_offset + (found.length ? measure_symbol_lines(log->path) : 0);
    }
    if (stream)
        gzclose(stream);
    return found;
}
