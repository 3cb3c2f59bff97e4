/* Programs whose calls come in another order at each run: `threaded KIND SEED`. The status is 1 after a failed
 * allocation. */
#include "vram.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 4, SLOTS = 8, ROUNDS = 100 };

static const char *kind;
static unsigned seed;
static pthread_barrier_t barrier;
static _Atomic(void *) passed[THREADS];
static atomic_bool refused;

static bool is(const char *name)
{
    return strcmp(kind, name) == 0;
}

static void meet(void)
{
    if (is("lockstep"))
        pthread_barrier_wait(&barrier);
    else if (!is("free"))
        usleep(1);
}

static void *work(void *number)
{
    size_t self = (uintptr_t)number;
    unsigned state = seed * THREADS + (is("twins") ? 0 : (unsigned)self);
    vram_stream stream = (vram_stream)(16 * (self + 1)); /* a simulated GPU only compares handles */
    void *blocks[SLOTS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        void **block = &blocks[rand_r(&state) % SLOTS];
        vram_request request = {.bytes = (size_t)(1 + rand_r(&state) % 4000) << (8 + rand_r(&state) % 7)};
        if (is("handover")) /* the next thread frees it */
            vram_free(atomic_exchange(&passed[round % 2 ? self : (self + 1) % THREADS], round % 2 ? *block : NULL));
        if (is("streams")) {
            vram_free_async(*block, stream);
            request.flags = VRAM_ASYNC;
            request.stream = stream;
        } else if (!is("handover") || round % 2 == 0) {
            vram_free(*block);
        }
        meet();
        if (vram_allocate(block, &request) != VRAM_OK)
            refused = true;
        meet();
    }
    for (size_t slot = 0; slot < SLOTS; slot++)
        vram_free(blocks[slot]);
    return NULL;
}

int main(int count, char **words)
{
    if (count != 3)
        return 2;
    kind = words[1];
    seed = (unsigned)strtoul(words[2], NULL, 10);
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (uintptr_t i = 0; i < THREADS; i++) {
        pthread_create(&threads[i], NULL, work, (void *)i);
        if (is("one_by_one") && getenv("VRAM_TRACE")) /* as a busy machine may run them */
            pthread_join(threads[i], NULL);
    }
    for (size_t i = 0; i < THREADS && !(is("one_by_one") && getenv("VRAM_TRACE")); i++)
        pthread_join(threads[i], NULL);
    return refused;
}
