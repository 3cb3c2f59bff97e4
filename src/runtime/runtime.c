#include "runtime/runtime.h"

#include "base/text.h"
#include "cuda/recursion_guard.h"
#include "pool/index.h"
#include "pool/inspect.h"
#include "runtime/early_marks.h"
#include "runtime/external_table.h"
#include "trace/log.h"

#include <limits.h>
#include <string.h>

enum { EXCLUDED = INT_MIN / 2, POLL_INTERVAL_NS = 100000 };

struct vram_runtime vram_runtime;
struct vram_layout_users vram_layout_users;

/* Nothing calls into these two files of a static libvram, so the linker must be told that they are needed. */
__asm__(".globl vram_register_fork_handlers\n.globl vram_this_copy");

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* ---- Locking */

vram_status vram_check_caller(void)
{
    if (vram_log_in_callback())
        return VRAM_FAIL(VRAM_ERR_BUSY,
                         "The log callback cannot call the library, whose later lines are waiting for it.");
    return VRAM_OK;
}

void vram_runtime_lock_unchecked(void)
{
    vram_mutex_lock(&mutex);
}

vram_status vram_runtime_lock(void)
{
    vram_status status = vram_check_caller();
    if (status == VRAM_OK)
        vram_mutex_lock(&mutex);
    return status;
}

bool vram_runtime_try_lock(void)
{
    return vram_mutex_try_lock(&mutex);
}

void vram_runtime_unlock(void)
{
    vram_mutex_unlock(&mutex);
    vram_log_flush();
}

void vram_runtime_retain_layout(void)
{
    vram_layout_users.count++;
}

bool vram_runtime_try_retain_layout(void)
{
    bool is_stopping = vram_layout_users.count++ < 0;
    if (is_stopping) { /* waits for the thread that is stopping the library */
        vram_mutex_lock(&mutex);
        vram_mutex_unlock(&mutex);
    }
    if (vram_runtime.has_layout)
        return true;
    vram_layout_users.count--;
    return false;
}

void vram_runtime_release_layout(void)
{
    vram_layout_users.count--;
    vram_log_flush();
}

/* Waits, without the mutex, until nothing retains the layout, and then keeps the count negative. */
static void exclude_layout_users(void)
{
    for (int expected = 0; !atomic_compare_exchange_strong(&vram_layout_users.count, &expected, EXCLUDED);
         expected = 0) {
        vram_mutex_unlock(&mutex);
        nanosleep(&(struct timespec){.tv_nsec = POLL_INTERVAL_NS}, NULL);
        vram_mutex_lock(&mutex);
    }
}

static void admit_layout_users(void)
{
    vram_layout_users.count -= EXCLUDED;
}

/* The mutex is not counted as held, so that vram_thread_holds_mutex is the same before and after the fork. */
void vram_runtime_lock_for_fork(void)
{
    struct vram_layout *layout = &vram_runtime.layout;
    pthread_mutex_lock(&mutex);
    for (int i = 0; i < layout->physical_device_count; i++)
        vram_provider_before_fork(&layout->physical_devices[i].provider);
    vram_layout_lock_pools(layout);
    vram_index_before_fork();
    vram_log_before_fork();
}

void vram_runtime_unlock_after_fork(bool in_child)
{
    struct vram_layout *layout = &vram_runtime.layout;
    vram_log_after_fork(in_child);
    vram_index_after_fork(in_child);
    for (int i = 0; i < layout->pool_count; i++)
        vram_pool_unlock_after_fork(layout->pools[i], in_child);
    for (int i = 0; i < layout->physical_device_count; i++)
        vram_provider_after_fork(&layout->physical_devices[i].provider, in_child);
    if (in_child)
        vram_layout_users.count = 0;
    pthread_mutex_unlock(&mutex);
}

/* ---- Settings and the log */

void vram_runtime_update_fast_path(void)
{
    struct vram_runtime *runtime = &vram_runtime;
    runtime->ready = runtime->started && !runtime->log_is_pending && !runtime->has_log_callback;
    runtime->fast_path = runtime->ready && !runtime->trace_level && !runtime->debug && !runtime->settings.fail_at &&
                         !runtime->placement.logged && !runtime->running_oom_callback_count;
}

static void log_existing_allocation(void *unused, const struct vram_event *event)
{
    (void)unused;
    vram_log_event(event);
}

static void set_trace_level(int level)
{
    struct vram_layout *layout = &vram_runtime.layout;
    vram_layout_lock_pools(layout);
    bool resumes = vram_log_set_level(level);
    for (int i = 0; resumes && i < layout->pool_count; i++)
        vram_pool_visit(layout->pools[i], log_existing_allocation, NULL);
    vram_layout_unlock_pools(layout);
    vram_runtime.trace_level = level;
    vram_runtime.log_is_pending = false;
    vram_runtime.log_was_opened |= level > 0;
}

void vram_runtime_open_pending_log(void)
{
    if (!vram_runtime.log_is_pending)
        return;
    set_trace_level(vram_runtime.trace_level);
    vram_flush_early_marks();
    vram_runtime_update_fast_path();
}

void vram_runtime_apply_settings(void)
{
    const struct vram_settings *settings = &vram_runtime.settings;
    struct vram_placement *placement = &vram_runtime.placement;
    if (settings->trace_level != vram_runtime.trace_level)
        set_trace_level(settings->trace_level);
    if (settings->log_placement && !placement->logged)
        vram_print_device_map(&vram_runtime.layout);
    placement->logged = settings->log_placement;
    placement->soft = settings->soft_placement;
    vram_runtime_update_fast_path();
}

/* ---- Starting */

/* Every allocation fails with this error, but it is printed once. */
static void warn_of_bad_settings(void)
{
    static char last_message[VRAM_ERROR_MAX];
    if (strcmp(last_message, vram_get_error_message()) != 0)
        vram_warn("%s", vram_get_error_message());
    memcpy(last_message, vram_get_error_message(), sizeof last_message);
}

static vram_status build_layout(void)
{
    static bool checked_for_typos;
    VRAM_RECURSION_GUARD;
    if (!checked_for_typos)
        vram_settings_warn_of_unknown_variables();
    checked_for_typos = true;

    vram_status status = vram_settings_read(&vram_runtime.settings);
    vram_runtime.settings.is_preloaded = vram_limits_external_allocations();
    if (status == VRAM_OK)
        status = vram_layout_build(&vram_runtime.layout, &vram_runtime.settings);
    if (status == VRAM_ERR_CONFIG)
        warn_of_bad_settings();
    return status;
}

vram_status vram_runtime_start_provisionally(void)
{
    struct vram_runtime *runtime = &vram_runtime;
    struct vram_layout *layout = &runtime->layout;
    vram_status status = runtime->has_layout ? VRAM_OK : build_layout();
    if (runtime->has_layout || status != VRAM_OK)
        return status;

    runtime->has_real_gpus = layout->gpus.count > 0 && !layout->gpus.all[0].simulated;
    runtime->only_gpu = runtime->has_real_gpus && layout->gpus.count > 1 ? NULL : vram_layout_first_pool(layout, 0);
    runtime->debug = runtime->settings.debug;
    runtime->pool_was_requested = runtime->settings.pool_was_set && runtime->settings.pool;
    runtime->request_count = 0;
    runtime->trace_level = runtime->settings.trace_level;
    runtime->log_is_pending = true;
    vram_log_prepare(&runtime->settings, layout->labels, layout->pool_count);
    vram_external_table_attach(layout, &runtime->settings);
    runtime->has_layout = true;
    return VRAM_OK;
}

vram_status vram_start_provisionally(void)
{
    if (vram_runtime.has_layout)
        return VRAM_OK;
    vram_runtime_lock_unchecked();
    vram_status status = vram_runtime_start_provisionally();
    vram_runtime_unlock();
    return status;
}

vram_status vram_start_slow(void)
{
    vram_status status = vram_check_caller();
    if (status != VRAM_OK || (vram_has_started() && !vram_runtime.log_is_pending))
        return status;
    vram_runtime_lock_unchecked();
    if ((status = vram_runtime_start_provisionally()) == VRAM_OK) {
        vram_runtime_open_pending_log();
        vram_runtime_apply_settings();
        vram_runtime.started = true;
        vram_runtime_update_fast_path();
    }
    vram_runtime_unlock();
    return status;
}

/* ---- Stopping */

static vram_status check_nothing_is_live(void)
{
    struct vram_layout *layout = &vram_runtime.layout;
    vram_status status = VRAM_OK;
    for (int i = 0; i < layout->pool_count; i++)
        vram_pool_wait_for_graphs(layout->pools[i]);
    vram_layout_lock_pools(layout);
    for (int i = 0; i < layout->pool_count && status == VRAM_OK; i++) {
        const struct vram_pool *pool = layout->pools[i];
        struct vram_pool_usage usage = vram_pool_get_usage(pool);
        size_t block_count = usage.live_block_count;
        if (usage.graph_bytes && !block_count)
            status = VRAM_FAIL(VRAM_ERR_BUSY,
                               "The library cannot shut down: CUDA graphs still hold %s of %s. Destroy them first.",
                               vram_format_size(usage.graph_bytes).text, vram_pool_get_label(pool)->name);
        else if (usage.used_bytes)
            status = VRAM_FAIL(VRAM_ERR_BUSY,
                               "The library cannot shut down: %s still has %zu live block%s. vram_dump lists them.",
                               vram_pool_get_label(pool)->name, block_count, block_count == 1 ? "" : "s");
    }
    vram_layout_unlock_pools(layout);
    return status;
}

/* The pools have logged the release of their regions, with counters that include the external allocations. */
static void end_log(void)
{
    vram_external_table_detach();
    vram_log_end();
}

/* External allocations stay live and charged. The next start lists them again. */
static void stop(void)
{
    struct vram_runtime *runtime = &vram_runtime;
    VRAM_RECURSION_GUARD;
    runtime->started = runtime->has_layout = runtime->log_is_pending = false;
    runtime->placement.logged = runtime->placement.warned_of_fallback = false;
    runtime->trace_level = 0;
    vram_runtime_update_fast_path();
    vram_layout_close(&runtime->layout, end_log);
}

void vram_runtime_stop_if_provisional(void)
{
    if (vram_runtime.started || !vram_runtime.has_layout)
        return;
    exclude_layout_users();
    if (!vram_runtime.started && vram_runtime.has_layout)
        stop();
    admit_layout_users();
}

void vram_runtime_handle_reset(void)
{
    for (int i = 0; vram_runtime.has_layout && i < vram_runtime.layout.pool_count; i++)
        vram_pool_handle_reset(vram_runtime.layout.pools[i]);
}

vram_status vram_shutdown(void)
{
    vram_status status = vram_runtime_lock();
    if (status != VRAM_OK)
        return status;
    exclude_layout_users();
    vram_runtime_handle_reset();
    if (vram_runtime.has_layout && (status = check_nothing_is_live()) == VRAM_OK)
        stop();
    admit_layout_users();
    vram_runtime_unlock();
    return status;
}
