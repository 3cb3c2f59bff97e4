/* Two real processes share pooled blocks. It is built for the hooks, for the link wrapper alone, and for both. */
#include "fixture.h"

#include "support/streams.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK_COUNT = 6, BLOCK_BYTES = 3 * KIB };

static struct exported_block {
    cudaIpcMemHandle_t handle;
    size_t offset; /* that the importer adds */
} exported[BLOCK_COUNT];

static char *blocks[BLOCK_COUNT];

static char read_byte(const void *address)
{
    char byte = -1;
    assert_cuda(cudaMemcpy(&byte, address, 1, cudaMemcpyDeviceToHost));
    return byte;
}

/* Block N holds the byte N + 1. The importer is forked before CUDA is initialized. */
static void run_exporter_and_importer(void (*export_block)(struct exported_block *out, char *block),
                                      void (*import_blocks)(void))
{
    int ends[2], status = -1;
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    bool is_importer = fork() == 0;
    close(ends[!is_importer]);
    given_a_gpu("VRAM_POOL=on", "VRAM_TRACE=0");
    if (is_importer) {
        ck_assert_int_eq(recv(ends[1], exported, sizeof exported, MSG_WAITALL), sizeof exported);
        import_blocks();
        _exit(0);
    }
    for (int i = 0; i < BLOCK_COUNT; i++) {
        assert_cuda(cudaMalloc((void **)&blocks[i], BLOCK_BYTES));
        assert_cuda(cudaMemset(blocks[i], i + 1, BLOCK_BYTES));
        export_block(&exported[i], blocks[i]);
    }
    ck_assert(vram_owns(blocks[0]) && mock_count_calls("cudaMalloc") == 1);
    ck_assert_int_eq(write(ends[0], exported, sizeof exported), sizeof exported);
    ck_assert(wait(&status) > 0 && status == 0);
}

static void export_pointer(struct exported_block *out, char *block)
{
    assert_cuda(cudaIpcGetMemHandle(&out->handle, block));
}

/* CUDA's handle of an interior pointer opens at the start of the allocation. */
static void export_interior_pointer(struct exported_block *out, char *block)
{
    assert_cuda(cudaIpcGetMemHandle(&out->handle, block + KIB));
}

static void export_base_and_offset(struct exported_block *out, char *block)
{
    CUdeviceptr base;
    assert_driver(cuMemGetAddressRange(&base, NULL, (CUdeviceptr)block));
    assert_cuda(cudaIpcGetMemHandle(&out->handle, (void *)base));
    out->offset = (CUdeviceptr)block - base;
}

/* Each is opened twice, and stays mapped until its own last close, whatever else of its region is closed. */
static void check_and_overwrite_blocks(void)
{
    char *opened[BLOCK_COUNT], *again;
    for (int i = 0; i < BLOCK_COUNT; i++) {
        assert_cuda(cudaIpcOpenMemHandle((void **)&opened[i], exported[i].handle, cudaIpcMemLazyEnablePeerAccess));
        assert_cuda(cudaIpcOpenMemHandle((void **)&again, exported[i].handle, cudaIpcMemLazyEnablePeerAccess));
        ck_assert_ptr_eq(again, opened[i]);
        assert_cuda(cudaIpcCloseMemHandle(again));
    }
    for (int i = 0; i < BLOCK_COUNT; i++) {
        char *block = opened[i] + exported[i].offset;
        ck_assert(read_byte(block) == i + 1 && read_byte(block + BLOCK_BYTES - 1) == i + 1);
        assert_cuda(cudaMemset(block, 100 + i, BLOCK_BYTES));
        assert_cuda(cudaIpcCloseMemHandle(opened[i]));
    }
    for (int i = 0; i < BLOCK_COUNT; i++)
        ck_assert_int_eq(cudaIpcCloseMemHandle(opened[i]), cudaErrorInvalidValue);
}

static void assert_blocks_are_shared(void (*export_block)(struct exported_block *out, char *block))
{
    run_exporter_and_importer(export_block, check_and_overwrite_blocks);
    for (int i = 0; i < BLOCK_COUNT; i++) {
        ck_assert_int_eq(read_byte(blocks[i]), 100 + i);
        assert_cuda(cudaFree(blocks[i]));
    }
    assert_ok(vram_trim(NULL)); /* a violation if the importer had left the region open */
}

START_TEST(every_block_opens_at_its_own_address)
{
    assert_blocks_are_shared(export_pointer);
}
END_TEST

START_TEST(interior_pointer_opens_at_its_block)
{
    assert_blocks_are_shared(export_interior_pointer);
}
END_TEST

START_TEST(base_and_offset_reach_the_block)
{
    assert_blocks_are_shared(export_base_and_offset);
}
END_TEST

static void open_without_libvram(void)
{
    __typeof__(&cudaIpcOpenMemHandle) open_handle = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cudaIpcOpenMemHandle");
    int opened_count = 0;
    for (int i = 0; i < BLOCK_COUNT; i++) {
        void *block;
        if (open_handle(&block, exported[i].handle, cudaIpcMemLazyEnablePeerAccess) == cudaSuccess && ++opened_count)
            ck_assert_int_eq(read_byte(block), i + 1);
    }
    ck_assert_int_eq(opened_count, 1); /* the block at the region's base */
}

START_TEST(importer_without_libvram_gets_an_error_and_never_another_block)
{
    run_exporter_and_importer(export_pointer, open_without_libvram);
}
END_TEST

START_TEST(handle_survives_encoding_unless_it_has_too_few_zeros)
{
    uint64_t seed = 1;
    given_a_gpu("VRAM_POOL=on", "VRAM_TRACE=0");
    for (int i = 0; i < 2; i++)
        assert_cuda(cudaMalloc((void **)&blocks[i], BLOCK_BYTES));
    for (int nonzero_count = 0; nonzero_count <= 64; nonzero_count++) {
        unsigned char original[64] = {0}, handle[64];
        for (int i = 0; i < nonzero_count; i++)
            original[(i * 37 + nonzero_count) % 64] = (unsigned char)(1 + next_random(&seed) % 255);
        memcpy(handle, original, sizeof handle);
        ck_assert_uint_eq(vram_port_decode_handle(handle), 0);
        bool is_encoded = vram_port_encode_handle(handle, blocks[1]) == VRAM_PORT_DONE;
        ck_assert(is_encoded == (nonzero_count <= 46));
        ck_assert_uint_eq(vram_port_decode_handle(handle), is_encoded ? blocks[1] - blocks[0] : 0);
        ck_assert_mem_eq(handle, original, sizeof handle);
    }
    assert_contains(captured_stderr(), "VRAM_POOL=off");
}
END_TEST

int main(void)
{
    return RUN_TESTS("IPC", every_block_opens_at_its_own_address, interior_pointer_opens_at_its_block,
                     base_and_offset_reach_the_block, handle_survives_encoding_unless_it_has_too_few_zeros,
                     importer_without_libvram_gets_an_error_and_never_another_block);
}
