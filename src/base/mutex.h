/* The mutexes that are held across calls into the NVIDIA driver. The driver forks to run nvidia-modprobe, so the fork
 * handlers must know whether the forking thread holds one. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

void vram_mutex_lock(pthread_mutex_t *mutex);
bool vram_mutex_try_lock(pthread_mutex_t *mutex);
void vram_mutex_unlock(pthread_mutex_t *mutex);
bool vram_thread_holds_mutex(void); /* this thread */
