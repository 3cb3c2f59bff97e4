/* What a running program knows. One thread runs at a time, so none of it needs a lock. */
#pragma once

#include "program.h"

enum { MAX_GPUS = 2, THREAD_COUNT = 3, BLOCK_COUNT = 24, MAX_STEPS = 240 };

/* The streams of each GPU. Those before LEGACY are created. */
enum { NON_BLOCKING, SECOND_NON_BLOCKING, BLOCKING, SECOND_BLOCKING, BLOCKED, LEGACY, PER_THREAD, STREAM_KINDS };

struct block {
    char *start;
    size_t bytes;
    int gpu;
    bool async;
    bool written;
    bool follows_blocked_kernel;
    cudaEvent_t last_use; /* NULL if it has had none */
};

extern struct state {
    struct program program;
    struct allocator calls;
    uint64_t random;
    int step, steps;
    int thread;                /* whose turn it is */
    int devices[THREAD_COUNT]; /* each one's current GPU */
    unsigned max_size_log2;    /* as a power of two */
    bool sizes_rise, has_captures, has_pools, has_resets, has_peer_access;
    bool has_blocking_streams; /* if not, only the per-thread default streams are blocking */
    bool is_single_threaded;
    bool has_pool_peer; /* libvram then enables peer access, so that a cudaFree also waits for the peer */

    cudaStream_t streams[MAX_GPUS][STREAM_KINDS];
    cudaEvent_t events[MAX_GPUS][BLOCK_COUNT];
    cudaMemPool_t own_pools[MAX_GPUS];
    struct block blocks[BLOCK_COUNT];
    unsigned char *pinned; /* a byte for each step */

    cudaStream_t capturing; /* or NULL */
    int capturing_thread;
    bool has_blocked_kernel; /* GPU 0's BLOCKED stream */
} state;

unsigned get_random(unsigned limit);

/* program.c */
void create_gpu_objects(int gpu); /* those that a reset destroys; makes `gpu` current */
unsigned get_stream_flags(unsigned kind);

/* steps.c */
void run_step(void);
void end_capture(void);
void unblock_kernel(void);
bool has_context(void);
