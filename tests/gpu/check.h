/* What the parts of gpu-check share. Each check runs in a process of its own, which a failure or a skip ends. */
#pragma once

#include "kernels.h"
#include "vram.h"

#define MIB ((size_t)1 << 20)

enum { EXIT_SKIPPED = 77 };

struct check {
    const char *description;
    void (*run)(void);
};

struct group {
    const char *name;
    const struct check *checks; /* ends with an empty entry */
    struct group *next;
};

void add_group(struct group *group);

/* Ends the file NAME_checks.c, with its checks as {description, function} pairs. */
#define CHECKS(name, ...) \
    __attribute__((constructor)) static void add_checks(void) \
    { \
        static const struct check checks[] = {__VA_ARGS__, {0}}; \
        static struct group group = {#name, checks, NULL}; \
        add_group(&group); \
    }

_Noreturn void fail(const char *file, int line, const char *what, const char *why);
_Noreturn void skip(const char *why);

#define expect(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, vram_last_error()))
#define expect_ok(call) expect((call) == VRAM_OK)
#define expect_cuda(call) expect_cuda_at(call, #call, __FILE__, __LINE__)
void expect_cuda_at(cudaError_t error, const char *call, const char *file, int line);

int get_gpu_count(void);
void require_two_gpus(void);
vram_device *find_device(const char *name);
vram_stats get_stats(void);
/* A non-blocking stream of the current device. */
cudaStream_t create_stream(void);
/* Once all work on the current device has finished. */
bool is_filled_with(const void *memory, int byte, size_t bytes);
