#include "trace/path.h"

#include "base/text.h"
#include "trace/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool append_placeholder(struct vram_text *text, char letter, const struct vram_identity *self)
{
    switch (letter) {
    case 'p':
        vram_text_append(text, "%ld", self->pid);
        return true;
    case 'h':
        vram_text_append(text, "%s", self->host);
        return true;
    case 'r':
        vram_text_append(text, "%ld", self->rank < 0 ? 0 : self->rank);
        return true;
    case 'j':
        vram_text_append(text, "%ld", self->job < 0 ? 0 : self->job);
        return true;
    case '%':
        vram_text_append(text, "%%");
        return true;
    default:
        return false;
    }
}

char *vram_path_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *path;
    int length = vasprintf(&path, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : path;
}

/* A path that is cut here is longer than PATH_MAX, so the kernel rejects it. */
char *vram_path_expand(const char *pattern)
{
    char *path = malloc(PATH_MAX + 1);
    if (!path)
        return NULL;
    struct vram_identity self = vram_identify();
    struct vram_text text = vram_text_init(path, PATH_MAX + 1);
    if (*pattern != '/' && getcwd(path, PATH_MAX)) {
        text.length = strlen(path);
        vram_text_append(&text, "/");
    }
    for (const char *cursor = pattern; *cursor; cursor++) {
        if (*cursor == '%' && append_placeholder(&text, cursor[1], &self))
            cursor++;
        else
            vram_text_append(&text, "%c", *cursor);
    }
    return path;
}

int vram_path_create_directories(const char *path)
{
    char *directory = strdup(path);
    if (!directory)
        return ENOMEM;
    int error = 0;
    for (char *slash = directory; !error && *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(directory, F_OK) != 0 && mkdir(directory, ACCESSPERMS) != 0 && errno != EEXIST)
            error = errno;
    }
    free(directory);
    return error;
}

bool vram_path_matches(const char *path, const struct stat *file)
{
    struct stat status;
    return stat(path, &status) == 0 && vram_is_same_file(&status, file);
}

/* Such a file is shared with the program's own output: it is never emptied, and has one write position. */
static int find_standard_stream(const char *path)
{
    struct stat opened;
    for (int fd = STDERR_FILENO; fd >= STDOUT_FILENO; fd--) {
        if (fstat(fd, &opened) == 0 && vram_path_matches(path, &opened))
            return fd;
    }
    return -1;
}

/* A program that has closed stdout or stderr must not find our file under that number. */
static int move_above_standard_streams(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

/* A reader can ask about this lock without taking it. It is on a byte past any end, as some file systems' locks would
 * keep readers out. */
static void set_liveness_lock(int fd, short type)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = INT64_C(1) << 62, .l_len = 1});
}

/* On a file system with no locks, it succeeds. */
static bool try_lock(int fd)
{
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return false;
    set_liveness_lock(fd, F_WRLCK);
    return true;
}

/* These two can be mounted so that a lock succeeds, but is local to the host. */
bool vram_path_has_reliable_lock(int fd)
{
    enum { NFS_TYPE = 0x6969, LUSTRE_TYPE = 0x0BD00BD0 };
    struct statfs file_system;
    return flock(fd, LOCK_EX | LOCK_NB) == 0 && fstatfs(fd, &file_system) == 0 && file_system.f_type != NFS_TYPE &&
           file_system.f_type != LUSTRE_TYPE;
}

int vram_path_open(const char *path, bool *is_exclusive)
{
    *is_exclusive = false;
    int stream = find_standard_stream(path);
    if (stream >= 0)
        return fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, DEFFILEMODE);
    fd = move_above_standard_streams(fd);
    struct stat opened;
    if (fd < 0 || fstat(fd, &opened) != 0 || !S_ISREG(opened.st_mode))
        return fd;

    /* If the name has moved on since the open, its holder has just rotated the log. */
    if (!try_lock(fd) || !vram_path_matches(path, &opened)) {
        close(fd);
        errno = EWOULDBLOCK;
        return -1;
    }
    *is_exclusive = true;
    return fd;
}

int vram_path_create(const char *path, mode_t mode)
{
    int fd = move_above_standard_streams(open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, mode));
    if (fd >= 0) {
        fchmod(fd, mode); /* whatever the umask has become */
        try_lock(fd);
    }
    return fd;
}

void vram_path_unlock(int fd)
{
    set_liveness_lock(fd, F_UNLCK);
    flock(fd, LOCK_UN);
}
