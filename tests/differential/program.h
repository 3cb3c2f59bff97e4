/* A seeded random CUDA program, which runs on CUDA's allocator or on libvram and records what it observes. Whatever
 * links it uses the link wrapper, so the plain names are the relinked calls and the __real_ names are CUDA's. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#define MIB ((size_t)1 << 20)

/* __typeof__ cannot name a call that C++ overloads. */
struct allocator {
    cudaError_t (*malloc)(void **out, size_t bytes);
    cudaError_t (*malloc_async)(void **out, size_t bytes, cudaStream_t stream);
    __typeof__(cudaFree) *free;
    __typeof__(cudaFreeAsync) *free_async;
    __typeof__(cudaDeviceReset) *reset;
    /* A program with has_native_rules uses none of these. */
    cudaError_t (*malloc_pitch)(void **out, size_t *pitch, size_t width, size_t height);
    __typeof__(cudaMemGetInfo) *get_info;
    __typeof__(cudaIpcGetMemHandle) *get_handle;
    __typeof__(cudaIpcOpenMemHandle) *open_handle;
    __typeof__(cudaIpcCloseMemHandle) *close_handle;
    __typeof__(cudaMemPoolSetAccess) *set_access;
};

extern const struct allocator cuda_allocator, relinked_allocator;

/* What only a run on the mock has. */
struct environment {
    /* A prebuilt library, which calls the driver. library_free is NULL if it must not be given the program's blocks. */
    cudaError_t (*library_use_scratch)(size_t bytes);
    cudaError_t (*library_free)(void *block);
    cudaError_t (*library_reset)(int gpu);
    cudaError_t (*library_export)(cudaIpcMemHandle_t *handle, size_t *offset, void *block);
    /* Returns the byte at `offset` of the handle's memory, as another process reads it, or -1. */
    int (*read_in_other_process)(cudaIpcMemHandle_t handle, size_t offset);
    cudaError_t (*free_in_green_context)(const struct allocator *allocator, void *block, int gpu);
};

struct program {
    uint64_t seed;
    int gpu_count;
    size_t max_live_bytes;    /* on each GPU */
    bool has_memory_pressure; /* the pool may then have to wait */
    /* Makes only calls that CUDA's allocator and vram.h both allow, and does not rely on a free as a barrier. */
    bool has_native_rules;
    const struct allocator *allocator;
    const struct environment *environment; /* may be NULL */
};

/* Leaves CUDA as it found it, so that another can follow. */
void run_program(const struct program *program);
/* Before run_program: the handler then comes after the library's own, and before CUDA's. */
void register_exit_allocation(void);

/* ---- What a run has seen */

enum observation_kind {
    RESULT,       /* the same in both runs, on a GPU too */
    MODEL_RESULT, /* likewise, but only the mock can tell */
    ORDER         /* a set of earlier work, which the run on libvram may not add to */
};

struct observation {
    int step;
    enum observation_kind kind;
    const char *description;
    uint64_t value;
    uint64_t finished; /* with ORDER: work that it costs nothing to follow */
};

/* The program's user defines it. */
void store_observation(struct observation observation);

void observe(enum observation_kind kind, const char *description, uint64_t value);
void observe_order(const char *description, uint64_t work, uint64_t finished);

/* ---- The machine: on_mock.c or on_gpu.cu */

void machine_start(void);
/* Queues a write of the whole block, after which its first byte is `byte`. */
cudaError_t machine_write(void *block, size_t bytes, int byte, cudaStream_t stream);
/* Queues a kernel that ends only at machine_unblock_kernel. */
void machine_launch_blocked_kernel(cudaStream_t stream);
void machine_unblock_kernel(void);
/* Gives queued work time to finish. */
void machine_finish_work(void);
/* These observe what only the mock knows. */
void machine_observe_waits(void);
void machine_observe_pending(const void *block, size_t bytes);
void machine_observe_access(const void *block, int ordinal);
/* The next call is wrong on purpose, or no longer. */
void machine_expect_misuse(bool expected);
