/* VRAM_VIRTUAL: free ranges cost nothing, growth never waits, and nothing is unmapped under work. */
#include "kinds.h"
#include "vram_adapters.h"

#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BLOCKS = 16 };

static void given_virtual_memory(const char *setting)
{
    given_settings("VRAM_VIRTUAL=on", setting);
}

/* Fills 64 MiB, and frees every other block with work still pending on it. */
static void make_free_ranges(char *kept[BLOCKS / 2], cudaStream_t stream, bool synchronous)
{
    char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = malloc_and_write(4 * MIB, stream);
        *(char *)mock_get_contents(blocks[i]) = (char)i;
    }
    for (int i = 0; i < BLOCKS; i += 2) {
        assert_ok(synchronous ? vram_free(blocks[i]) : vram_free_async(blocks[i], stream));
        kept[i / 2] = blocks[i + 1];
    }
}

static void free_all_and_shut_down(char *kept[BLOCKS / 2])
{
    check_pools();
    for (int i = 0; i < BLOCKS / 2; i++) {
        ck_assert_int_eq(*(char *)mock_get_contents(kept[i]), 2 * i + 1);
        free_without_synchronizing(kept[i]);
    }
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_get_allocated_bytes(0) + mock_get_reserved_address_bytes(), 0);
}

START_TEST(free_ranges_serve_a_larger_request_once_their_work_has_finished)
{
    static const char *const limits[] = {"VRAM_LIMIT=64M", "VRAM_PARTITIONS=64M", "VRAM_GROWTH=on"};
    for (int i = 0; i < 9; i++) {
        char *kept[BLOCKS / 2], *failed;
        given_virtual_memory(limits[i / 3]);
        cudaStream_t stream = i % 3 ? new_stream() : cudaStreamLegacy;
        make_free_ranges(kept, stream, i % 3 == 2);
        char *large = malloc_and_write(32 * MIB, stream);
        assert_fails(vram_allocate(&failed, &(vram_request){.bytes = 1, .flags = VRAM_QUIET}), VRAM_ERR_OUT_OF_MEMORY,
                     "limit");
        free_without_synchronizing(large);
        free_all_and_shut_down(kept);
    }
    ck_assert_uint_eq(mock_get_peak_bytes(0), 64 * MIB);
}
END_TEST

static void dirty_the_free_ranges(void *stream)
{
    make_pending_block(4 * MIB, stream);
}

START_TEST(a_thread_that_dirties_a_free_range_meanwhile_causes_no_failure)
{
    char *kept[BLOCKS / 2];
    given_virtual_memory("VRAM_LIMIT=64M");
    cudaStream_t stream = new_stream();
    make_free_ranges(kept, stream, false);
    run_during_next_call("cuMemUnmap", true, dirty_the_free_ranges, stream);
    make_pending_block(32 * MIB, new_stream());
    free_all_and_shut_down(kept);
}
END_TEST

struct neighbours {
    pthread_t threads[BLOCKS];
    int count;
};

static void *dirty_every_free_range(void *unused)
{
    for (int i = 0; i < BLOCKS / 2 && get_current_stats().largest_free_bytes >= 4 * MIB; i++)
        make_pending_block(4 * MIB, new_stream());
    return unused;
}

/* It may have to wait for the request, so it only gets the time to do its worst. */
static void start_neighbour_after_each_wait(const char *call, bool returning, void *argument)
{
    struct neighbours *neighbours = argument;
    if (!returning || strcmp(call, "cudaFreeOneByte") != 0 || gettid() != getpid())
        return;
    require(neighbours->count < BLOCKS);
    require(pthread_create(&neighbours->threads[neighbours->count++], NULL, dirty_every_free_range, NULL) == 0);
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
}

START_TEST(frees_during_each_synchronization_cause_no_failure)
{
    char *kept[BLOCKS / 2];
    struct neighbours neighbours = {0};
    given_virtual_memory("VRAM_LIMIT=64M");
    make_free_ranges(kept, new_stream(), false);
    mock_on_blocking_call(start_neighbour_after_each_wait, &neighbours);
    make_pending_block(8 * MIB, new_stream());
    mock_on_blocking_call(NULL, NULL);
    for (int i = 0; i < neighbours.count; i++)
        pthread_join(neighbours.threads[i], NULL);
    free_all_and_shut_down(kept);
}
END_TEST

static void collect_graphs(void *unused)
{
    (void)unused;
    mock_run_destructors();
    get_current_stats();
}

START_TEST(concurrent_graph_collection_causes_no_failure)
{
    char *halves[8], *outputs[2];
    given_virtual_memory("VRAM_LIMIT=18M");
    mock_defer_destructors();
    for (int i = 0; i < 8; i++)
        halves[i] = malloc_block(MIB);
    cudaStream_t stream = capturing(new_stream());
    for (int i = 0; i < 2; i++) {
        outputs[i] = graph_block(2 * MIB, stream);
        graph_block(2 * MIB, stream);
    }
    assert_cuda(cudaGraphExecDestroy(end_capture(stream)));
    for (int i = 0; i < 8; i += 2)
        free_without_synchronizing(halves[i]);
    assert_ok(vram_free_and_wait_at(malloc_block(2 * MIB), NULL, 0));
    for (int i = 0; i < 2; i++)
        free_without_synchronizing(outputs[i]);
    run_during_next_call("cuMemUnmap", true, collect_graphs, NULL);
    malloc_block(6 * MIB);
}
END_TEST

START_TEST(a_full_gpu_is_pressure_too_even_from_another_partition)
{
    char *kept[BLOCKS / 2];
    given_virtual_memory("MOCK_GPUS=1G");
    given_settings("MOCK_OTHER_PROCESSES=0:42:704M:trainer", "VRAM_PARTITIONS=64M,64M", "VRAM_GROWTH=on");
    make_free_ranges(kept, NULL, false);
    assert_ok(vram_device_push(device_named("gpu:1")));
    make_pending_block(32 * MIB, NULL);
    free_all_and_shut_down(kept);
}
END_TEST

START_TEST(a_fixed_pool_keeps_its_whole_reservation)
{
    char *kept[BLOCKS / 2];
    given_virtual_memory("VRAM_PARTITIONS=64M,32M");
    make_pending_block(KIB, NULL);
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 96 * MIB);
    make_free_ranges(kept, NULL, false);
    make_pending_block(9 * MIB, NULL);
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 96 * MIB);
    free_all_and_shut_down(kept);
}
END_TEST

START_TEST(growth_maps_only_missing_pages_and_never_synchronizes)
{
    char *kept[BLOCKS / 2];
    given_virtual_memory("MOCK_GPUS=80G");
    make_free_ranges(kept, new_stream(), false);
    for (size_t mib = 6; mib <= 600; mib += 6)
        make_pending_block(mib * MIB, NULL);
    ck_assert_uint_eq(get_current_stats().reserved_bytes, 664 * MIB);
    ck_assert_uint_eq(count_host_waits() + mock_count_calls("cuMemUnmap") + mock_count_calls("cudaMalloc"), 0);
    ck_assert_uint_eq(get_current_stats().driver_allocations, mock_count_calls("cuMemMap"));
}
END_TEST

START_TEST(a_trim_unmaps_the_free_ranges_between_live_blocks)
{
    char *kept[BLOCKS / 2];
    vram_pointer_info info;
    given_virtual_memory("VRAM_LIMIT=1G");
    make_free_ranges(kept, new_stream(), false);
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 32 * MIB);
    ck_assert_uint_eq(get_current_stats().largest_free_bytes, 0);
    assert_ok(vram_pointer_describe(kept[3] + 3 * MIB, &info));
    ck_assert_ptr_eq(info.block, kept[3]);
    ck_assert(!vram_owns(kept[3] - 1));
    ck_assert(make_pending_block(4 * MIB, NULL) < kept[7]);
    free_all_and_shut_down(kept);
}
END_TEST

START_TEST(a_ceiling_on_idle_memory_unmaps_free_ranges)
{
    char *kept[BLOCKS / 2];
    given_virtual_memory("VRAM_MAX_IDLE=8M");
    make_free_ranges(kept, NULL, true);
    ck_assert_uint_le(mock_get_allocated_bytes(0), 40 * MIB);
}
END_TEST

START_TEST(addresses_never_run_out)
{
    given_virtual_memory("VRAM_LIMIT=64M");
    for (size_t mib = 24; mib < 40; mib += 2) {
        char *large = malloc_block(mib * MIB);
        malloc_block(2 * MIB);
        free_without_synchronizing(large);
    }
    check_pools();
}
END_TEST

START_TEST(pages_that_are_partly_live_are_named_in_a_failure)
{
    char *blocks[BLOCKS], *failed;
    given_virtual_memory("VRAM_LIMIT=8M");
    capture_stderr();
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = malloc_block(512 * KIB);
    for (int i = 0; i < BLOCKS; i += 2)
        free_without_synchronizing(blocks[i]);
    assert_fails(vram_malloc(&failed, 3 * MIB), VRAM_ERR_OUT_OF_MEMORY, "fragmentation");
    ck_assert_uint_eq(count_of(captured_stderr(), "VRAM_VIRTUAL=on"), 0);
}
END_TEST

START_TEST(failure_suggests_virtual_memory_only_when_it_would_help)
{
    capture_stderr();
    for (int helps = 0; helps < 2; helps++) {
        char *blocks[BLOCKS], *failed;
        size_t bytes = helps ? 4 * MIB : MIB;
        given_settings("VRAM_GROWTH=off", helps ? "VRAM_LIMIT=64M" : "VRAM_LIMIT=16M");
        for (int i = 0; i < BLOCKS; i++)
            blocks[i] = malloc_block(bytes);
        for (int i = 0; i < BLOCKS; i += 2)
            free_without_synchronizing(blocks[i]);
        assert_fails(vram_malloc(&failed, 4 * bytes), VRAM_ERR_OUT_OF_MEMORY, "fragmentation");
        const char *said = captured_stderr();
        ck_assert_int_eq(strstr(said, "VRAM_VIRTUAL=on") && strstr(said, "IPC") && strstr(said, "MPI"), helps);
        for (int i = 1; i < BLOCKS; i += 2)
            free_without_synchronizing(blocks[i]);
        assert_ok(vram_shutdown());
    }
}
END_TEST

static void assert_regions_serve_after_one_warning(size_t bytes)
{
    capture_stderr();
    for (int i = 0; i < 3; i++)
        make_pending_block(bytes + (size_t)i * bytes / 4, NULL);
    ck_assert_uint_eq(count_of(captured_stderr(), "VRAM_VIRTUAL"), 1);
    ck_assert_uint_gt(mock_count_calls("cudaMalloc"), 0);
    check_pools();
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_get_allocated_bytes(0) + mock_get_reserved_address_bytes(), 0);
}

START_TEST(device_without_virtual_memory_uses_regions)
{
    given_virtual_memory("MOCK_ADDRESSES=0");
    assert_regions_serve_after_one_warning(8 * MIB);
}
END_TEST

START_TEST(device_with_too_few_addresses_uses_regions)
{
    given_virtual_memory("MOCK_ADDRESSES=4M");
    assert_regions_serve_after_one_warning(8 * MIB);
}
END_TEST

START_TEST(limit_under_one_page_uses_regions)
{
    given_virtual_memory("VRAM_LIMIT=1M");
    assert_regions_serve_after_one_warning(256 * KIB);
}
END_TEST

START_TEST(a_smaller_address_space_is_used_if_it_will_do)
{
    given_virtual_memory("MOCK_ADDRESSES=3G");
    make_pending_block(GIB, NULL);
    ck_assert_uint_eq(mock_count_calls("cudaMalloc"), 0);
}
END_TEST

START_TEST(peer_copies_and_the_debug_modes_cross_chunks)
{
    char *copy;
    given_virtual_memory("MOCK_GPUS=2x1G");
    given_settings("VRAM_DEBUG=nan,guard");
    capture_stderr();
    char *block = malloc_block(9 * MIB);
    ck_assert(is_filled(block, 0xFF, 9 * MIB));
    assert_cuda(cudaMemset(block, 7, 9 * MIB + 1));
    assert_ok(vram_copy_to(&copy, block, device_named("gpu:1")));
    ck_assert(mock_get_device(copy) == 1 && is_filled(copy, 7, 9 * MIB));
    assert_fails(vram_free(block), VRAM_ERR_OVERRUN, "past the end");
}
END_TEST

START_TEST(a_capture_grows_it_and_its_blocks_stay_mapped)
{
    char *kept[BLOCKS / 2];
    given_virtual_memory("VRAM_LIMIT=64M");
    cudaStream_t stream = new_stream();
    make_free_ranges(kept, stream, false);
    temporary(20 * MIB, capturing(stream));
    cudaGraphExec_t graph = end_capture(stream);
    assert_ok(vram_trim(NULL));
    assert_cuda(cudaGraphLaunch(graph, stream));
    destroy_and_wait_for_end(graph);
    free_all_and_shut_down(kept);
}
END_TEST

START_TEST(moving_chunks_beside_a_capture_keeps_off_the_legacy_stream)
{
    char *large;
    given_virtual_memory("VRAM_LIMIT=16M");
    cudaStream_t other = new_stream();
    char *free_range = malloc_block(4 * MIB);
    malloc_block(4 * MIB);
    char *last = malloc_and_write(8 * MIB, NULL);
    free_without_synchronizing(free_range);
    assert_ok(vram_trim(NULL));
    make_pending_block(4 * MIB, other);
    assert_cuda(cudaStreamSynchronize(other));
    assert_ok(vram_free_async(last, NULL));

    cudaStream_t recorder = capturing(new_blocking_stream());
    assert_ok(
        vram_allocate(&large, &(vram_request){.bytes = 12 * MIB, .stream = other, .flags = VRAM_ASYNC | VRAM_NO_WAIT}));
    mock_launch_write(other, large, 12 * MIB);
    end_capture(recorder);
}
END_TEST

START_TEST(a_simulated_gpu_keeps_its_blocks_bytes_and_logs_each_chunk)
{
    given_virtual_memory("VRAM_SIMULATE=24M");
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    char *free_range = malloc_block(8 * MIB), *kept = malloc_block(8 * MIB);
    memset(kept, 5, 8 * MIB);
    free_without_synchronizing(free_range);
    char *large = memset(malloc_block(16 * MIB), 6, 16 * MIB);
    ck_assert(kept[0] == 5 && kept[8 * MIB - 1] == 5);
    free_without_synchronizing(kept);
    free_without_synchronizing(large);
    assert_ok(vram_shutdown());
    const char *log = file_text("log");
    assert_contains(log, "Virtual = on");
    ck_assert(count_of(log, "libvram reserve") == 16 && count_of(log, "libvram release") == 16);
}
END_TEST

int main(void)
{
    return RUN_TESTS("virtual", free_ranges_serve_a_larger_request_once_their_work_has_finished,
                     a_thread_that_dirties_a_free_range_meanwhile_causes_no_failure,
                     frees_during_each_synchronization_cause_no_failure, concurrent_graph_collection_causes_no_failure,
                     a_full_gpu_is_pressure_too_even_from_another_partition, a_fixed_pool_keeps_its_whole_reservation,
                     growth_maps_only_missing_pages_and_never_synchronizes,
                     a_trim_unmaps_the_free_ranges_between_live_blocks, a_ceiling_on_idle_memory_unmaps_free_ranges,
                     addresses_never_run_out, pages_that_are_partly_live_are_named_in_a_failure,
                     failure_suggests_virtual_memory_only_when_it_would_help,
                     device_without_virtual_memory_uses_regions, device_with_too_few_addresses_uses_regions,
                     limit_under_one_page_uses_regions, a_smaller_address_space_is_used_if_it_will_do,
                     peer_copies_and_the_debug_modes_cross_chunks, a_capture_grows_it_and_its_blocks_stay_mapped,
                     a_simulated_gpu_keeps_its_blocks_bytes_and_logs_each_chunk,
                     moving_chunks_beside_a_capture_keeps_off_the_legacy_stream);
}
