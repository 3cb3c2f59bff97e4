/* Machines that differ from a synchronous GPU: containers, MIG, integrated GPUs and new architectures. */
#include "fixture.h"

static const char *get_oom_report_in_container(size_t own_bytes, const char *other_processes)
{
    char *block;
    given_settings("MOCK_MACHINE=container", "MOCK_GPUS=16G", "MOCK_NVML=1", other_processes);
    malloc_block(own_bytes);
    capture_stderr();
    assert_fails(vram_malloc(&block, 9 * GIB), VRAM_ERR_OUT_OF_MEMORY, "outside");
    return captured_stderr();
}

START_TEST(in_a_container_the_process_is_not_listed_as_another)
{
    const char *explanation =
        get_oom_report_in_container(2 * GIB, "MOCK_OTHER_PROCESSES=0:4242:7G:big,0:4343:1G:small");
    assert_contains(explanation, "in pid 4242\n");
    assert_contains(explanation, "in pid 4343\n");
    ck_assert_uint_eq(count_of(explanation, " in pid "), 2);
}
END_TEST

START_TEST(in_a_container_a_process_of_similar_size_is_marked_as_ambiguous)
{
    const char *explanation =
        get_oom_report_in_container(4 * GIB, "MOCK_OTHER_PROCESSES=0:4242:4200M:twin,0:4343:1G:small");
    ck_assert_uint_eq(count_of(explanation, "unless that is this process"), 2);
    assert_contains(explanation, "in pid 4343\n");
}
END_TEST

START_TEST(a_mig_instance_has_the_uuid_that_nvml_knows)
{
    vram_gpu_info gpu;
    given_settings("MOCK_MACHINE=mig", "MOCK_GPUS=5G", "MOCK_NVML=1", "MOCK_OTHER_PROCESSES=0:1:1G:a");
    assert_ok(vram_gpu_describe(0, &gpu));
    ck_assert_str_eq(gpu.uuid, "MIG-a05ca1ab-1e00-4000-8000-0123456789ab");
    ck_assert_uint_eq(gpu.free_bytes, 4 * GIB);
}
END_TEST

START_TEST(on_an_integrated_gpu_the_page_cache_is_free)
{
    given_settings("MOCK_MACHINE=integrated", "MOCK_GPUS=64M", "MOCK_CONTEXT=0",
                   "MOCK_OTHER_PROCESSES=0:1:50M:the page cache");
    malloc_block(2 * MIB);
    ck_assert_uint_eq(get_current_stats().free_bytes, 62 * MIB);
}
END_TEST

START_TEST(compute_capability_10_7_has_a_core_count)
{
    vram_gpu_info gpu;
    given_settings("MOCK_COMPUTE=10.7x10");
    assert_ok(vram_gpu_describe(0, &gpu));
    ck_assert_int_eq(gpu.cuda_cores, 1280);
}
END_TEST

int main(void)
{
    return RUN_TESTS("machines", in_a_container_the_process_is_not_listed_as_another,
                     in_a_container_a_process_of_similar_size_is_marked_as_ambiguous,
                     a_mig_instance_has_the_uuid_that_nvml_knows, on_an_integrated_gpu_the_page_cache_is_free,
                     compute_capability_10_7_has_a_core_count);
}
