/* The mock's rules for virtual and managed memory, graphs and user objects. */
#include "violations.h"

#include <cuda.h>

START_TEST(virtual_memory_must_be_mapped_and_accessible_while_in_use)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr start;
    CUmemGenericAllocationHandle chunk;
    assert_cuda(cudaSetDevice(0));
    assert_cuda(cuMemAddressReserve(&start, GIB, 2 * MIB, 0, 0));
    char *memory = (char *)(uintptr_t)start;
    assert_violation(mock_launch_write(NULL, memory, 1), "unmapped");
    assert_cuda(cuMemCreate(&chunk, 4 * MIB, &properties, 0));
    assert_violation(cuMemMap(start, 2 * MIB, 0, chunk, 0), "whole chunk");
    assert_cuda(cuMemMap(start, 4 * MIB, 0, chunk, 0));
    assert_cuda(cuMemRelease(chunk));
    assert_violation(mock_launch_write(NULL, memory, 1), "no access");
    assert_cuda(cuMemSetAccess(start, 4 * MIB, &access, 1));
    mock_launch_write(NULL, memory, 4 * MIB);
    assert_violation(mock_launch_write(NULL, memory, 4 * MIB + 1), "unmapped");
    assert_violation(cuMemUnmap(start, 4 * MIB), "may still use");
    assert_cuda(cudaDeviceSynchronize());
    assert_violation(cuMemUnmap(start, 2 * MIB), "not whole mappings");
    assert_violation(cuMemAddressFree(start, GIB), "not a whole, unmapped");
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 4 * MIB);
    assert_cuda(cuMemUnmap(start, 4 * MIB));
    ck_assert_uint_eq(mock_get_allocated_bytes(0), 0);
    assert_cuda(cuMemAddressFree(start, GIB));
}
END_TEST

START_TEST(advice_reaches_the_whole_page_and_lasts_until_unset)
{
    void *memory;
    int read_mostly;
    assert_cuda(cudaMallocManaged(&memory, 2 * MIB, cudaMemAttachGlobal));
#if CUDART_VERSION >= 13000
    const struct cudaMemLocation gpu = {.type = cudaMemLocationTypeDevice};
#else
    const int gpu = 0;
#endif
    assert_cuda(cudaMemAdvise(memory, 1, cudaMemAdviseSetReadMostly, gpu));
    assert_cuda(cudaMemRangeGetAttribute(&read_mostly, 4, cudaMemRangeAttributeReadMostly, (char *)memory + 512, 1));
    ck_assert(read_mostly && !mock_has_advice((char *)memory + MIB, MIB));
    assert_cuda(cudaMemAdvise(memory, MIB, cudaMemAdviseUnsetReadMostly, gpu));
    ck_assert(!mock_has_advice(memory, 2 * MIB));
}
END_TEST

START_TEST(a_graph_does_its_work_at_each_launch_even_on_freed_memory)
{
    void *memory;
    assert_cuda(cudaMalloc(&memory, KIB));
    cudaStream_t stream = capturing(new_stream());
    assert_cuda(cudaMemsetAsync(memory, 7, KIB, stream));
    cudaGraphExec_t graph = end_capture(stream);
    ck_assert_int_eq(*(char *)mock_get_contents(memory), 0);
    assert_cuda(cudaGraphLaunch(graph, stream));
    ck_assert_int_eq(*(char *)mock_get_contents(memory), 7);
    assert_violation(mock_launch_write(NULL, memory, 1), "unordered");
    assert_cuda(cudaFree(memory));
    assert_violation(cudaGraphLaunch(graph, stream), "memory that has gone");
}
END_TEST

START_TEST(branches_of_a_capture_are_unordered)
{
    void *memory;
    assert_cuda(cudaMalloc(&memory, KIB));
    cudaStream_t side = new_blocking_stream(), stream = capturing(new_stream());
    mock_launch_write(stream, memory, KIB);
    assert_cuda(cudaStreamWaitEvent(side, recorded_on(stream), 0));
    mock_launch_write(side, memory, KIB);
    assert_violation(mock_launch_write(stream, memory, 1), "unordered");
}
END_TEST

static void destroy_and_call_cuda(void *destroyed)
{
    ++*(int *)destroyed;
    cudaDeviceSynchronize();
}

START_TEST(a_destructor_waits_for_every_copy_and_launch_and_may_not_call_cuda)
{
    int destroyed = 0;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaUserObject_t object;
    mock_defer_destructors();
    cudaStream_t stream = capturing(new_stream());
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaUserObjectCreate(&object, &destroyed, destroy_and_call_cuda, 1, cudaUserObjectNoDestructorSync));
    assert_cuda(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    mock_run_destructors();
    assert_cuda(cudaGraphLaunch(executable, stream));
    assert_cuda(cudaGraphExecDestroy(executable));
    mock_run_destructors();
    ck_assert_int_eq(destroyed, 0);
    mock_finish_work();
    assert_violation(mock_run_destructors(), "destructor");
    ck_assert_int_eq(destroyed, 1);
}
END_TEST

int main(void)
{
    return RUN_TESTS("mock kinds", virtual_memory_must_be_mapped_and_accessible_while_in_use,
                     advice_reaches_the_whole_page_and_lasts_until_unset,
                     a_graph_does_its_work_at_each_launch_even_on_freed_memory, branches_of_a_capture_are_unordered,
                     a_destructor_waits_for_every_copy_and_launch_and_may_not_call_cuda);
}
