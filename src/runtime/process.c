#include "runtime/process.h"

#include "cuda/cuda.h"
#include "cuda/recursion_guard.h"
#include "memory/driver_pools.h"
#include "pool/failure.h"
#include "runtime/runtime.h"
#include "trace/log.h"
#include "trace/path.h"

#include <sys/stat.h>

static _Thread_local bool locked_for_fork;
static bool is_forked_child;
static struct timespec load_time;

/* ---- Fork */

/* The driver forks to run nvidia-modprobe, and the log callback may fork. Taking the locks there would deadlock, and
 * such a child only calls exec or exit. */
void vram_before_fork(void)
{
    if (locked_for_fork || vram_thread_holds_mutex() || vram_recursion_depth || vram_log_in_callback())
        return;
    vram_runtime_lock_for_fork();
    locked_for_fork = true;
}

static void disable_cuda_in_child(void)
{
    struct vram_layout *layout = &vram_runtime.layout;
    is_forked_child = true;
    vram_cuda_after_fork_in_child();
    vram_driver_pools_after_fork_in_child();
    vram_limit_after_fork_in_child();
    for (int i = 0; i < layout->physical_device_count; i++) {
        if (layout->physical_devices[i].gpu.is_cuda)
            layout->physical_devices[i].gpu.sticky_error = VRAM_STICKY_ERROR_FORKED;
    }
    vram_runtime.log_is_pending = vram_runtime.has_layout;
    vram_runtime_update_fast_path();
}

/* Idempotent, because two sets of handlers may call it. */
void vram_after_fork(bool in_child)
{
    if (in_child)
        disable_cuda_in_child();
    if (locked_for_fork)
        vram_runtime_unlock_after_fork(in_child);
    locked_for_fork = false;
}

static void before_fork_unless_hooked(void)
{
    if (!vram_runtime.has_hooks)
        vram_before_fork();
}

static void after_fork_in_parent(void)
{
    vram_after_fork(false);
}

static void after_fork_in_child(void)
{
    vram_after_fork(true);
}

static void register_fork_handlers_once(void)
{
    clock_gettime(CLOCK_REALTIME_COARSE, &load_time);
    pthread_atfork(before_fork_unless_hooked, after_fork_in_parent, after_fork_in_child);
}

/* The earlier a prepare handler is registered, the later it runs. Ours must run after the program's, which may wait for
 * a thread that is in the library. */
__attribute__((constructor(101))) void vram_register_fork_handlers(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers_once);
}

/* ---- Exit */

static bool log_file_changed_since_load(const char *pattern)
{
    VRAM_SCOPED_STRING path = vram_path_expand(pattern);
    struct stat file;
    return *pattern && path && stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 0 &&
           (file.st_mtim.tv_sec != load_time.tv_sec ? file.st_mtim.tv_sec > load_time.tv_sec
                                                    : file.st_mtim.tv_nsec >= load_time.tv_nsec);
}

/* A log with no events tells the tool that the driver was loaded but nothing was allocated. A launcher that only loads
 * the driver must not replace the log of the job that it ran. */
static void write_empty_log(void)
{
    struct vram_runtime *runtime = &vram_runtime;
    struct vram_settings *settings = &runtime->settings;
    if (!vram_runtime_try_lock())
        return;
    if (!runtime->log_was_opened && (runtime->has_layout || vram_settings_read(settings) == VRAM_OK) &&
        settings->trace_level && !log_file_changed_since_load(settings->trace_file)) {
        vram_log_prepare(settings, runtime->layout.labels, runtime->layout.pool_count);
        vram_log_set_level(settings->trace_level);
        vram_log_end_at_exit();
    }
    vram_runtime_unlock();
}

/* Priority 101 is the lowest that a program may use, and runs last: after exit handlers and, when linked statically,
 * other destructors. */
__attribute__((destructor(101))) static void end_log_at_exit(void)
{
    struct vram_runtime *runtime = &vram_runtime;
    if (vram_log_in_callback())
        return;
    if (runtime->has_layout && !runtime->log_is_pending) {
        for (int i = 0; runtime->debug & VRAM_DEBUG_LEAKS && i < runtime->layout.pool_count; i++)
            vram_pool_report_leaks(runtime->layout.pools[i]);
        vram_log_end_at_exit();
    } else if (runtime->preloaded && !is_forked_child) {
        write_empty_log();
    }
}
