/* A futex lock for sections of a few dozen nanoseconds. It is not recursive and not fair. Unlike a pthread mutex, it
 * unlocks with a plain store, which halves the cost of an uncontended section. */
#pragma once

#include "base/assertion.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Zero-initialized. */
struct vram_lock {
    atomic_uint is_locked; /* the futex word */
    atomic_uint has_sleeper;
    _Atomic pthread_t owner; /* only with assertions */
};

void vram_lock_contended(struct vram_lock *lock) VRAM_COLD;
void vram_wake_lock_sleeper(struct vram_lock *lock) VRAM_COLD;

/* For exit, which a signal handler may call while its own thread holds the lock. False after about a second. */
bool vram_lock_with_timeout(struct vram_lock *lock);

#define VRAM_ASSERT_LOCKED(lock) VRAM_ASSERT(pthread_equal((lock)->owner, pthread_self()))
#define VRAM_ASSERT_UNLOCKED(lock) VRAM_ASSERT(!pthread_equal((lock)->owner, pthread_self()))

VRAM_INLINE bool vram_try_lock(struct vram_lock *lock)
{
    if (VRAM_UNLIKELY(atomic_exchange_explicit(&lock->is_locked, true, memory_order_acquire)))
        return false;
    if (VRAM_ASSERTIONS)
        atomic_store_explicit(&lock->owner, pthread_self(), memory_order_relaxed);
    return true;
}

VRAM_INLINE void vram_lock(struct vram_lock *lock)
{
    VRAM_ASSERT_UNLOCKED(lock);
    if (!vram_try_lock(lock))
        vram_lock_contended(lock);
}

VRAM_INLINE void vram_unlock(struct vram_lock *lock)
{
    VRAM_ASSERT_LOCKED(lock);
    if (VRAM_ASSERTIONS)
        atomic_store_explicit(&lock->owner, 0, memory_order_relaxed);
    atomic_store_explicit(&lock->is_locked, false, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    if (VRAM_UNLIKELY(atomic_load_explicit(&lock->has_sleeper, memory_order_relaxed)))
        vram_wake_lock_sleeper(lock);
}

/* The sleeping threads do not exist in a child. */
static inline void vram_unlock_after_fork(struct vram_lock *lock, bool in_child)
{
    if (in_child)
        *lock = (struct vram_lock){0};
    else
        vram_unlock(lock);
}
