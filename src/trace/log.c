/* The log's two locks. `queue_lock` orders events, and is the only one taken under a pool's lock. `writer_lock`
 * serializes formatting and I/O; its holder writes every queued event, other threads' included. */
#include "trace/log.h"

#include "trace/callback.h"
#include "trace/identity.h"
#include "trace/queue.h"
#include "trace/writer.h"

#include <link.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

atomic_int vram_log_level;
atomic_bool vram_log_was_used;

static struct vram_lock queue_lock;
static struct vram_queue queue;
static struct vram_lock writer_lock;
static atomic_bool is_prepared;

static _Thread_local struct thread_state {
    struct vram_stamp stamp;
    struct latest_block {
        void *pointer;
        int device_id;
        uint8_t kind;
    } latest_block;
    bool needs_flush;
    /* A signal handler that calls exit finds this set if it has interrupted the log, which then ends as in a crash. */
    volatile bool is_in_log;
} this_thread;

VRAM_INLINE struct thread_state *get_thread_state(void)
{
    struct thread_state *self = &this_thread;
    __asm__("" : "+r"(self)); /* or the compiler looks the address up again after each call */
    return self;
}

/* ---- Events ---- */

void vram_log_event(const struct vram_event *event)
{
    struct thread_state *self = get_thread_state();
    if (VRAM_UNLIKELY(self->is_in_log))
        return;
    self->is_in_log = self->needs_flush = true;
    if (VRAM_UNLIKELY(!self->stamp.thread)) {
        self->stamp.thread = (uint32_t)syscall(SYS_gettid);
        self->stamp.main_thread = self->stamp.thread == (uint32_t)getpid();
    }
    if (event->kind == VRAM_EVENT_ALLOCATE)
        self->latest_block =
            (struct latest_block){event->allocation->pointer, event->counters.device_id, event->allocation->kind};
    bool is_detailed = vram_is_detailed(event, atomic_load_explicit(&vram_log_level, memory_order_relaxed));

    vram_lock(&queue_lock);
    struct vram_stamp stamp = self->stamp;
    stamp.time_us = vram_clock_us(is_detailed ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE);
    if (VRAM_UNLIKELY(!vram_queue_push(&queue, event, stamp)))
        vram_writer_count_lost_event();
    vram_unlock(&queue_lock);
    self->is_in_log = false;
}

void vram_log_tag_latest_block(const void *pointer, size_t max_offset, const char *tag_text)
{
    struct latest_block latest = this_thread.latest_block;
    if (vram_log_level < VRAM_DETAILED_LEVEL || (uintptr_t)pointer - (uintptr_t)latest.pointer > max_offset)
        return;
    struct vram_allocation block = {.pointer = latest.pointer, .kind = latest.kind, .tag = vram_tag_intern(tag_text)};
    if (block.tag)
        vram_log_event(
            &(struct vram_event){.kind = VRAM_EVENT_TAG, .allocation = &block, .counters.device_id = latest.device_id});
    vram_tag_release(block.tag);
}

VRAM_INLINE void write_queued_events(void)
{
    for (struct vram_queued_event *oldest; (oldest = vram_queue_peek(&queue)); vram_queue_pop(&queue, oldest))
        vram_writer_write(&oldest->event, &oldest->stamp);
}

VRAM_INLINE void lock_writer(struct thread_state *self)
{
    self->is_in_log = self->needs_flush = true;
    vram_lock(&writer_lock);
    write_queued_events();
}

VRAM_INLINE void unlock_writer(struct thread_state *self)
{
    vram_unlock(&writer_lock);
    self->is_in_log = false;
}

void vram_log_flush_slow(void)
{
    struct thread_state *self = get_thread_state();
    if (!self->needs_flush || self->is_in_log)
        return;
    lock_writer(self);
    unlock_writer(self);
    if (VRAM_UNLIKELY(vram_callback_has_lines()))
        vram_callback_run();
    self->needs_flush = false; /* an exception leaves the remaining lines to this thread's next call */
}

/* ---- Opening and closing ---- */

void vram_log_prepare(const struct vram_settings *settings, const struct vram_device_label *const *devices, int count)
{
    lock_writer(&this_thread);
    vram_writer_prepare(settings);
    for (int i = 0; i < count; i++)
        vram_run_add_device(devices[i]);
    is_prepared = true;
    unlock_writer(&this_thread);
}

void vram_log_add_device(const struct vram_device_label *device)
{
    vram_lock(&queue_lock);
    vram_run_add_device(device);
    vram_unlock(&queue_lock);
}

bool vram_log_set_level(int level)
{
    int previous_level = vram_log_level;
    if (!is_prepared || level == previous_level)
        return false;
    vram_log_was_used = true;
    vram_log_event(&(struct vram_event){.kind = VRAM_EVENT_LEVEL, .level = level});
    vram_log_level = level;
    return previous_level == 0;
}

static void close_log(void)
{
    is_prepared = false;
    vram_log_level = 0;
    vram_writer_close();
}

void vram_log_end(void)
{
    lock_writer(&this_thread);
    close_log();
    unlock_writer(&this_thread);
}

/* Another thread may be blocked on a full pipe, and must not keep the process from exiting. */
static void end_log_at_exit(int exit_status, void *unused)
{
    (void)exit_status, (void)unused;
    vram_log_level = 0; /* the lock is not fair, so other threads must stop competing for it */
    if (this_thread.is_in_log || !vram_lock_with_timeout(&writer_lock))
        return;
    this_thread.is_in_log = true;
    write_queued_events();
    close_log();
    unlock_writer(&this_thread);
}

/* True for a plug-in that has libvram linked statically, whose destructors may be running for a dlclose. */
static bool is_unloadable(void)
{
    extern ElfW(Dyn) _DYNAMIC[] __attribute__((weak)); // NOLINT(readability-redundant-declaration): now weak
    for (const ElfW(Dyn) *entry = _DYNAMIC; entry && entry->d_tag != DT_NULL; entry++) {
        bool is_program = entry->d_tag == DT_DEBUG;
        if (is_program || (entry->d_tag == DT_FLAGS_1 && entry->d_un.d_val & DF_1_NODELETE))
            return false;
    }
    return _DYNAMIC != NULL;
}

/* Destructors run from an exit handler, so a handler that is registered now runs after all of them. */
void vram_log_end_at_exit(void)
{
    if (is_unloadable() || on_exit(end_log_at_exit, NULL) != 0)
        end_log_at_exit(0, NULL);
}

void vram_log_set_callback(vram_log_callback callback, void *context)
{
    lock_writer(&this_thread);
    vram_callback_set(callback, context);
    unlock_writer(&this_thread);
}

/* ---- Fork ---- */

/* It does not wait for the writer, which may be blocked on a pipe that the child is to read. */
void vram_log_before_fork(void)
{
    vram_get_launch_id(); /* so that the child inherits it */
    vram_lock(&queue_lock);
    vram_lock(&vram_site_lock);
    vram_callback_before_fork();
    vram_lock(&vram_tag_lock);
}

void vram_log_after_fork(bool in_child)
{
    vram_unlock_after_fork(&vram_tag_lock, in_child);
    vram_callback_after_fork(in_child);
    vram_unlock_after_fork(&vram_site_lock, in_child);
    vram_unlock_after_fork(&queue_lock, in_child);
    if (!in_child)
        return;

    /* If another thread was writing, its data structures are in an unknown state, and are leaked. */
    bool is_consistent = vram_try_lock(&writer_lock);
    vram_unlock_after_fork(&writer_lock, in_child);
    if (is_consistent)
        vram_queue_clear(&queue);
    queue = (struct vram_queue){.tail = NULL};
    vram_writer_reset_in_child(is_consistent);
    this_thread.stamp.thread = 0;
    vram_log_level = 0;
}
