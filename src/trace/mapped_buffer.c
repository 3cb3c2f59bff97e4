#include "trace/mapped_buffer.h"

#include "trace/claim.h"
#include "trace/file_format.h"
#include "trace/path.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static struct vram_mapped_buffer *mapping;
static struct stat file;
static volatile sig_atomic_t was_truncated;

static bool handler_was_installed;
static struct sigaction previous_action;

/* A store to the mapping is retried in anonymous memory. Any other fault repeats, under the program's own action. */
static void handle_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    int saved_errno = errno;
    size_t bytes = (size_t)file.st_size;
    bool is_fault = info->si_code > 0;
    if (is_fault && mapping && (uintptr_t)info->si_addr - (uintptr_t)mapping < bytes &&
        mmap(mapping, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
        was_truncated = true;
    } else {
        sigaction(number, &previous_action, NULL);
        if (!is_fault)
            raise(number);
    }
    errno = saved_errno;
}

bool vram_buffer_arm_handler(void)
{
    sigset_t blocked;
    struct sigaction current;
    if (!mapping || pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || sigismember(&blocked, SIGBUS) ||
        sigaction(SIGBUS, NULL, &current) != 0)
        return false;
    if (current.sa_sigaction == handle_bus_error)
        return true;
    /* A handler that came after ours may chain to it, and the two would then call each other forever. */
    if (handler_was_installed && current.sa_handler != SIG_DFL && current.sa_handler != previous_action.sa_handler)
        return false;
    handler_was_installed = true;
    previous_action = current;
    struct sigaction ours = {.sa_sigaction = handle_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    return sigaction(SIGBUS, &ours, NULL) == 0;
}

/* Its blocks are allocated now, since a store to a mapping that the disk cannot hold is SIGBUS too. */
bool vram_buffer_create(const char *path, size_t bytes, mode_t mode, uint64_t run_id)
{
    vram_buffer_close();
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < bytes)
        return false;
    vram_remove_buffer_file(path);
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return false;
    struct vram_mapped_buffer header = {.run = run_id};
    memcpy(header.magic, VRAM_BUFFER_MAGIC, sizeof header.magic);
    void *memory = MAP_FAILED;
    if (write(fd, &header, sizeof header) == sizeof header && posix_fallocate(fd, 0, (off_t)bytes) == 0 &&
        fstat(fd, &file) == 0)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (memory == MAP_FAILED) {
        unlink(path);
        return false;
    }
    file.st_size = (off_t)bytes;
    mapping = memory;
    was_truncated = false;
    return true;
}

bool vram_buffer_is_at(const char *path)
{
    struct stat status;
    return mapping && !was_truncated && lstat(path, &status) == 0 && vram_is_same_file(&status, &file) &&
           status.st_size == file.st_size;
}

void vram_buffer_remove(const char *path)
{
    struct stat status;
    if (mapping && lstat(path, &status) == 0 && vram_is_same_file(&status, &file) &&
        (!was_truncated || status.st_size == 0))
        unlink(path); /* once it is no longer mapped, its inode's number may have gone to another's file */
}

void vram_buffer_close(void)
{
    struct sigaction current;
    if (handler_was_installed && sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == handle_bus_error) {
        sigaction(SIGBUS, &previous_action, NULL);
        handler_was_installed = false;
    }
    void *memory = mapping;
    mapping = NULL;
    if (memory)
        munmap(memory, (size_t)file.st_size);
}

void vram_buffer_restart(uint64_t part, size_t log_offset)
{
    atomic_store_explicit(&mapping->length, 0, memory_order_release);
    atomic_store_explicit(&mapping->log_offset, log_offset, memory_order_release);
    atomic_store_explicit(&mapping->part, part, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst); /* no new text may show under the old length */
}

void vram_buffer_append(size_t offset, const char *text, size_t bytes)
{
    memcpy(mapping->text + offset, text, bytes);
    atomic_store_explicit(&mapping->length, offset + bytes, memory_order_release);
}
