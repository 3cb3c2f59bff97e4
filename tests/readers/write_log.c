/* Makes the real library write the logs that the readers are tested on. Each argument is a action. */
#include "vram.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static void require_ok(vram_status status)
{
    if (status != VRAM_OK) {
        fprintf(stderr, "%s\n", vram_last_error());
        exit(1);
    }
}

static void *tagged(const char *tag, size_t bytes)
{
    void *block;
    require_ok(
        vram_allocate_at(&block, &(vram_request){.bytes = bytes, .tag = tag}, sizeof(vram_request), "mesh.c", 17));
    return block;
}

/* One of each kind of line. */
static void sample(void)
{
    void *matrix;
    void *image;
    void *scratch;
    size_t pitch;
    require_ok(vram_malloc_matrix_at(&matrix, 650, 8124, VRAM_FLOAT, "solver.c", 41));
    require_ok(vram_malloc_pitch_at(&image, &pitch, 1000, 30, "solver.c", 42));
    tagged("cells; a = b | \xC3\xA9", 4000);
    require_ok(vram_mark("step"));
    require_ok(vram_malloc_async_at(&scratch, 3 * MIB, NULL, "solver.c", 60));
    require_ok(vram_free_async_at(scratch, NULL, "solver.c", 62));
    vram_request too_much = {.rows = 5000, .cols = 4000, .type = VRAM_FLOAT, .flags = VRAM_QUIET};
    vram_allocate_at(&scratch, &too_much, sizeof too_much, "solver.c", 88);
    require_ok(vram_free_at(matrix, "solver.c", 90));
    require_ok(vram_trim(NULL));
    require_ok(vram_free_at(image, "solver.c", 91));
}

/* Keeps every tenth block, the first included. */
static void churn(long count)
{
    for (long i = 0; i < count; i++) {
        void *block = tagged("cells", 1000);
        if (i % 10)
            require_ok(vram_free_at(block, "mesh.c", 30));
    }
}

/* Until it is killed, or its test is gone. */
static void spin(void)
{
    for (pid_t parent = getppid(); getppid() == parent;)
        require_ok(vram_free(tagged("cells", 1000)));
}

static void tracing_gap(void)
{
    require_ok(vram_set_trace_level(1));
    void *gone = tagged("gone", 100);
    tagged("kept", 200);
    require_ok(vram_set_trace_level(0));
    require_ok(vram_free(gone));
    tagged("unseen", 400);
    require_ok(vram_set_trace_level(2));
    tagged("late", 800);
}

static void tags_from_input(void)
{
    char *tag = NULL;
    size_t capacity = 0;
    while (getdelim(&tag, &capacity, '\0', stdin) > 0) {
        require_ok(vram_free(tagged(tag, 512)));
        require_ok(vram_mark(tag));
    }
    free(tag);
}

static inline __attribute__((always_inline)) void inlined_helper(void **block)
{
    require_ok((vram_malloc)(block, 4096)); /* the inner line */
}

static __attribute__((noinline)) void outer_function(void)
{
    void *block;
    inlined_helper(&block); /* the outer line */
    require_ok(vram_free(block));
}

static void perform(const char *action)
{
    if (strcmp(action, "sample") == 0)
        sample();
    else if (strcmp(action, "gap") == 0)
        tracing_gap();
    else if (strcmp(action, "tags") == 0)
        tags_from_input();
    else if (strcmp(action, "stack") == 0)
        outer_function();
    else if (strcmp(action, "block") == 0)
        require_ok(vram_free(tagged("cells", 1000)));
    else if (strcmp(action, "dump") == 0)
        require_ok(vram_dump(NULL));
    else if (strncmp(action, "dump=", strlen("dump=")) == 0)
        require_ok(vram_dump(action + strlen("dump=")));
    else if (strcmp(action, "shutdown") == 0)
        require_ok(vram_shutdown());
    else if (strcmp(action, "spin") == 0)
        spin();
    else if (strcmp(action, "kill") == 0)
        raise(SIGKILL);
    else
        churn(strtol(action, NULL, 10));
}

/* Answers each with an empty line. */
static void perform_from_input(void)
{
    for (char action[256]; fgets(action, sizeof action, stdin); fflush(stdout)) {
        action[strcspn(action, "\n")] = '\0';
        perform(action);
        putchar('\n');
    }
}

int main(int count, char **actions)
{
    for (int i = 1; i < count; i++) {
        if (strcmp(actions[i], "ask") == 0)
            perform_from_input();
        else
            perform(actions[i]);
    }
    return 0;
}
