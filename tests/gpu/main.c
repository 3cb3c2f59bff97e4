/* gpu-check [GROUP...]: libvram's guarantees, tried on a real GPU with real kernels. A group is a file of checks, such
 * as "pool", or else "gpus", which lists them. Exit status 0, 1, or 77 with no GPU. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHECK_TIMEOUT_SECONDS = 30 };

/* The environment would win over the checks' own settings. */
static void clear_settings(void)
{
    unsetenv("CUDA_LAUNCH_BLOCKING");
    char **kept = environ;
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "VRAM_", strlen("VRAM_")) != 0)
            *kept++ = *entry;
    *kept = NULL;
}

/* The program's own runtime decides whether there is a GPU, so that a library that misses one fails, and is not
 * skipped. */
static void print_gpus(void)
{
    int count = 0, driver = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess || count == 0) {
        vram_gpu_available();
        printf("%s\n", vram_last_error());
        exit(EXIT_SKIPPED);
    }
    expect_cuda(cudaDriverGetVersion(&driver));
    printf("libvram %s, CUDA runtime %d, driver %d\n", vram_version(), CUDART_VERSION, driver);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        vram_gpu_info gpu;
        expect_ok(vram_gpu_describe(ordinal, &gpu));
        printf("GPU %d: %s, compute capability %d.%d, %zu MiB\n", ordinal, gpu.name, gpu.compute_major,
               gpu.compute_minor, gpu.total_bytes / MIB);
    }
}

/* This process never calls CUDA, so its children may. */
static int run_in_child(void (*run)(void))
{
    int status = 0;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        alarm(CHECK_TIMEOUT_SECONDS);
        run();
        exit(EXIT_SUCCESS);
    }
    if (child < 0 || waitpid(child, &status, 0) != child)
        return EXIT_FAILURE;
    if (WIFSIGNALED(status))
        printf("         %s\n", strsignal(WTERMSIG(status)));
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static struct group *groups;

void add_group(struct group *group)
{
    struct group **last = &groups;
    while (*last)
        last = &(*last)->next;
    *last = group;
}

static bool is_selected(const char *group, char **names)
{
    for (char **name = names; *name; name++)
        if (strcmp(*name, group) == 0)
            return true;
    return !*names;
}

/* Gives the number that failed. */
static int run_checks(const struct check *checks)
{
    int failed = 0;
    for (; checks->run; checks++) {
        int status = run_in_child(checks->run);
        bool passed = status == EXIT_SUCCESS, skipped = status == EXIT_SKIPPED;
        printf("%-8s %s\n", passed ? "ok" : skipped ? "skipped" : "FAILED", checks->description);
        failed += !passed && !skipped;
    }
    return failed;
}

int main(int argc, char **argv)
{
    char **names = argv + (argc > 0);
    int failed = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    clear_settings();
    int status = is_selected("gpus", names) ? run_in_child(print_gpus) : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS)
        return status;
    for (const struct group *group = groups; group; group = group->next)
        if (is_selected(group->name, names))
            failed += run_checks(group->checks);
    if (!kernels_are_real)
        printf("This ran on the mock runtime, and not on a GPU.\n");
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
