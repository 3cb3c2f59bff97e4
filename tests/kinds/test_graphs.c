/* VRAM_GRAPH: a graph keeps the memory that its replays will use, and no longer. */
#include "kinds.h"

#include "pool/state.h"
#include "runtime/runtime.h"

static void given_limit(const char *limit)
{
    given_settings(limit);
    mock_defer_destructors();
}

static bool fits(size_t bytes)
{
    char *block;
    vram_status status = vram_allocate(&block, &(vram_request){.bytes = bytes, .flags = VRAM_QUIET});
    assert_ok(vram_free(block));
    return status == VRAM_OK;
}

static void assert_nothing_is_left(void)
{
    check_pools();
    assert_ok(vram_trim(NULL));
    ck_assert_uint_eq(get_current_stats().reserved_bytes, 0);
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_count_events(), 0);
}

static void invalidate_and_end_capture(cudaStream_t stream, char *to_free)
{
    cudaGraph_t graph;
    mock_invalidate_capture(stream);
    assert_ok(vram_free_async(to_free, stream));
    char *late;
    assert_ok(request_for_graph(&late, KIB, stream));
    assert_ok(vram_free_async(late, stream));
    require(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
}

START_TEST(outside_a_capture_the_flag_changes_nothing)
{
    cudaStream_t stream = new_stream();
    ck_assert_ptr_eq(temporary(MIB, stream), temporary(MIB, stream));
    ck_assert_ptr_eq(temporary(KIB, NULL), temporary(KIB, NULL));
    ck_assert_uint_eq(count_host_waits() + mock_count_calls("cudaUserObjectCreate"), 0);
    assert_nothing_is_left();
}
END_TEST

START_TEST(without_the_flag_a_capturing_stream_is_rejected)
{
    char *synchronous = malloc_block(KIB), *failed;
    cudaStream_t stream = capturing(new_stream());
    temporary(KIB, stream);
    assert_fails(vram_malloc_async(&failed, KIB, stream), VRAM_ERR_CAPTURING, "VRAM_GRAPH");
    assert_fails(vram_free_async(synchronous, stream), VRAM_ERR_CAPTURING, "VRAM_GRAPH");
    end_capture(stream);
    assert_ok(vram_free(synchronous));
}
END_TEST

START_TEST(nobody_gets_a_graphs_block_before_a_replay)
{
    given_limit("VRAM_LIMIT=8M");
    cudaStream_t stream = capturing(new_stream());
    char *freed_inside = graph_block(2 * MIB, stream), *freed_after = graph_block(2 * MIB, stream);
    assert_cuda(cudaMemsetAsync(freed_inside, 1, 2 * MIB, stream));
    assert_cuda(cudaMemsetAsync(freed_after, 1, 2 * MIB, stream));
    assert_ok(vram_free_async(freed_inside, stream));
    cudaGraphExec_t graph = end_capture(stream);
    assert_ok(vram_free(freed_after));
    assert_fails(vram_free(freed_after), VRAM_ERR_INVALID_POINTER, "double free");
    assert_ok(vram_trim(NULL));

    char *others[2];
    for (int i = 0; i < 2; i++)
        assert_ok(vram_allocate(&others[i], &(vram_request){.bytes = 2 * MIB, .flags = VRAM_ZERO}));
    assert_cuda(cudaGraphLaunch(graph, new_stream()));
    ck_assert(is_filled(others[0], 0, 2 * MIB) && is_filled(others[1], 0, 2 * MIB) && !fits(1));
    ck_assert_uint_eq(get_current_stats().live_bytes, 4 * MIB);
}
END_TEST

START_TEST(blocks_are_split_merged_and_reused_within_a_capture)
{
    given_limit("VRAM_LIMIT=8M");
    cudaStream_t stream = capturing(new_stream());
    for (int step = 0; step < 100; step++) {
        temporary(8 * MIB, stream);
        char *parts[] = {graph_block(3 * MIB, stream), graph_block(KIB, stream), graph_block(4 * MIB, stream)};
        for (int i = 0; i < 3; i++)
            assert_ok(vram_free_async(parts[(step + i) % 3], stream));
        check_pools();
    }
    ck_assert_uint_eq(mock_count_calls("cudaUserObjectCreate"), 1);
    ck_assert_uint_eq(mock_count_calls("cudaStreamWaitEvent"), 0); /* which would add edges to the graph */
    destroy_and_wait_for_end(end_capture(stream));
    assert_nothing_is_left();
}
END_TEST

START_TEST(rising_sizes_hold_only_the_last_where_memory_is_contiguous)
{
    for (int i = 0; i < 2; i++) {
        given_limit("VRAM_LIMIT=64M");
        given_settings(i ? "VRAM_GROWTH=on" : "VRAM_GROWTH=off", i ? "VRAM_VIRTUAL=on" : "VRAM_VIRTUAL=off");
        cudaStream_t stream = capturing(new_stream());
        for (size_t mib = 4; mib <= 64; mib += 3)
            temporary(mib * MIB, stream);
        check_pools();
        destroy_and_wait_for_end(end_capture(stream));
        assert_ok(vram_shutdown());
    }
}
END_TEST

START_TEST(parallel_branches_do_not_share_blocks)
{
    cudaStream_t sides[] = {new_stream(), new_stream()}, stream = capturing(new_stream());
    cudaEvent_t fork = recorded_on(stream);
    temporary(MIB, stream);
    for (int i = 0; i < 2; i++) {
        assert_cuda(cudaStreamWaitEvent(sides[i], fork, 0));
        ck_assert_ptr_eq(temporary(MIB, sides[i]), temporary(MIB, sides[i]));
        assert_cuda(cudaStreamWaitEvent(stream, recorded_on(sides[i]), 0));
    }
    assert_cuda(cudaGraphLaunch(end_capture(stream), stream));
}
END_TEST

START_TEST(branches_with_a_reused_stream_handle_do_not_share_blocks)
{
    cudaStream_t stream = capturing(new_stream());
    cudaEvent_t fork = recorded_on(stream);
    for (int i = 0; i < 3; i++) {
        cudaStream_t side = new_stream();
        assert_cuda(cudaStreamWaitEvent(side, fork, 0));
        temporary(MIB, side);
        assert_cuda(cudaStreamWaitEvent(stream, recorded_on(side), 0));
        assert_cuda(cudaStreamDestroy(side));
    }
    assert_cuda(cudaGraphLaunch(end_capture(stream), stream));
}
END_TEST

START_TEST(a_capture_gets_only_memory_whose_work_has_finished)
{
    for (int i = 0; i < 12; i++) {
        given_settings("VRAM_LIMIT=2M", i % 2 ? "VRAM_GROWTH=on" : "VRAM_GROWTH=off");
        cudaStream_t stream = i < 6 ? new_stream() : new_blocking_stream();
        cudaStream_t earlier = i / 2 % 3 == 1 ? cudaStreamLegacy : stream;
        char *block = malloc_and_write(2 * MIB, earlier);
        assert_ok(i / 2 % 3 == 2 ? vram_free(block) : vram_free_async(block, earlier));
        ck_assert(!mock_is_pending(temporary(2 * MIB, capturing(stream)), 2 * MIB));
        destroy_and_wait_for_end(end_capture(stream));
        assert_ok(vram_shutdown());
    }
}
END_TEST

START_TEST(capture_with_headroom_never_synchronizes_or_releases)
{
    cudaStream_t stream = new_stream();
    assert_ok(vram_free(malloc_and_write(64 * MIB, stream)));
    make_pending_block(32 * MIB, stream);
    mock_reset_calls();
    temporary(16 * MIB, capturing(stream));
    temporary(128 * MIB, stream);
    end_capture(stream);
    ck_assert_uint_eq(count_host_waits(), 0);
}
END_TEST

START_TEST(an_older_block_is_kept_but_not_reused_by_the_capture_that_frees_it)
{
    given_limit("VRAM_LIMIT=4M");
    cudaStream_t stream = new_stream();
    char *input = graph_block(2 * MIB, stream);
    assert_ok(vram_free_async(input, capturing(stream)));
    ck_assert_ptr_ne(temporary(2 * MIB, stream), input);
    cudaGraphExec_t graph = end_capture(stream);
    ck_assert(!fits(1));
    assert_cuda(cudaGraphExecDestroy(graph));
    mock_run_destructors();
    malloc_and_write(4 * MIB, new_stream());
}
END_TEST

START_TEST(a_block_comes_back_after_its_last_graph_and_its_free_in_any_order)
{
    for (int last = 0; last < 4; last++) {
        given_limit("VRAM_LIMIT=2M");
        cudaGraph_t graph, clone;
        cudaGraphExec_t ends[3];
        cudaStream_t stream = capturing(new_stream());
        char *block = graph_block(2 * MIB, stream);
        assert_cuda(cudaStreamEndCapture(stream, &graph));
        assert_cuda(cudaGraphClone(&clone, graph));
        assert_cuda(cudaGraphInstantiate(&ends[0], graph, 0));
        assert_cuda(cudaGraphInstantiate(&ends[1], clone, 0));
        assert_cuda(cudaGraphDestroy(graph));
        assert_cuda(cudaGraphDestroy(clone));
        capturing(stream);
        if (last < 3)
            assert_ok(vram_free_async(block, stream));
        ends[2] = end_capture(stream);
        for (int i = 1; i <= 3; i++) {
            ck_assert(!fits(1));
            destroy_and_wait_for_end(ends[(last + i) % 3]);
        }
        if (last == 3) {
            ck_assert(!fits(1));
            assert_ok(vram_free(block));
        }
        ck_assert(fits(2 * MIB));
        assert_nothing_is_left();
    }
}
END_TEST

START_TEST(work_outside_the_graph_still_protects_its_output)
{
    given_limit("VRAM_LIMIT=2M");
    cudaStream_t stream = capturing(new_stream());
    char *output = graph_block(2 * MIB, stream);
    cudaGraphExec_t graph = end_capture(stream);
    mock_launch_write(stream, output, 2 * MIB);
    assert_ok(vram_free_async(output, stream));
    assert_cuda(cudaGraphExecDestroy(graph));
    mock_run_destructors();
    malloc_and_write(2 * MIB, new_stream());
}
END_TEST

START_TEST(a_late_destructor_causes_no_failure_and_no_busy_shutdown)
{
    given_settings("VRAM_LIMIT=2M");
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 3; i++) {
        temporary(2 * MIB, capturing(stream));
        assert_cuda(cudaGraphExecDestroy(end_capture(stream)));
    }
    assert_ok(vram_shutdown());
}
END_TEST

START_TEST(a_thousand_graphs_and_failed_captures_leave_nothing)
{
    given_limit("VRAM_LIMIT=64M");
    cudaStream_t stream = new_stream();
    for (size_t i = 0; i < 1000; i++) {
        char *older = graph_block(KIB, stream);
        char *output = graph_block(KIB + i * 3000, capturing(stream));
        temporary(5 * MIB - i * 4000, stream);
        if (i % 7 == 0) {
            invalidate_and_end_capture(stream, i % 2 ? older : output);
            assert_ok(vram_free(i % 2 ? output : older));
        } else {
            assert_ok(vram_free_async(older, stream));
            cudaGraphExec_t graph = end_capture(stream);
            assert_cuda(cudaGraphLaunch(graph, stream));
            assert_ok(vram_free_async(output, stream));
            assert_cuda(cudaGraphExecDestroy(graph));
        }
        if (i % 4 == 3) {
            mock_finish_work();
            mock_run_destructors();
        }
    }
    assert_nothing_is_left();
}
END_TEST

START_TEST(zeros_are_filled_at_each_replay_and_the_debug_modes_spare_the_capture)
{
    given_settings("VRAM_DEBUG=nan,guard", "VRAM_POOL=off");
    char *block;
    cudaStream_t stream = new_stream();
    char *older = graph_block(KIB, stream);
    vram_request request = {.bytes = KIB, .stream = capturing(stream), .flags = VRAM_ASYNC | VRAM_GRAPH | VRAM_ZERO};
    assert_ok(vram_allocate(&block, &request));
    assert_ok(vram_free_async(older, stream));
    char *never_replayed = graph_block(KIB, stream);
    cudaGraphExec_t graph = end_capture(stream);
    assert_ok(vram_free(never_replayed));
    memset(mock_get_contents(block), 1, KIB);
    assert_cuda(cudaGraphLaunch(graph, stream));
    ck_assert(is_filled(block, 0, KIB));
    destroy_and_wait_for_end(graph);
    assert_ok(vram_free(block));
    mock_invalidate_capture(capturing(stream));
    assert_ok(vram_allocate(&block, &request));
    mock_end_capture(stream);
    assert_ok(vram_free(block));
    assert_nothing_is_left();
}
END_TEST

START_TEST(a_failure_and_the_log_show_what_graphs_hold)
{
    char *failed;
    given_limit("VRAM_LIMIT=8M");
    given_settings("VRAM_TRACE=2", "VRAM_TRACE_FILE=log");
    capture_stderr();
    cudaStream_t stream = capturing(new_stream());
    temporary(6 * MIB, stream);
    temporary(MIB, stream);
    cudaGraphExec_t graph = end_capture(stream);
    assert_fails(vram_malloc(&failed, 4 * MIB), VRAM_ERR_OUT_OF_MEMORY, "CUDA graphs hold 6");
    assert_contains(captured_stderr(), "Destroy");
    assert_fails(vram_shutdown(), VRAM_ERR_BUSY, "graph");
    destroy_and_wait_for_end(graph);
    assert_ok(vram_shutdown());
    const char *log = file_text("log");
    assert_contains(log, "Kind = graph");
    ck_assert_uint_eq(count_of(log, "\nAllocated "), count_of(log, "\nFreed "));
}
END_TEST

START_TEST(blocks_cut_from_a_freed_one_are_still_found_at_once)
{
    enum { BLOCKS = 4096 };
    char *block;
    cudaStream_t stream = capturing(new_stream());
    temporary(BLOCKS * KIB, stream);
    for (int i = 0; i < BLOCKS; i++)
        assert_ok(request_for_graph(&block, KIB, stream));
    size_t buckets = (size_t)1 << (64 - vram_runtime.layout.pools[0]->table.shift);
    ck_assert_uint_ge(buckets, BLOCKS);
}
END_TEST

START_TEST(with_the_pool_off_a_reused_block_has_all_its_bytes)
{
    given_limit("VRAM_POOL=off");
    cudaStream_t stream = new_stream();
    char *older = graph_block(1030, stream);
    temporary(520, capturing(stream));
    temporary(1000, stream);
    assert_ok(vram_free_async(older, stream));
    cudaGraphExec_t graph = end_capture(stream);
    assert_cuda(cudaGraphLaunch(graph, stream));
    destroy_and_wait_for_end(graph);
    char *later = malloc_block(1500);
    mock_launch_write(stream, later, 1500);
    assert_ok(vram_free(later));
    assert_nothing_is_left();
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "graphs", outside_a_capture_the_flag_changes_nothing, without_the_flag_a_capturing_stream_is_rejected,
        nobody_gets_a_graphs_block_before_a_replay, blocks_are_split_merged_and_reused_within_a_capture,
        rising_sizes_hold_only_the_last_where_memory_is_contiguous, parallel_branches_do_not_share_blocks,
        branches_with_a_reused_stream_handle_do_not_share_blocks, a_capture_gets_only_memory_whose_work_has_finished,
        capture_with_headroom_never_synchronizes_or_releases,
        an_older_block_is_kept_but_not_reused_by_the_capture_that_frees_it,
        a_block_comes_back_after_its_last_graph_and_its_free_in_any_order,
        work_outside_the_graph_still_protects_its_output, a_late_destructor_causes_no_failure_and_no_busy_shutdown,
        a_thousand_graphs_and_failed_captures_leave_nothing,
        zeros_are_filled_at_each_replay_and_the_debug_modes_spare_the_capture,
        a_failure_and_the_log_show_what_graphs_hold, blocks_cut_from_a_freed_one_are_still_found_at_once,
        with_the_pool_off_a_reused_block_has_all_its_bytes);
}
