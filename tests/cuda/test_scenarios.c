/* What users of other allocators ran into, where it takes another process, a stream or a raw CUDA call to show it. */
#include "fixture.h"

#include <stdlib.h>

START_TEST(sixteen_ranks_share_one_gpu)
{
    given_settings("MOCK_GPUS=40G");
    for (unsigned rank = 0; rank < 16; rank++) {
        char *block = malloc_block(MIB);
        size_t reserved_bytes = mock_get_allocated_bytes(0);
        ck_assert_uint_le(reserved_bytes, 16 * MIB);
        assert_ok(vram_free(block));
        assert_ok(vram_shutdown());
        mock_set_other_process(0, 1000 + rank, 256 * MIB + reserved_bytes, "rank");
    }
}
END_TEST

static void start_on_busy_gpu(void)
{
    given_settings("MOCK_GPUS=8G", "MOCK_OTHER_PROCESSES=0:4242:5G:trainer");
    char *block;
    capture_stderr();
    malloc_block(100 * MIB);
    assert_fails(vram_malloc(&block, 4 * GIB), VRAM_ERR_OUT_OF_MEMORY, "outside");
    malloc_block(100 * MIB);
}

START_TEST(a_busy_gpu_at_start_up)
{
    start_on_busy_gpu();
}
END_TEST

START_TEST(a_busy_gpu_at_start_up_with_a_fraction)
{
    given_settings("VRAM_FRACTION=0.75");
    start_on_busy_gpu();
}
END_TEST

START_TEST(a_fraction_ignores_the_other_processes)
{
    given_settings("VRAM_FRACTION=0.25", "MOCK_OTHER_PROCESSES=0:4242:8G:rank");
    ck_assert_uint_eq(get_current_stats().total_bytes, 4 * GIB);
    malloc_block(4 * GIB);
}
END_TEST

START_TEST(a_fixed_reservation_is_safe_from_the_other_processes)
{
    given_settings("VRAM_FRACTION=0.25", "VRAM_GROWTH=off");
    assert_ok(vram_free(malloc_block(MIB)));
    mock_set_other_process(0, 4242, 12 * GIB, "rank");
    malloc_block(4 * GIB);
}
END_TEST

START_TEST(the_context_comes_on_top_of_a_fraction)
{
    given_settings("MOCK_GPUS=12G", "MOCK_CONTEXT=300M", "VRAM_FRACTION=0.5");
    size_t free_bytes, total_bytes;
    malloc_block(6 * GIB);
    assert_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
    ck_assert_uint_eq(total_bytes - free_bytes, 6 * GIB + 300 * MIB);
}
END_TEST

START_TEST(each_rank_stays_on_its_own_gpu)
{
    given_settings("MOCK_GPUS=4x16G", "VRAM_TRACE=1", "VRAM_TRACE_FILE=log");
    assert_cuda(cudaSetDevice(2));
    ck_assert_int_eq(mock_get_device(malloc_block(MIB)), 2);
    for (int ordinal = 0; ordinal < 4; ordinal++)
        ck_assert_int_eq(mock_has_context(ordinal), ordinal == 2);
    int current;
    assert_cuda(cudaGetDevice(&current));
    ck_assert_int_eq(current, 2);
}
END_TEST

START_TEST(idle_process_releases_its_memory)
{
    given_settings("VRAM_LIMIT=4G", "VRAM_GROWTH=off");
    char *block = malloc_block(2 * GIB);
    ck_assert_int_eq(vram_shutdown(), VRAM_ERR_BUSY);
    assert_ok(vram_free(block));
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 4 * GIB);
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
}
END_TEST

START_TEST(another_library_needs_the_memory)
{
    given_settings("MOCK_GPUS=11G");
    char *kept = malloc_block(400 * MIB);
    assert_cuda(cudaMemset(kept + 399 * MIB, 42, MIB));
    make_pending_block(8 * GIB, new_stream());
    void *plan;
    ck_assert_int_eq(cudaMalloc(&plan, 6 * GIB), cudaErrorMemoryAllocation);
    assert_ok(vram_trim(NULL));
    assert_cuda(cudaMalloc(&plan, 6 * GIB));
    ck_assert(vram_owns(kept) && is_filled(kept + 399 * MIB, 42, MIB));
}
END_TEST

START_TEST(buffer_grows_to_the_size_of_the_gpu)
{
    given_settings("MOCK_GPUS=1G", "MOCK_CONTEXT=124M");
    cudaStream_t stream = new_stream();
    for (size_t bytes = 100 * MIB; bytes <= 900 * MIB; bytes += MIB)
        make_pending_block(bytes, stream);
    ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
}
END_TEST

START_TEST(freed_while_a_kernel_runs)
{
    given_settings("VRAM_LIMIT=64M");
    char *block = malloc_block(64 * MIB);
    assert_cuda(cudaMemsetAsync(block, 1, 64 * MIB, new_stream()));
    assert_ok(vram_free(block));
    uint64_t wait_count = count_host_waits();
    block = malloc_block(64 * MIB);
    ck_assert_uint_eq(count_host_waits(), wait_count);
    assert_cuda(cudaMemsetAsync(block, 2, 64 * MIB, new_stream()));
    ck_assert(is_filled(block, 2, 64 * MIB));
}
END_TEST

START_TEST(free_space_split_between_streams)
{
    given_settings("VRAM_LIMIT=1G", "VRAM_GROWTH=off");
    cudaStream_t streams[] = {new_stream(), new_stream()};
    char *blocks[16];
    for (int i = 0; i < 16; i++)
        blocks[i] = malloc_and_write(64 * MIB, streams[i % 2]);
    for (int i = 0; i < 16; i++)
        assert_ok(vram_free_async(blocks[i], streams[i % 2]));
    malloc_and_write(GIB, new_stream());
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(gpu_aware_mpi_gets_ipc_handles)
{
    char *blocks[] = {malloc_block(KIB), malloc_block(KIB), malloc_and_write(KIB, new_stream()),
                      malloc_and_write(GIB, NULL)};
    for (int i = 0; i < 4; i++) {
        vram_pointer_info info;
        cudaIpcMemHandle_t handle;
        assert_ok(vram_pointer_describe(blocks[i], &info));
        assert_cuda(cudaIpcGetMemHandle(&handle, info.region_base));
        ck_assert_mem_eq(&handle, &info.region_base, sizeof info.region_base);
        ck_assert_ptr_eq((char *)info.region_base + info.region_offset, blocks[i]);
    }
}
END_TEST

static char *left_for_exit;

static void free_at_exit(void)
{
    mock_reset_calls();
    if (vram_free(left_for_exit) != VRAM_OK || mock_count_calls(NULL))
        _Exit(EXIT_FAILURE);
}

static void leave_three_blocks(void *unused)
{
    (void)unused;
    atexit(free_at_exit);
    for (int i = 0; i < 3; i++)
        left_for_exit = malloc_block(MIB);
}

START_TEST(leaving_without_cleaning_up)
{
    given_settings("MOCK_SUMMARY=calls");
    ck_assert_int_eq(run_in_forked_child(leave_three_blocks, NULL), 0);
    ck_assert_str_eq(file_text("calls"), "late_calls 0\ncontext 0\n");
}
END_TEST

int main(void)
{
    return RUN_TESTS("scenarios", sixteen_ranks_share_one_gpu, a_busy_gpu_at_start_up,
                     a_busy_gpu_at_start_up_with_a_fraction, a_fraction_ignores_the_other_processes,
                     a_fixed_reservation_is_safe_from_the_other_processes, the_context_comes_on_top_of_a_fraction,
                     each_rank_stays_on_its_own_gpu, idle_process_releases_its_memory, another_library_needs_the_memory,
                     buffer_grows_to_the_size_of_the_gpu, freed_while_a_kernel_runs, free_space_split_between_streams,
                     gpu_aware_mpi_gets_ipc_handles, leaving_without_cleaning_up);
}
