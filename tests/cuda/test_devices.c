/* Discovery, contexts and copies on the cuda backend. */
#include "fixture.h"

static vram_gpu_info describe_gpu(int ordinal)
{
    vram_gpu_info gpu;
    assert_ok(vram_gpu_describe(ordinal, &gpu));
    return gpu;
}

static void assert_only_context(int expected)
{
    int count;
    assert_cuda(cudaGetDeviceCount(&count));
    for (int ordinal = 0; ordinal < count; ordinal++)
        ck_assert_int_eq(mock_has_context(ordinal), ordinal == expected);
}

static int get_cuda_device(void)
{
    int ordinal;
    assert_cuda(cudaGetDevice(&ordinal));
    return ordinal;
}

/* ---- Discovery */

START_TEST(visible_devices_are_renumbered_and_say_which_gpu_they_are)
{
    given_settings("MOCK_GPUS=4x12189M", "CUDA_VISIBLE_DEVICES=1,2");
    static const char *const names[] = {"gpu:0", "gpu:1", "cpu:0"};
    int count;
    assert_ok(vram_device_count(&count));
    ck_assert_int_eq(count, 3);
    for (int i = 0; i < count; i++) {
        vram_device *device;
        vram_device_info info;
        assert_ok(vram_device_get(i, &device));
        assert_ok(vram_device_describe(device, &info));
        assert_ok(vram_device_stats(device, &(vram_stats){0}));
        assert_ok(vram_trim(device));
        ck_assert_str_eq(info.name, names[i]);
        ck_assert_int_eq(info.in_host_memory, i == 2);
    }
    ck_assert(describe_gpu(0).card == 1 && describe_gpu(1).card == 2);
    ck_assert_str_eq(describe_gpu(1).uuid, "GPU-a25ca1ab-1e00-4000-8000-0123456789ab");
    assert_ok(vram_shutdown());
    assert_only_context(-1);
}
END_TEST

START_TEST(properties_come_from_the_gpu)
{
    given_settings("MOCK_GPUS=2G", "MOCK_COMPUTE=5.0x5");
    ck_assert(vram_gpu_available());
    vram_gpu_info gpu = describe_gpu(0);
    ck_assert_str_eq(gpu.name, "Mock GPU");
    ck_assert(gpu.compute_major == 5 && gpu.compute_minor == 0 && gpu.multiprocessors == 5 && !gpu.simulated);
    ck_assert_int_eq(gpu.cuda_cores, 640);
    ck_assert_uint_eq(gpu.total_bytes, 2 * GIB);
    assert_only_context(-1);
}
END_TEST

START_TEST(an_unknown_architecture_has_no_core_count)
{
    given_settings("MOCK_COMPUTE=99.0x100");
    ck_assert_int_eq(describe_gpu(0).cuda_cores, 0);
}
END_TEST

START_TEST(an_idle_gpus_free_memory_is_unknown_without_nvml)
{
    ck_assert_uint_eq(describe_gpu(0).free_bytes, VRAM_UNKNOWN_BYTES);
    ck_assert_uint_eq(get_current_stats().free_bytes, VRAM_UNKNOWN_BYTES);
    assert_only_context(-1);
}
END_TEST

START_TEST(nvml_is_matched_by_uuid_not_by_order)
{
    given_settings("MOCK_GPUS=3x8G", "MOCK_NVML=1", "CUDA_VISIBLE_DEVICES=GPU-a1,0",
                   "MOCK_OTHER_PROCESSES=0:1:1G:a,1:2:2G:b,2:3:3G:c");
    ck_assert_uint_eq(describe_gpu(0).free_bytes, 6 * GIB);
    ck_assert_uint_eq(describe_gpu(1).free_bytes, 7 * GIB);
    ck_assert_uint_eq(get_current_stats().free_bytes, 6 * GIB);
    ck_assert_int_eq(describe_gpu(0).card, -1);
    assert_only_context(-1);
}
END_TEST

static void assert_no_gpu(const char *setting, const char *cause)
{
    given_settings(setting);
    char *block;
    int count = -1;
    capture_stderr();
    ck_assert(!vram_gpu_available());
    assert_ok(vram_gpu_count(&count));
    ck_assert_int_eq(count, 0);
    assert_fails(vram_malloc(&block, 1), VRAM_ERR_NO_DEVICE, cause);
    assert_contains(vram_last_error(), "VRAM_SIMULATE");

    assert_ok(vram_set_soft_placement(true));
    captured_stderr();
    memset(malloc_block(KIB), 0, KIB);
    memset(malloc_block(KIB), 0, KIB);
    ck_assert_uint_eq(count_of(captured_stderr(), "cpu:0"), 1);
}

START_TEST(no_driver_is_named)
{
    assert_no_gpu("MOCK_DRIVER=none", "no NVIDIA driver");
}
END_TEST

START_TEST(an_old_driver_is_named)
{
    assert_no_gpu("MOCK_DRIVER=old", "too old");
}
END_TEST

START_TEST(the_stub_driver_is_named)
{
    assert_no_gpu("MOCK_DRIVER=stub", "stub");
}
END_TEST

START_TEST(a_driver_that_does_not_match_is_named)
{
    assert_no_gpu("MOCK_DRIVER=mismatched", "unsupported display driver");
}
END_TEST

START_TEST(hiding_every_gpu_is_named)
{
    assert_no_gpu("CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES");
}
END_TEST

START_TEST(simulating_calls_no_cuda)
{
    given_settings("VRAM_SIMULATE=2x1G");
    ck_assert(vram_gpu_available());
    assert_ok(vram_free_async(malloc_block(MIB), cudaStreamPerThread));
    assert_ok(vram_shutdown());
    ck_assert_uint_eq(mock_count_calls(NULL), 0);
}
END_TEST

/* ---- Contexts */

START_TEST(allocating_elsewhere_creates_one_context_and_keeps_the_current_device)
{
    given_settings("MOCK_GPUS=3x1G", "VRAM_TRACE=2", "VRAM_TRACE_FILE=log", "VRAM_DEBUG=nan,guard");
    char *block, text[8] = "a text";
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = MIB, .device = device_named("gpu:1")}));
    ck_assert_int_eq(mock_get_device(block), 1);
    assert_ok(vram_copy(block, text, sizeof text));
    assert_ok(vram_copy(text, block, sizeof text));
    assert_ok(vram_free_async(block, cudaStreamPerThread));
    assert_ok(vram_trim(device_named("gpu:1")));
    assert_only_context(1);
    ck_assert(get_cuda_device() == 0 && mock_get_context_depth() == 0);
    assert_ok(vram_shutdown());
    assert_only_context(-1);
}
END_TEST

START_TEST(the_default_device_follows_cuda_set_device)
{
    given_settings("MOCK_GPUS=3x1G", "VRAM_PARTITIONS=;64M,64M");
    for (int ordinal = 2; ordinal >= 0; ordinal--) {
        assert_cuda(cudaSetDevice(ordinal));
        ck_assert_int_eq(mock_get_device(malloc_block(KIB)), ordinal);
        assert_ok(vram_device_push(device_named("gpu:2")));
        ck_assert_int_eq(mock_get_device(malloc_block(KIB)), 1);
        assert_ok(vram_device_pop());
        ck_assert_int_eq(get_cuda_device(), ordinal);
    }
}
END_TEST

START_TEST(a_partitions_name_resolves_on_the_current_gpu)
{
    given_settings("MOCK_GPUS=2x1G", "VRAM_PARTITIONS=flow=64M,chem=64M");
    assert_cuda(cudaSetDevice(1));
    ck_assert_ptr_eq(device_named("chem"), device_named("gpu:3"));
    ck_assert_ptr_eq(device_named("cuda:1"), device_named("gpu:2"));
}
END_TEST

START_TEST(a_hidden_current_gpu_names_the_fix)
{
    given_settings("MOCK_GPUS=3x1G", "VRAM_VISIBLE_GPUS=2");
    char *block;
    ck_assert_int_eq(cudaSetDevice(0), cudaSuccess);
    assert_fails(vram_malloc(&block, KIB), VRAM_ERR_NO_DEVICE, "cudaSetDevice");
    assert_ok(vram_device_push(device_named("gpu:0")));
    ck_assert_int_eq(mock_get_device(malloc_block(KIB)), 2);
}
END_TEST

/* ---- Copies */

static char *malloc_on_device(const char *name, size_t bytes)
{
    char *block;
    assert_ok(vram_allocate(&block, &(vram_request){.bytes = bytes, .device = device_named(name)}));
    return block;
}

START_TEST(data_is_copied_between_any_two_devices)
{
    given_settings("MOCK_GPUS=3x1G", "VRAM_PARTITIONS=;64M,64M");
    char synchronous[64], sent[64], received[64];
    char *devices_to_test[] = {synchronous, malloc_on_device("cpu:0", 64), malloc_on_device("gpu:1", 64),
                               malloc_on_device("gpu:2", 64), malloc_on_device("gpu:3", 64)};
    for (int pair = 0; pair < 25; pair++) {
        char *from = devices_to_test[pair / 5], *to = devices_to_test[pair % 5];
        if (from == synchronous || to == synchronous || from == to)
            continue;
        memset(sent, pair, sizeof sent);
        assert_ok(vram_copy(from, sent, 64));
        assert_ok(vram_copy(to, from, 64));
        ck_assert(!mock_is_pending(from, 64) && !mock_is_pending(to, 64));
        assert_ok(vram_copy(received, to, 64));
        ck_assert_mem_eq(received, sent, 64);
    }
    ck_assert(!mock_has_context(0) && mock_get_context_depth() == 0);
}
END_TEST

START_TEST(a_copy_follows_the_default_streams_of_both_ends)
{
    given_settings("MOCK_GPUS=2x1G");
    char *from = malloc_on_device("gpu:1", KIB), *to = malloc_on_device("gpu:0", KIB),
         *host = malloc_on_device("cpu:0", KIB);
    mock_launch_write(cudaStreamLegacy, from, KIB);
    mock_launch_write(cudaStreamPerThread, to, KIB);
    assert_ok(vram_copy(to, from, KIB));
    mock_launch_write(cudaStreamLegacy, from, KIB);
    assert_ok(vram_copy(host, from, KIB));
}
END_TEST

START_TEST(the_source_of_a_move_may_be_freed_and_reused_at_once)
{
    given_settings("MOCK_GPUS=2x1G", "VRAM_LIMIT=4M");
    cudaStream_t stream = new_stream();
    char *source = malloc_block(4 * MIB), *moved, *same;
    assert_cuda(cudaMemset(source, 9, 4 * MIB));
    assert_ok(vram_ensure_on(&moved, source, device_named("gpu:1")));
    assert_ok(vram_free_async(source, stream));
    malloc_and_write(4 * MIB, stream);
    ck_assert(mock_get_device(moved) == 1 && is_filled(moved, 9, 4 * MIB));
    assert_ok(vram_ensure_on(&same, moved, device_named("gpu:1")));
    ck_assert_ptr_eq(same, moved);
}
END_TEST

START_TEST(a_copy_past_a_block_never_reaches_cuda)
{
    char *block = malloc_block(1000), host[1024];
    ck_assert_int_ne(vram_copy(host, block + 1, 1000), VRAM_OK);
    ck_assert_int_ne(vram_copy(block, host, 1001), VRAM_OK);
    ck_assert_uint_eq(mock_count_calls("cudaMemcpy"), 0);
}
END_TEST

int main(void)
{
    return RUN_TESTS("devices", visible_devices_are_renumbered_and_say_which_gpu_they_are, properties_come_from_the_gpu,
                     an_unknown_architecture_has_no_core_count, an_idle_gpus_free_memory_is_unknown_without_nvml,
                     nvml_is_matched_by_uuid_not_by_order, no_driver_is_named, an_old_driver_is_named,
                     the_stub_driver_is_named, a_driver_that_does_not_match_is_named, hiding_every_gpu_is_named,
                     simulating_calls_no_cuda, allocating_elsewhere_creates_one_context_and_keeps_the_current_device,
                     the_default_device_follows_cuda_set_device, a_partitions_name_resolves_on_the_current_gpu,
                     a_hidden_current_gpu_names_the_fix, data_is_copied_between_any_two_devices,
                     a_copy_follows_the_default_streams_of_both_ends,
                     the_source_of_a_move_may_be_freed_and_reused_at_once, a_copy_past_a_block_never_reaches_cuda);
}
