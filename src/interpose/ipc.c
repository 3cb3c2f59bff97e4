/* CUDA IPC on pooled blocks. CUDA's handle stands for a whole region and opens at its base, which is right for the
 * block at the base, and for MPI libraries, which export the base and send an offset. Any other block gets a token: the
 * same 64 bytes, holding the region's handle and the block's offset. It refers to no shared state, so it works wherever
 * CUDA's handle does. The driver rejects a token, so an importer without libvram gets an error. */
#include "vram_adapters.h"

#include "api/pointers.h"
#include "base/hash.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

enum { HANDLE_BYTES = 64, OFFSET_UNIT = 256 };

/* A handle is a few small integers, and so mostly zero bytes, which the token leaves out. */
struct token {
    unsigned char magic[6];
    unsigned char nonzero_bytes[46];
    uint32_t offset; /* in OFFSET_UNIT */
    uint64_t nonzero_mask;
};

_Static_assert(sizeof(struct token) == HANDLE_BYTES, "a token replaces a handle");

static const unsigned char MAGIC[] = {0xFF, 'v', 'r', 'a', 'm', 0x81};

/* ---- Exporting */

/* The block's offset in its region, or 0 if `ptr` is in no block. */
static size_t find_offset(const void *ptr, void **region_base)
{
    struct vram_location found;
    if (!vram_has_started() || !vram_runtime_try_retain_layout())
        return 0;
    bool is_pooled = vram_locate_pointer(ptr, &found) == VRAM_IN_BLOCK;
    vram_runtime_release_layout();
    if (!is_pooled)
        return 0;
    *region_base = found.region_base;
    return (uintptr_t)found.block.pointer - (uintptr_t)found.region_base;
}

vram_port_answer vram_port_export(const void *ptr)
{
    return find_offset(ptr, &(void *){NULL}) ? VRAM_PORT_INVALID : VRAM_PORT_PASS_ON;
}

void *vram_port_get_region_base(const void *ptr)
{
    void *region_base = NULL;
    find_offset(ptr, &region_base);
    return region_base;
}

vram_port_answer vram_port_encode_handle(void *handle, const void *ptr)
{
    const unsigned char *bytes = handle;
    size_t offset = find_offset(ptr, &(void *){NULL}), count = 0;
    struct token token = {.offset = (uint32_t)(offset / OFFSET_UNIT)};
    memset(token.nonzero_bytes, 0xFF, sizeof token.nonzero_bytes);
    memcpy(token.magic, MAGIC, sizeof MAGIC);
    for (int i = 0; i < HANDLE_BYTES; i++) {
        if (bytes[i] && count < sizeof token.nonzero_bytes)
            token.nonzero_bytes[count] = bytes[i];
        count += bytes[i] != 0;
        token.nonzero_mask |= (uint64_t)(bytes[i] != 0) << i;
    }
    if (count > sizeof token.nonzero_bytes || (size_t)token.offset * OFFSET_UNIT != offset) {
        vram_warn(
            "The IPC handle of %p cannot also hold its offset of %zu bytes in its region. Run with VRAM_POOL=off, "
            "which gives each block its own region.",
            ptr, offset);
        return VRAM_PORT_INVALID;
    }
    memcpy(handle, &token, sizeof token);
    return VRAM_PORT_DONE;
}

/* ---- Importing. The driver counts the opens of a region; this table maps each block back to the region's base. */

static struct import {
    void *block;
    void *region_base;
    size_t open_count;
    UT_hash_handle hh;
} * imports; /* under the runtime's mutex */

size_t vram_port_decode_handle(void *handle)
{
    unsigned char *bytes = handle;
    struct token token;
    memcpy(&token, handle, sizeof token);
    if (memcmp(token.magic, MAGIC, sizeof MAGIC) != 0 ||
        (size_t)__builtin_popcountll(token.nonzero_mask) > sizeof token.nonzero_bytes)
        return 0;
    for (size_t i = 0, count = 0; i < HANDLE_BYTES; i++)
        bytes[i] = token.nonzero_mask >> i & 1 ? token.nonzero_bytes[count++] : 0;
    return (size_t)token.offset * OFFSET_UNIT;
}

void *vram_port_add_import(void *region_base, size_t offset)
{
    void *block = (char *)region_base + offset;
    struct import *import;
    if (!offset)
        return block;
    vram_runtime_lock_unchecked();
    HASH_FIND_PTR(imports, &block, import);
    if (!import && (import = calloc(1, sizeof *import))) {
        import->block = block;
        HASH_ADD_PTR(imports, block, import);
    }
    if (import) {
        import->region_base = region_base;
        import->open_count++;
    }
    vram_runtime_unlock(); // NOLINT(clang-analyzer-unix.Malloc): it loses track of uthash
    return block;
}

void *vram_port_remove_import(void *ptr)
{
    struct import *import;
    vram_runtime_lock_unchecked();
    HASH_FIND_PTR(imports, &ptr, import);
    void *region_base = import ? import->region_base : ptr;
    if (import && --import->open_count == 0) {
        HASH_DEL(imports, import);
        free(import);
    }
    vram_runtime_unlock();
    return region_base;
}
