/* stepper STEPS [ENDING]: a solver with NVTX ranges, which calls mesh.c in each step. With -DLINKED, its own memory
 * comes from libvram. It stops with status 3 when memory runs out. */
#include "mesh.h"

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LINKED
#include "vram.h"
#define ALLOCATE vram_malloc
#define FREE vram_free
#else
#define ALLOCATE cudaMalloc
#define FREE cudaFree
#endif

static void must(int error)
{
    if (error)
        exit(3);
}

static void take_step(int step)
{
    char name[32];
    snprintf(name, sizeof name, "Time step %d", step);
    nvtxRangePushA(name);
    for (int sweep = 0; sweep < 5; sweep++) {
        nvtxRangePushA("sweep");
        nvtxRangePop();
    }
    must(mesh_refine());
    nvtxRangePop();
}

#ifdef LINKED
static _Atomic bool forks_are_done;
static _Atomic int restarts;

static void *restart_until_forks_are_over(void *unused)
{
    for (void *block; !forks_are_done; restarts++)
        must(vram_shutdown() || vram_malloc(&block, 1) || vram_free(block));
    return unused;
}

/* libvram is called before the preloaded library is. A deadlock ends in SIGALRM. */
static int fork_beside_restarts(void)
{
    pthread_t thread;
    alarm(60);
    must(vram_shutdown() || pthread_create(&thread, NULL, restart_until_forks_are_over, NULL));
    while (!restarts)
        sched_yield();
    for (int i = 0; i < 100; i++) {
        if (fork() == 0)
            _exit(0);
        wait(NULL);
    }
    forks_are_done = true;
    return pthread_join(thread, NULL);
}
#endif

int main(int count, char **words)
{
    const char *ending = count > 2 ? words[2] : "";
    void *field;
#ifdef LINKED
    if (strcmp(ending, "fork") == 0)
        return fork_beside_restarts();
#endif
    nvtxRangePushA("main");
    must(mesh_refine());
    nvtxRangePushA("set up");
    must(ALLOCATE(&field, 20 << 20)); /* the field */
    nvtxRangePop();
    for (int step = 0; step < strtol(words[1], NULL, 10); step++)
        take_step(step);
    if (strcmp(ending, "kill") == 0)
        raise(SIGKILL);
    if (strcmp(ending, "exec") == 0)
        execl(words[0], words[0], "1", NULL);
    must(FREE(field));
#ifdef LINKED
    if (strcmp(ending, "shutdown") == 0)
        must(vram_shutdown() || mesh_refine());
#endif
    nvtxRangePop();
    return 0;
}
