#include "api_sequence_state.h"

enum { MANY_STREAMS = 20 };

static cudaStream_t streams[MANY_STREAMS];

void prepare_api_sequence(void)
{
    given_settings("MOCK_GPUS=2x1G", "MOCK_NVML=1");
    capture_stderr();
    assert_ok(vram_set_limit(VRAM_ALL_GPUS, SEQUENCE_LIMIT));
    assert_ok(vram_set_partitions(1, (size_t[]){2 * MIB, 2 * MIB}, NULL, 2));
    for (int i = 0; i < MANY_STREAMS; i++)
        streams[i] = new_stream();
}

/* The slot for the next allocation. It does not start as NULL, since a failure has to make it so. */
static char **next_slot(void)
{
    require(block_count < MAX_BLOCKS);
    blocks[block_count] = (char *)&blocks;
    return &blocks[block_count];
}

/* Returns the slot's number. */
static size_t keep(vram_status status, cudaStream_t stream, size_t bytes)
{
    char *block = blocks[block_count];
    require(check_result(status) == (block != NULL));
    if (block && mock_get_device(block) >= 0)
        mock_launch_write(stream, block, bytes);
    return block_count++;
}

static size_t synchronous(size_t bytes)
{
    return keep(vram_malloc(next_slot(), bytes), streams[0], bytes);
}

static size_t ordered(size_t bytes, cudaStream_t stream)
{
    return keep(vram_malloc_async(next_slot(), bytes, stream), stream, bytes);
}

static void forget_if_freed(size_t slot, vram_status status)
{
    if (check_result(status) || !vram_owns(blocks[slot]))
        blocks[slot] = NULL;
}

static void free_block_at(size_t slot)
{
    forget_if_freed(slot, vram_free(blocks[slot]));
}

static void free_block_async_at(size_t slot, cudaStream_t stream)
{
    forget_if_freed(slot, vram_free_async(blocks[slot], stream));
}

static vram_device *find(const char *name)
{
    vram_device *device = NULL;
    return check_result(vram_device_find(name, &device)) ? device : NULL;
}

static void call_discovery(void)
{
    check_result(vram_gpu_count(&(int){0}));
    check_result(vram_gpu_describe(1, &(vram_gpu_info){0}));
    check_result(vram_device_count(&(int){0}));
    check_result(vram_device_describe(NULL, &(vram_device_info){0}));
}

static void make_synchronous_calls(void)
{
    bool tagged = check_result(vram_tag_push("tour"));
    free_block_at(synchronous(3 * MIB));
    free_block_at(synchronous(3 * MIB));
    size_t matrix = keep(vram_malloc_matrix(next_slot(), 30, 40, VRAM_FLOAT), streams[0], 4800);
    size_t rows = keep(vram_malloc_pitch(next_slot(), &(size_t){0}, 100, 10), streams[0], 5120);
    vram_request request = {.bytes = 5000, .alignment = 4096, .tag = "aligned", .flags = VRAM_ZERO};
    free_block_at(keep(vram_allocate(next_slot(), &request), streams[0], 5000));
    check_result(vram_mark("step"));
    check_result(vram_dump("/dev/null"));
    free_block_at(matrix);
    free_block_at(rows);
    if (tagged)
        check_result(vram_tag_pop());
}

static void make_async_calls(void)
{
    size_t left = ordered(2 * MIB, streams[1]), right = ordered(2 * MIB, cudaStreamLegacy);
    free_block_async_at(left, streams[1]);
    free_block_async_at(right, cudaStreamLegacy);
    free_block_async_at(ordered(4 * MIB, cudaStreamPerThread), cudaStreamPerThread);
    for (int i = 0; i < MANY_STREAMS; i++)
        free_block_async_at(ordered(KIB, streams[i]), streams[i]);
}

static void use_other_devices(void)
{
    static char host[KIB];
    vram_device *other = find("gpu:2"), *cpu = find("cpu:0");
    if (!other || !cpu || !check_result(vram_device_push(other)))
        return;
    size_t source = keep(vram_malloc(next_slot(), KIB), cudaStreamLegacy, KIB);
    check_result(vram_device_pop());
    if (blocks[source]) {
        check_result(vram_pointer_describe(blocks[source] + 1, &(vram_pointer_info){0}));
        check_result(vram_copy(blocks[source], host, KIB));
        free_block_at(keep(vram_copy_to(next_slot(), blocks[source], NULL), streams[0], KIB));
        free_block_at(keep(vram_ensure_on(next_slot(), blocks[source], cpu), NULL, KIB));
    }
    free_block_at(source);
}

static void exceed_limit(void)
{
    char *has_failed;
    size_t max_value = synchronous(7 * MIB);
    require(vram_malloc(&has_failed, 9 * MIB) != VRAM_OK && !has_failed);
    free_block_at(max_value);
    check_result(vram_trim(NULL));
    check_result(vram_device_stats(NULL, &(vram_stats){0}));
    check_result(vram_reset_peaks(NULL));
}

int run_api_sequence(void)
{
    failures = 0;
    block_count = 0;
    call_discovery();
    make_synchronous_calls();
    make_async_calls();
    use_other_devices();
    exceed_limit();
    return failures;
}

void finish_api_sequence(void)
{
    for (size_t slot = 0; slot < block_count; slot++)
        assert_ok(vram_free(blocks[slot]));
}
