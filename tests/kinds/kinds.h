/* What the suites of the other kinds of memory share, on top of the mock's fixture. */
#pragma once

#include "cuda/fixture.h"

static inline vram_status request_for_graph(char **out, size_t bytes, cudaStream_t stream)
{
    return vram_allocate(out, &(vram_request){.bytes = bytes, .stream = stream, .flags = VRAM_ASYNC | VRAM_GRAPH});
}

/* A block that a kernel on the stream then writes, whether or not that is capturing. */
static inline char *graph_block(size_t bytes, cudaStream_t stream)
{
    char *block;
    assert_ok(request_for_graph(&block, bytes, stream));
    mock_launch_write(stream, block, bytes);
    return block;
}

static inline char *temporary(size_t bytes, cudaStream_t stream)
{
    char *block = graph_block(bytes, stream);
    assert_ok(vram_free_async(block, stream));
    return block;
}

static inline void destroy_and_wait_for_end(cudaGraphExec_t graph)
{
    assert_cuda(cudaGraphExecDestroy(graph));
    mock_finish_work();
    mock_run_destructors();
}

static inline vram_stats stats_of(const char *device)
{
    vram_stats stats;
    assert_ok(vram_device_stats(device_named(device), &stats));
    return stats;
}

static inline bool overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}
