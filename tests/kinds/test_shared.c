/* Pinned and managed memory. The CPU may use a block at once, so nothing may be pending on it. */
#include "kinds.h"
#include "vram_adapters.h"

#include "memory/cgroups.h"

#include <unistd.h>

static const char *const both_kinds[] = {"pinned:0", "managed:0"};

static char *idle_block(const char *device, size_t bytes, uint32_t flags, cudaStream_t stream)
{
    char *block;
    vram_request request = {.bytes = bytes, .device = device_named(device), .flags = flags, .stream = stream};
    assert_ok(vram_allocate(&block, &request));
    require(!mock_is_pending(block, bytes));
    return block;
}

static enum cudaMemoryType type_of(const void *block)
{
    struct cudaPointerAttributes attributes;
    assert_cuda(cudaPointerGetAttributes(&attributes, block));
    return attributes.type;
}

static void given_limits_of_one_block(void)
{
    given_settings("MOCK_GPUS=3x1G", "VRAM_PINNED_LIMIT=2M", "VRAM_MANAGED_LIMIT=2M");
}

START_TEST(each_kind_is_a_device_outside_the_list)
{
    char *pinned, *managed;
    int count;
    vram_pointer_info info;
    vram_device_info device;
    given_settings("MOCK_GPUS=2x1G", "VRAM_PARTITIONS=1M,1M");
    assert_cuda(cudaSetDevice(1));
    assert_ok(vram_malloc_pinned(&pinned, 100));
    assert_ok(vram_malloc_managed(&managed, 100));
    ck_assert(type_of(pinned) == cudaMemoryTypeHost && type_of(managed) == cudaMemoryTypeManaged);
    ck_assert(!mock_has_context(0));

    assert_ok(vram_pointer_describe(managed + 99, &info));
    assert_ok(vram_device_describe(info.device, &device));
    ck_assert_str_eq(device.name, "managed:1");
    ck_assert(device.id == -4 && device.cuda_ordinal == 1 && device.in_host_memory);
    ck_assert_uint_eq(stats_of("pinned:0").live_bytes, 100);
    assert_ok(vram_device_count(&count));
    ck_assert_int_eq(count, 5);
    assert_fails(vram_device_find("pinned:1", &info.device), VRAM_ERR_NO_DEVICE, "Pinned memory is pinned:0");
    assert_fails(vram_device_find("managed:2", &info.device), VRAM_ERR_NO_DEVICE, "from 0 to 1");

    assert_fails(vram_shutdown(), VRAM_ERR_BUSY, "pinned:0");
    assert_ok(vram_free(pinned));
    assert_ok(vram_free(managed));
    ck_assert(!mock_has_context(0));
    assert_ok(vram_shutdown());
    ck_assert(type_of(pinned) == cudaMemoryTypeUnregistered && mock_count_retained_contexts() == 0);
}
END_TEST

START_TEST(with_no_gpu_requests_fail_or_use_soft_placement)
{
    char *block;
    given_settings("CUDA_VISIBLE_DEVICES=");
    capture_stderr();
    assert_fails(vram_malloc_pinned(&block, 1), VRAM_ERR_NO_DEVICE, "CUDA_VISIBLE_DEVICES");
    assert_ok(vram_set_soft_placement(true));
    assert_ok(vram_malloc_managed(&block, 1));
    ck_assert_uint_eq(stats_of("cpu:0").live_blocks, 1);
}
END_TEST

START_TEST(a_large_block_pins_what_was_asked_for)
{
    char *block;
    size_t bytes = 2 * GIB / 5 * 51;
    given_settings("VRAM_SIMULATE=on", "VRAM_PINNED_LIMIT=64G");
    assert_ok(vram_malloc_pinned(&block, bytes));
    ck_assert_uint_lt(stats_of("pinned:0").reserved_bytes - bytes, 2 * MIB);
}
END_TEST

START_TEST(a_block_under_a_pending_copy_is_not_reused_even_on_its_stream)
{
    given_limits_of_one_block();
    char *target = malloc_block(2 * MIB);
    const cudaStream_t streams[] = {new_stream(), cudaStreamLegacy, cudaStreamPerThread};
    for (int i = 0; i < 12; i++) {
        cudaStream_t stream = streams[i / 2 % 3];
        char *block = idle_block(both_kinds[i / 6], 2 * MIB, VRAM_ASYNC, stream);
        assert_cuda(cudaMemcpyAsync(target, block, 2 * MIB, cudaMemcpyDefault, stream));
        assert_ok(vram_free_async(block, stream));
        assert_ok(vram_free(idle_block(both_kinds[i / 6], 2 * MIB, i % 2 ? VRAM_ASYNC : 0, i % 2 ? stream : NULL)));
    }
}
END_TEST

START_TEST(the_default_stream_promise_does_not_cover_the_cpu)
{
    given_limits_of_one_block();
    assert_ok(vram_set_default_stream_only(true));
    assert_ok(vram_device_push(device_named("pinned:0")));
    for (int i = 0; i < 3; i++) {
        char *block = malloc_block(2 * MIB);
        require(!mock_is_pending(block, 2 * MIB));
        mock_launch_write(NULL, block, 2 * MIB);
        assert_ok(vram_free(block));
    }
}
END_TEST

START_TEST(a_free_covers_any_gpu_and_starts_none)
{
    given_limits_of_one_block();
    given_settings("VRAM_VISIBLE_GPUS=0,1");
    for (int i = 0; i < 6; i++) {
        char *block = idle_block(both_kinds[i / 3], 2 * MIB, 0, NULL);
        assert_cuda(cudaSetDevice(2));
        cudaStream_t stream = i % 3 == 2 ? cudaStreamLegacy : new_stream();
        mock_launch_write(stream, block, 2 * MIB);
        if (stream != cudaStreamLegacy)
            assert_cuda(cudaSetDevice(0));
        assert_ok(i % 3 ? vram_free_async(block, stream) : vram_free(block));
        assert_cuda(cudaSetDevice(0));
        assert_ok(vram_free(idle_block(both_kinds[i / 3], 2 * MIB, 0, NULL)));
    }
    ck_assert(!mock_has_context(1));
}
END_TEST

START_TEST(short_lived_streams_of_several_gpus_may_all_free)
{
    given_settings("MOCK_GPUS=2x1G");
    for (int i = 0; i < 240; i++) {
        assert_cuda(cudaSetDevice(i / 60 % 2));
        cudaStream_t stream = new_stream();
        char *block = idle_block(both_kinds[i / 120], KIB, 0, NULL);
        mock_launch_write(stream, block, KIB);
        assert_ok(vram_free_async(block, stream));
        assert_cuda(cudaStreamSynchronize(stream));
        assert_cuda(cudaStreamDestroy(stream));
    }
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_count_events(), 0);
}
END_TEST

START_TEST(staging_buffers_are_reused_with_no_wait_once_their_copies_finish)
{
    const cudaStream_t streams[] = {new_stream(), cudaStreamLegacy};
    for (int step = 0; step < 200; step++) {
        char *block = idle_block("pinned:0", 4 * MIB, 0, NULL);
        mock_launch_write(streams[step / 100], block, 4 * MIB);
        assert_ok(vram_free_async(block, streams[step / 100]));
        if (step % 3 == 2)
            mock_finish_work();
    }
    ck_assert_uint_eq(count_host_waits() + mock_count_calls("cudaFreeHost"), 0);
    ck_assert_uint_le(stats_of("pinned:0").peak_reserved_bytes, 16 * MIB);
}
END_TEST

START_TEST(each_has_a_limit_of_its_own)
{
    char *block;
    given_settings("VRAM_LIMIT=1M", "VRAM_PINNED_LIMIT=4M", "VRAM_MANAGED_LIMIT=50%", "MOCK_GPUS=1G");
    capture_stderr();
    assert_ok(vram_malloc_pinned(&block, 4 * MIB));
    assert_fails(vram_malloc_pinned(&block, 1), VRAM_ERR_OUT_OF_MEMORY, "pinned:0");
    assert_contains(captured_stderr(), "VRAM_PINNED_LIMIT");
    assert_ok(vram_malloc_managed(&block, 512 * MIB));
    assert_fails(vram_malloc_managed(&block, 1), VRAM_ERR_OUT_OF_MEMORY, "managed:0");
    assert_contains(captured_stderr(), "VRAM_MANAGED_LIMIT");
    malloc_block(MIB);
}
END_TEST

START_TEST(no_limit_lets_it_pin_more_than_the_host_can_spare)
{
    char *block;
    struct vram_host_capacity room = vram_read_host_capacity("");
    given_settings("VRAM_PINNED_LIMIT=100%");
    capture_stderr();
    assert_fails(vram_malloc_pinned(&block, room.total_bytes / 32 * 31), VRAM_ERR_OUT_OF_MEMORY, "cgroup");
    ck_assert_uint_eq(mock_count_calls("cudaMallocHost"), 0);
}
END_TEST

START_TEST(managed_memory_may_exceed_the_gpu)
{
    char *block;
    given_settings("MOCK_GPUS=512M");
    assert_ok(vram_malloc_managed(&block, 600 * MIB));
}
END_TEST

static void advise(const void *block, size_t bytes, enum cudaMemoryAdvise advice, int processor)
{
#if CUDART_VERSION >= 13000
    struct cudaMemLocation where = {.type = processor < 0 ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice,
                                    .id = processor};
    assert_cuda(cudaMemAdvise(block, bytes, advice, where));
#else
    assert_cuda(cudaMemAdvise(block, bytes, advice, processor));
#endif
}

START_TEST(advice_reaches_no_neighbour_and_no_later_owner)
{
    given_limits_of_one_block();
    char *advised = idle_block("managed:0", 100, 0, NULL), *neighbour = idle_block("managed:0", 100, 0, NULL);
    ck_assert_uint_eq((uintptr_t)advised % (size_t)sysconf(_SC_PAGESIZE), 0);
    advise(advised, 100, cudaMemAdviseSetReadMostly, 0);
    advise(advised, 100, cudaMemAdviseSetPreferredLocation, 1);
    for (int processor = cudaCpuDeviceId; processor < 3; processor++)
        advise(advised, 100, cudaMemAdviseSetAccessedBy, processor);
    ck_assert(!mock_has_advice(neighbour, 100));
    assert_ok(vram_free_and_wait_at(advised, NULL, 0));
    ck_assert_ptr_eq(idle_block("managed:0", 100, 0, NULL), advised);
    ck_assert(!mock_has_advice(advised, 100));
}
END_TEST

START_TEST(a_gpu_without_concurrent_access_is_not_named_in_advice)
{
    given_settings("MOCK_CONCURRENT=0");
    assert_ok(vram_free(idle_block("managed:0", 100, VRAM_ZERO, NULL)));
}
END_TEST

START_TEST(zeros_and_the_debug_modes_are_finished_on_return)
{
    given_limits_of_one_block();
    given_settings("VRAM_DEBUG=nan,guard");
    capture_stderr();
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 2; i++) {
        char *block = idle_block(both_kinds[i], MIB, VRAM_ASYNC, stream);
        ck_assert(is_filled(block, 0xFF, MIB));
        mock_launch_write(stream, block, MIB);
        assert_ok(vram_free_async(block, stream));
        block = idle_block(both_kinds[i], MIB, VRAM_ASYNC | VRAM_ZERO, stream);
        ck_assert(is_filled(block, 0, MIB));
        block[MIB] = 1;
        assert_fails(vram_free(block), VRAM_ERR_OVERRUN, "past the end");
    }
}
END_TEST

START_TEST(copies_follow_the_default_stream_between_all_kinds)
{
    char *pinned, *managed, *device, *other, text[8];
    given_settings("MOCK_GPUS=2x1G");
    assert_ok(vram_malloc_pinned(&pinned, sizeof text));
    memcpy(pinned, "payload", sizeof text);
    assert_ok(vram_copy_to(&device, pinned, device_named("gpu:1")));
    assert_ok(vram_copy_to(&managed, device, device_named("managed:0")));
    assert_ok(vram_copy_to(&other, managed, device_named("managed:1")));
    mock_launch_write(NULL, managed, sizeof text);
    assert_ok(vram_copy(text, managed, sizeof text));
    ck_assert(!mock_is_pending(managed, sizeof text));
    ck_assert_str_eq(text, "payload");
    ck_assert_str_eq(other, "payload");
}
END_TEST

START_TEST(a_graph_keeps_a_pinned_block_and_never_reuses_it)
{
    mock_defer_destructors();
    cudaStream_t stream = capturing(new_stream());
    char *first = idle_block("pinned:0", KIB, VRAM_ASYNC | VRAM_GRAPH | VRAM_ZERO, stream);
    mock_launch_write(stream, first, KIB);
    assert_ok(vram_free_async(first, stream));
    char *second = idle_block("pinned:0", KIB, VRAM_ASYNC | VRAM_GRAPH, stream);
    ck_assert_ptr_ne(first, second);
    assert_ok(vram_free_async(second, stream));
    destroy_and_wait_for_end(end_capture(stream));
    assert_ok(vram_shutdown());
}
END_TEST

int main(void)
{
    return RUN_TESTS(
        "pinned and managed", each_kind_is_a_device_outside_the_list, with_no_gpu_requests_fail_or_use_soft_placement,
        a_large_block_pins_what_was_asked_for, a_block_under_a_pending_copy_is_not_reused_even_on_its_stream,
        the_default_stream_promise_does_not_cover_the_cpu, a_free_covers_any_gpu_and_starts_none,
        staging_buffers_are_reused_with_no_wait_once_their_copies_finish, each_has_a_limit_of_its_own,
        no_limit_lets_it_pin_more_than_the_host_can_spare, managed_memory_may_exceed_the_gpu,
        advice_reaches_no_neighbour_and_no_later_owner, a_gpu_without_concurrent_access_is_not_named_in_advice,
        zeros_and_the_debug_modes_are_finished_on_return, copies_follow_the_default_stream_between_all_kinds,
        a_graph_keeps_a_pinned_block_and_never_reuses_it, short_lived_streams_of_several_gpus_may_all_free);
}
