#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* In iterations of an empty loop. Each attempt takes the lock's cache line from the holder, so they are far apart. */
enum { MIN_BACKOFF = 256, MAX_BACKOFF = 32768 };

/* vram_unlock has no fence, so one that is in progress can miss a new sleeper. Every sleep therefore has a timeout. */
enum { SLEEP_TIMEOUT_NS = 1000000, SLEEPS_PER_SECOND = 1000 };

static void call_futex(struct vram_lock *lock, int operation, const struct timespec *timeout)
{
    int saved_errno = errno;
    syscall(SYS_futex, &lock->is_locked, operation, 1, timeout, NULL, 0);
    errno = saved_errno;
}

static bool spin_for_lock(struct vram_lock *lock)
{
    for (unsigned backoff = MIN_BACKOFF; backoff <= MAX_BACKOFF; backoff *= 2) {
        for (unsigned i = 0; i < backoff; i++)
            atomic_signal_fence(memory_order_seq_cst);
        if (!atomic_load_explicit(&lock->is_locked, memory_order_relaxed) && vram_try_lock(lock))
            return true;
    }
    return false;
}

static bool sleep_for_lock(struct vram_lock *lock)
{
    lock->has_sleeper = true;
    call_futex(lock, FUTEX_WAIT_PRIVATE, &(struct timespec){.tv_nsec = SLEEP_TIMEOUT_NS});
    if (!vram_try_lock(lock) && !spin_for_lock(lock))
        return false;
    lock->has_sleeper = true; /* the wake cleared it, and other threads may still sleep */
    return true;
}

void vram_lock_contended(struct vram_lock *lock)
{
    bool is_acquired = spin_for_lock(lock);
    while (!is_acquired)
        is_acquired = sleep_for_lock(lock);
}

void vram_wake_lock_sleeper(struct vram_lock *lock)
{
    lock->has_sleeper = false;
    call_futex(lock, FUTEX_WAKE_PRIVATE, NULL);
}

bool vram_lock_with_timeout(struct vram_lock *lock)
{
    bool is_acquired = vram_try_lock(lock);
    for (int i = 0; i < SLEEPS_PER_SECOND && !is_acquired; i++)
        is_acquired = sleep_for_lock(lock);
    return is_acquired;
}
