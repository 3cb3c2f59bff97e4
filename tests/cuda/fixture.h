/* What the suites on the mock runtime share. A violation that the mock sees fails the test with its message.
 */
#pragma once

#include "mock.h"
#include "support/streams.h"
#include "support/support.h"

/* Unlike ck_assert, it costs nothing when it holds, so it suits long loops and threads. */
#define require(condition) \
    do { \
        if (!(condition)) \
            ck_abort_msg("%s is false; the last error was: %s", #condition, vram_last_error()); \
    } while (0)

char *malloc_block(size_t bytes);
/* An async allocation that a kernel on the same stream then writes. */
char *malloc_and_write(size_t bytes, cudaStream_t stream);
/* Leaves a free range that the stream may still write, and returns its address. */
char *make_pending_block(size_t bytes, cudaStream_t stream);

/* A synchronous free that leaves the block pending on every stream, as vram_free does between synchronizations. */
void free_without_synchronizing(void *block);

vram_stats get_current_stats(void);
/* Calls that made the host wait for the GPU. */
uint64_t count_host_waits(void);
/* Whether the range will hold only that byte once queued work has run. */
bool is_filled(const void *ptr, int byte, size_t bytes);

/* The heaps' invariants and the pools' counters. No other thread may be inside the library. */
void check_pools(void);

void run_in_thread(void (*work)(void *), void *argument);
/* Runs `work` and then exit() in a forked child, and returns the status from waitpid. */
int run_in_forked_child(void (*work)(void *), void *argument);
/* Runs `work` once, inside the next such blocking call: before it takes effect, or after. */
void run_during_next_call(const char *call, bool returning, void (*work)(void *), void *argument);
