/* The record of allocations, for memory.c and ipc.c. model.h has what the other files need of it. */
#pragma once

#include "model.h"

#include <sys/types.h>

#pragma GCC visibility push(hidden)

enum kind { DEVICE, STREAM_ORDERED, MANAGED, PINNED, REGISTERED, VIRTUAL, IMPORTED };

struct allocation {
    uintptr_t start, end;
    char *mapping, *contents;
    enum kind kind;
    int ordinal;
    const struct CUctx_st *created_context; /* that owns it, or NULL */
    unsigned long long buffer_id;
    cudaMemPool_t pool; /* of stream-ordered memory, unless that is a graph's */
    const struct stream *freeing_stream;
    ino_t inode;    /* of the file that holds exported or imported contents, or 0 */
    int descriptor; /* of that file */
    int open_count; /* of imported memory */
    struct advice *advice;
    struct use *uses;
    size_t use_count, use_capacity;
    struct allocation *prev, *next;
};

struct allocation *find_allocation(const void *ptr);
struct allocation *find_imported_allocation(ino_t inode);
bool is_open_in_another_process(const struct allocation *allocation);
bool is_on_device(const struct allocation *allocation);
cudaError_t allocate(void **out, size_t bytes, enum kind kind, int ordinal);
cudaError_t register_range(void *ptr, size_t bytes);
cudaError_t destroy_allocation(struct allocation *allocation);

#pragma GCC visibility pop
