/* The library's state: its start, settings and shutdown.
 *
 * The first allocation or device handle starts the library and fixes its settings. A driver hook needs the device table
 * and the log too, but must leave the settings open, so it starts the library provisionally: a setter then stops it,
 * and the next call builds the device table again. */
#pragma once

#include "device/placement.h"

struct vram_runtime {
    /* Started, with no log callback that this call could be coming from: all that most calls need to check. */
    atomic_bool ready;
    /* Ready, and with no tracing, debugging or anything else that each allocation and free would have to handle. */
    atomic_bool fast_path;
    struct vram_pool *only_gpu; /* the default pool, if selecting it needs no CUDA call */
    bool has_real_gpus;
    atomic_bool any_push; /* until it is set no thread has a device or a tag, which saves a thread-local lookup */
    uint32_t debug;
    _Atomic uint64_t request_count; /* counted only for VRAM_FAIL_AT */
    struct vram_placement placement;
    struct vram_layout layout;
    struct vram_settings settings;

    atomic_bool has_hooks;        /* libvram_preload.so sends the process's driver calls to this copy */
    atomic_bool preloaded;        /* and it is in LD_PRELOAD, where the link wrapper only links it */
    atomic_bool limits_pool_only; /* an adapter is in use, and `vram run` preloaded only because this is Python */

    /* Written under the mutex. */
    atomic_bool has_layout;         /* `layout` and `settings` are valid, perhaps provisionally */
    atomic_bool started;            /* and the settings are fixed */
    atomic_bool log_is_pending;     /* it opens at the first event: after a provisional start, or in a forked child */
    atomic_bool pool_was_requested; /* VRAM_POOL=on, and not merely the default */
    bool log_was_opened;
    bool has_log_callback;
    atomic_int trace_level;
    vram_oom_callback oom_callback;
    void *oom_context;
    atomic_int running_oom_callback_count;
};

extern VRAM_HIDDEN struct vram_runtime vram_runtime;

/* VRAM_ERR_BUSY inside the log callback. */
vram_status vram_check_caller(void);

vram_status vram_start_slow(void) VRAM_COLD;

/* Fixes the settings and builds the device table, if that has not been done. */
VRAM_INLINE vram_status vram_start(void)
{
    return VRAM_LIKELY(atomic_load_explicit(&vram_runtime.ready, memory_order_acquire)) ? VRAM_OK : vram_start_slow();
}

/* Builds the device table, if there is none, and leaves the settings open. */
vram_status vram_start_provisionally(void);

/* For calls that have nothing to do before the start, and so must not fix the settings. */
VRAM_INLINE bool vram_has_started(void)
{
    return atomic_load_explicit(&vram_runtime.started, memory_order_acquire);
}

/* Does the limit of a process cover its external allocations? */
static inline bool vram_limits_external_allocations(void)
{
    return vram_runtime.preloaded && !vram_runtime.limits_pool_only;
}

/* The stream of a synchronous call, or of an async call on the default stream. */
VRAM_INLINE struct vram_stream_ref vram_default_stream(bool async)
{
    return async || vram_stream_tracker.default_stream_only ? VRAM_ON_LEGACY_STREAM : VRAM_SYNCHRONOUS;
}

/* The mutex around the settings, the start and the table of external allocations. Locking fails only as
 * vram_check_caller does; the log callback may make CUDA calls, so a hook does not check. Unlocking flushes the log. */
vram_status vram_runtime_lock(void);
void vram_runtime_lock_unchecked(void);
bool vram_runtime_try_lock(void);
void vram_runtime_unlock(void);

/* These need the mutex. */
vram_status vram_runtime_start_provisionally(void);
void vram_runtime_stop_if_provisional(void);
void vram_runtime_open_pending_log(void);
void vram_runtime_apply_settings(void); /* those that can change at any time */
void vram_runtime_update_fast_path(void);
void vram_runtime_handle_reset(void); /* vram_pool_handle_reset of every pool */

/* Other libraries' threads do not know when the program calls vram_shutdown, which therefore waits while the layout is
 * retained. The first call needs the mutex and a layout. The second must not have the mutex, and returns false if
 * there is no layout. Releasing flushes the log. */
void vram_runtime_retain_layout(void);
bool vram_runtime_try_retain_layout(void);
void vram_runtime_release_layout(void);

/* Negative while the library stops. Hooked calls write it, so it has a cache line of its own. */
extern VRAM_HIDDEN struct vram_layout_users {
    _Alignas(64) atomic_int count;
} vram_layout_users;

/* Likewise for a fast path, which neither waits nor logs. The second follows the first whatever its result. */
VRAM_INLINE bool vram_runtime_retain_started_layout(void)
{
    return vram_layout_users.count++ >= 0 && vram_runtime.fast_path;
}

VRAM_INLINE void vram_runtime_release_started_layout(void)
{
    vram_layout_users.count--;
}

/* For process.c: every lock of the library, in order. */
void vram_runtime_lock_for_fork(void);
void vram_runtime_unlock_after_fork(bool in_child);
