/* A tour of virtual, pinned and managed memory and of graphs, for cuda/test_faults.c. */
#include "cuda/api_sequence_state.h"

static cudaStream_t stream, other_gpus_stream;

void prepare_api_sequence(void)
{
    given_settings("MOCK_GPUS=2x1G", "VRAM_VIRTUAL=on", "VRAM_PINNED_LIMIT=2M", "VRAM_MANAGED_LIMIT=2M");
    capture_stderr();
    mock_defer_destructors();
    assert_ok(vram_set_limit(VRAM_ALL_GPUS, SEQUENCE_LIMIT));
    assert_ok(vram_set_partitions(1, (size_t[]){4 * MIB, 2 * MIB}, NULL, 2));
    assert_cuda(cudaSetDevice(1));
    other_gpus_stream = new_stream();
    assert_cuda(cudaSetDevice(0));
    stream = new_stream();
}

static char **take(const char *device, size_t bytes, cudaStream_t on)
{
    require(block_count < MAX_BLOCKS);
    char **slot = &blocks[block_count++];
    vram_request request = {.bytes = bytes, .stream = on, .flags = VRAM_ASYNC | VRAM_GRAPH};
    *slot = NULL;
    if (check_result(vram_device_find(device, &request.device)))
        require(check_result(vram_allocate(slot, &request)) == (*slot != NULL));
    if (*slot)
        mock_launch_write(on, *slot, bytes);
    return slot;
}

/* From one site, since the library keeps each site for ever. */
static vram_status give_back(char *block, cudaStream_t on)
{
    return on ? vram_free_async(block, on) : vram_free(block);
}

static void drop(char **slot, cudaStream_t on)
{
    if (check_result(give_back(*slot, on)) || !vram_owns(*slot))
        *slot = NULL;
}

static void visit_shared_memory(const char *device)
{
    drop(take(device, MIB, stream), stream);
    drop(take(device, 3 * MIB / 2, other_gpus_stream), other_gpus_stream);
    drop(take(device, 3 * MIB / 2, stream), NULL);
}

static void visit_free_ranges(void)
{
    char **first = take("gpu:0", 3 * MIB, stream), **second = take("gpu:0", 3 * MIB / 2, stream);
    drop(first, stream);
    char **moved = take("gpu:0", 7 * MIB / 2, stream);
    drop(second, NULL);
    check_result(vram_trim(NULL));
    drop(moved, stream);
    drop(take("gpu:1", 3 * MIB, other_gpus_stream), other_gpus_stream);
    drop(take("gpu:1", KIB, other_gpus_stream), other_gpus_stream);
}

static void visit_a_graph(void)
{
    char **older = take("gpu:0", KIB, stream);
    mock_begin_capture(stream);
    drop(take("gpu:0", 3 * MIB, stream), stream);
    char **output = take("gpu:0", MIB, stream);
    drop(take("gpu:0", KIB, stream), stream);
    drop(take("pinned:0", KIB, stream), stream);
    drop(older, stream);
    cudaGraph_t graph = mock_end_capture(stream);
    require(graph);
    drop(output, NULL);
    mock_destroy_graph(graph);
    mock_run_destructors();
}

int run_api_sequence(void)
{
    failures = 0;
    block_count = 0;
    visit_shared_memory("pinned:0");
    visit_shared_memory("managed:0");
    visit_free_ranges();
    visit_a_graph();
    return failures;
}

void finish_api_sequence(void)
{
    for (size_t slot = 0; slot < block_count; slot++)
        assert_ok(give_back(blocks[slot], NULL));
}
