#include "trace/callback.h"

#include "base/error.h"
#include "trace/cancel.h"
#include "trace/log.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

enum { EXIT_TIMEOUT_SECONDS = 2 };

/* What a C++ thread_local's destructor is registered with. */
extern int __cxa_thread_atexit_impl(void (*destructor)(void *), void *argument, void *module_address);

struct line {
    struct line *prev, *next;
    char text[];
};

bool vram_callback_is_set;
atomic_int vram_callback_line_count;

static pthread_mutex_t call_mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the next two */
static vram_log_callback function;
static void *function_context;
static atomic_bool exit_has_begun;

static struct vram_lock list_lock;
static struct line *queued_lines;

static _Thread_local volatile bool in_callback;

bool vram_log_in_callback(void)
{
    return in_callback;
}

/* ---- Exit ---- */

/* Waits for a call that is in progress, with a timeout, so that it cannot keep the process from exiting. */
static void disable_at_exit(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += EXIT_TIMEOUT_SECONDS;
    if (!atomic_exchange(&exit_has_begun, true) && !in_callback && pthread_mutex_timedlock(&call_mutex, &deadline) == 0)
        pthread_mutex_unlock(&call_mutex);
}

static void disable_at_main_thread_exit(void *unused)
{
    (void)unused;
    disable_at_exit();
}

/* The main thread's thread-local destructors are the first thing that exit runs on it. The exit handler serves the
 * other threads, and runs before the handlers and static destructors that were registered before it. */
static void watch_for_exit(void)
{
    static bool has_exit_handler, has_thread_destructor;
    if (!has_exit_handler)
        has_exit_handler = atexit(disable_at_exit) == 0;
    if (!has_thread_destructor && syscall(SYS_gettid) == getpid())
        has_thread_destructor = __cxa_thread_atexit_impl(disable_at_main_thread_exit, NULL, &exit_has_begun) == 0;
}

/* ---- Lines ---- */

void vram_callback_set(vram_log_callback callback, void *context)
{
    if (callback)
        watch_for_exit();
    pthread_mutex_lock(&call_mutex);
    function = callback;
    function_context = context;
    vram_callback_is_set = callback != NULL;
    pthread_mutex_unlock(&call_mutex);
}

void vram_callback_add_lines(const char *lines, const char *end)
{
    while (lines < end && !exit_has_begun) {
        size_t length = (size_t)((const char *)memchr(lines, '\n', (size_t)(end - lines)) - lines);
        struct line *line = malloc(sizeof *line + length + 1);
        if (line) {
            *(char *)mempcpy(line->text, lines, length) = '\0';
            vram_lock(&list_lock);
            vram_callback_line_count++;
            DL_APPEND(queued_lines, line);
            vram_unlock(&list_lock);
        } else {
            vram_warn("The host is out of memory, so the log callback misses a line.");
        }
        lines += length + 1;
    }
}

static struct line *pop_line(void)
{
    vram_lock(&list_lock);
    struct line *line = queued_lines;
    if (line)
        DL_DELETE(queued_lines, line);
    vram_unlock(&list_lock);
    return line;
}

/* The two cleanups also run when an exception passes. */
static void free_line(struct line **line)
{
    if (*line)
        vram_callback_line_count--;
    free(*line);
}

static void leave_callback(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
    in_callback = false;
}

/* It stops at the lines that were queued while it ran, which their own threads pass on. */
void vram_callback_run(void)
{
    if (in_callback)
        return;
    VRAM_NO_CANCELLATION;
    in_callback = true;
    __attribute__((cleanup(leave_callback))) pthread_mutex_t *mutex = &call_mutex;
    pthread_mutex_lock(mutex);
    for (int remaining_count = vram_callback_line_count; remaining_count > 0; remaining_count--) {
        __attribute__((cleanup(free_line))) struct line *line = pop_line();
        if (line && function && !exit_has_begun)
            function(line->text, function_context);
    }
}

/* ---- Fork ---- */

void vram_callback_before_fork(void)
{
    vram_lock(&list_lock);
}

void vram_callback_after_fork(bool in_child)
{
    vram_unlock_after_fork(&list_lock, in_child);
    if (!in_child)
        return;
    call_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; /* a thread that was not copied may have held it */
    for (struct line *line; (line = pop_line());)
        free(line);
    vram_callback_line_count = 0;
}
