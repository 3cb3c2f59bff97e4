/* IPC between real processes. An exported allocation's contents move into a memfd, which the importer opens through
 * /proc. The importer holds a shared lock on the file, which is how the exporter's free detects it. */
#include "allocations.h"
#include "driver.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct ipc_handle {
    uintptr_t start; /* of the whole allocation, whichever of its bytes was exported */
    size_t bytes;
    ino_t inode; /* distinguishes a reused file descriptor */
    pid_t pid;
    int descriptor;
};

_Static_assert(sizeof(struct ipc_handle) <= sizeof(cudaIpcMemHandle_t), "the handle must fit in CUDA's");

static ino_t get_inode(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

/* Replaces the allocation's contents with the file's. */
static void map_file(struct allocation *allocation, int descriptor)
{
    if (mmap(get_contents((void *)allocation->start), allocation->end - allocation->start, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED, descriptor, 0) == MAP_FAILED)
        abort();
    allocation->descriptor = descriptor;
    allocation->inode = get_inode(descriptor);
}

/* Copies only the resident pages, so that a large untouched allocation costs nothing. */
static void move_to_file(struct allocation *allocation)
{
    size_t bytes = allocation->end - allocation->start, page = (size_t)sysconf(_SC_PAGESIZE);
    char *contents = get_contents((void *)allocation->start);
    unsigned char *resident = malloc(bytes / page + 1);
    int descriptor = memfd_create("mock_cuda_ipc", MFD_CLOEXEC);
    if (!resident || descriptor < 0 || ftruncate(descriptor, (off_t)bytes) || mincore(contents, bytes, resident))
        abort();
    for (size_t offset = 0; offset < bytes; offset += page)
        if (resident[offset / page] & 1 && pwrite(descriptor, contents + offset, page, (off_t)offset) < 0)
            abort();
    free(resident);
    map_file(allocation, descriptor);
}

bool is_open_in_another_process(const struct allocation *allocation)
{
    return allocation->inode && flock(allocation->descriptor, LOCK_EX | LOCK_NB) != 0;
}

static cudaError_t export_memory(cudaIpcMemHandle_t *out, const void *ptr)
{
    struct allocation *allocation = find_allocation(ptr);
    if (!out || !allocation || allocation->kind != DEVICE)
        return cudaErrorInvalidValue;
    if (!allocation->inode)
        move_to_file(allocation);
    struct ipc_handle handle = {allocation->start, allocation->end - allocation->start, allocation->inode, getpid(),
                                allocation->descriptor};
    memset(out, 0, sizeof *out);
    memcpy(out, &handle, sizeof handle);
    return cudaSuccess;
}

static cudaError_t import_memory(void **out, const cudaIpcMemHandle_t *opaque, unsigned flags)
{
    struct ipc_handle handle;
    memcpy(&handle, opaque, sizeof handle);
    if (!out || flags != cudaIpcMemLazyEnablePeerAccess)
        return cudaErrorInvalidValue;
    if (handle.pid == getpid())
        return cudaErrorDeviceUninitialized;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.descriptor);
    struct stat status;
    if (stat(path, &status) != 0 || status.st_ino != handle.inode || (size_t)status.st_size < handle.bytes)
        return cudaErrorInvalidResourceHandle;
    struct allocation *allocation = find_imported_allocation(handle.inode);
    if (!allocation) {
        int descriptor = open(path, O_RDWR | O_CLOEXEC);
        if (descriptor < 0 || flock(descriptor, LOCK_SH) ||
            allocate(out, handle.bytes, IMPORTED, get_current_ordinal()))
            abort();
        map_file(allocation = find_allocation(*out), descriptor);
    }
    allocation->open_count++;
    *out = (void *)allocation->start;
    return cudaSuccess;
}

static cudaError_t close_memory(void *ptr)
{
    struct allocation *allocation = find_allocation(ptr);
    if (!allocation || allocation->kind != IMPORTED || allocation->start != (uintptr_t)ptr)
        return cudaErrorInvalidValue;
    if (--allocation->open_count)
        return cudaSuccess;
    synchronize_gpu(allocation->ordinal);
    return destroy_allocation(allocation);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    RUN(cudaIpcGetMemHandle, export_memory(handle, devPtr));
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
    RUN(cudaIpcOpenMemHandle, import_memory(devPtr, &handle, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
    RUN(cudaIpcCloseMemHandle, close_memory(devPtr));
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    AS_DRIVER(cudaIpcGetMemHandle((cudaIpcMemHandle_t *)pHandle, (void *)dptr));
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    cudaIpcMemHandle_t runtime_handle;
    memcpy(&runtime_handle, &handle, sizeof handle);
    AS_DRIVER(cudaIpcOpenMemHandle((void **)pdptr, runtime_handle, Flags));
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    AS_DRIVER(cudaIpcCloseMemHandle((void *)dptr));
}

static cudaError_t get_address_range(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    const struct allocation *allocation = find_allocation((void *)address);
    if (!allocation)
        return cudaErrorSymbolNotFound; /* CUDA_ERROR_NOT_FOUND */
    if (base)
        *base = allocation->start;
    if (bytes)
        *bytes = allocation->end - allocation->start;
    return cudaSuccess;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    RUN_DRIVER(cuMemGetAddressRange, get_address_range(pbase, psize, dptr));
}

#undef cuIpcOpenMemHandle
DRIVER_FORM(cuIpcOpenMemHandle, (CUdeviceptr * out, CUipcMemHandle handle, unsigned flags),
            cuIpcOpenMemHandle_v2(out, handle, flags))
