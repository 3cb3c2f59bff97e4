#include "base/mutex.h"

static _Thread_local int held;

void vram_mutex_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    held++;
}

bool vram_mutex_try_lock(pthread_mutex_t *mutex)
{
    bool taken = pthread_mutex_trylock(mutex) == 0;
    held += taken;
    return taken;
}

void vram_mutex_unlock(pthread_mutex_t *mutex)
{
    held--;
    pthread_mutex_unlock(mutex);
}

bool vram_thread_holds_mutex(void)
{
    return held > 0;
}
