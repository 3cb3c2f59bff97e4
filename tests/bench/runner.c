#include "runner.h"

#include "util/memory.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

void prepare_runner(struct runner *runner, size_t streams)
{
    if (!runner->slots)
        runner->slots = allocate_zeroed(runner->workload.slot_count, sizeof *runner->slots);
    for (size_t i = 0; i < streams; i++)
        cudaStreamCreateWithFlags((cudaStream_t *)&runner->handles[i], cudaStreamNonBlocking);
    runner->streams = (struct streams){runner->handles, streams ? streams - 1 : 0};
}

void advance(struct runner *runner, size_t calls)
{
    const struct workload *workload = &runner->workload;
    while (calls) {
        size_t left = workload->count - runner->next, count = calls < left ? calls : left;
        if (!runner->allocator->replay(workload->steps + runner->next, count, runner->slots, runner->streams)) {
            fprintf(stderr, "A call to %s failed.\n", runner->allocator->name);
            exit(1);
        }
        runner->next = count == left ? workload->cycle_start : runner->next + count;
        calls -= count;
    }
}

void warm_up(struct runner *runner)
{
    enum { MAX_CALLS = 100000, CALLS_PER_BLOCK = 200 };
    const struct workload *workload = &runner->workload;
    size_t calls =
        workload->slot_count < MAX_CALLS / CALLS_PER_BLOCK ? CALLS_PER_BLOCK * workload->slot_count : MAX_CALLS;
    advance(runner, workload->trace_count ? WARM_PASSES * workload->count : calls + 3 * workload->cycle_start);
}
