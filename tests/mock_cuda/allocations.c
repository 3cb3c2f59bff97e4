/* Allocations, and the pending work on them. A device address lies in a mapping that nobody may touch; its bytes are
 * in a second one, made on first use. */
#include "allocations.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

#define HOST_BYTES ((size_t)1 << 40)

struct use {
    uintptr_t start, end;
    unsigned long long stream_id;
    uint32_t tick;
    int slot;
    enum access access;
};

static void *by_address;
static struct allocation *allocations;

static int compare_ranges(const void *left, const void *right)
{
    const struct allocation *a = left, *b = right;
    return a->end <= b->start ? -1 : a->start >= b->end;
}

struct allocation *find_allocation(const void *ptr)
{
    struct allocation key = {.start = (uintptr_t)ptr, .end = (uintptr_t)ptr + 1};
    struct allocation **found = tfind(&key, &by_address, compare_ranges);
    return found ? *found : NULL;
}

struct allocation *find_imported_allocation(ino_t inode)
{
    struct allocation *allocation = allocations;
    while (allocation && (allocation->kind != IMPORTED || allocation->inode != inode))
        allocation = allocation->next;
    return allocation;
}

bool is_on_device(const struct allocation *allocation)
{
    return allocation->kind == DEVICE || allocation->kind == STREAM_ORDERED || allocation->kind == VIRTUAL ||
           allocation->kind == IMPORTED;
}

int get_owner(const void *ptr)
{
    const struct allocation *allocation = find_allocation(ptr);
    if (allocation && allocation->kind == VIRTUAL)
        return get_mapped_owner(ptr);
    return allocation && is_on_device(allocation) ? allocation->ordinal : -1;
}

bool is_allocated(const void *ptr)
{
    return find_allocation(ptr);
}

static char *map(size_t bytes, int protection)
{
    char *mapping = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

static char *get_contents_at(struct allocation *allocation, uintptr_t address)
{
    if (!is_on_device(allocation))
        return (char *)address;
    if (!allocation->contents &&
        !(allocation->contents = map(allocation->end - allocation->start, PROT_READ | PROT_WRITE)))
        abort();
    return allocation->contents + (address - allocation->start);
}

char *get_contents(const void *ptr)
{
    struct allocation *allocation = find_allocation(ptr);
    return allocation ? get_contents_at(allocation, (uintptr_t)ptr) : NULL;
}

void discard_contents(const void *ptr, size_t bytes)
{
    if (find_allocation(ptr)->contents)
        madvise(get_contents(ptr), bytes, MADV_DONTNEED);
}

struct advice *get_advice(const void *ptr, size_t bytes, size_t *count)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uintptr_t start = (uintptr_t)ptr;
    struct allocation *allocation = find_allocation(ptr);
    if (!allocation || allocation->kind != MANAGED || !bytes || bytes > allocation->end - start)
        return NULL;
    size_t first = allocation->start / page;
    if (!allocation->advice &&
        !(allocation->advice = calloc(allocation->end / page - first + 1, sizeof *allocation->advice)))
        abort();
    *count = (start + bytes - 1) / page - start / page + 1;
    return allocation->advice + (start / page - first);
}

/* ---- Pending work */

static bool overlaps(const struct use *a, const struct use *b)
{
    return a->start < b->end && b->start < a->end;
}

static void append_use(struct allocation *allocation, const struct use *use)
{
    if (allocation->use_count == allocation->use_capacity) {
        allocation->use_capacity = 2 * allocation->use_capacity + 8;
        struct use *uses = reallocarray(allocation->uses, allocation->use_capacity, sizeof *uses);
        if (!uses)
            abort();
        allocation->uses = uses;
    }
    allocation->uses[allocation->use_count++] = *use;
}

/* Work that a later write covers is forgotten: whatever follows that write follows it too. */
static cudaError_t add_use(struct allocation *allocation, const struct use *use, const struct clock *clock)
{
    for (size_t i = 0; i < allocation->use_count;) {
        struct use *earlier = &allocation->uses[i];
        bool finished = is_known_complete(earlier->slot, earlier->tick);
        bool conflicts = !finished && overlaps(earlier, use) && (earlier->access == WRITES || use->access == WRITES);
        if (conflicts && earlier->tick > clock->ticks[earlier->slot])
            return violation(cudaErrorIllegalAddress,
                             "makes an unordered use of %zu bytes at %p on stream %llu: stream %llu may still use %zu "
                             "bytes at %p",
                             use->end - use->start, (void *)use->start, use->stream_id, earlier->stream_id,
                             earlier->end - earlier->start, (void *)earlier->start);
        if (finished || (use->access == WRITES && use->start <= earlier->start && earlier->end <= use->end))
            *earlier = allocation->uses[--allocation->use_count];
        else
            i++;
    }
    append_use(allocation, use);
    return cudaSuccess;
}

cudaError_t access_memory(const struct stream *stream, const void *ptr, size_t bytes, enum access access,
                          char **contents)
{
    struct allocation *allocation = find_allocation(ptr);
    uintptr_t start = (uintptr_t)ptr;
    if (contents)
        *contents = allocation ? get_contents_at(allocation, start) : (char *)start;
    if (!allocation)
        return cudaSuccess;
    if (bytes > allocation->end - start)
        return violation(cudaErrorInvalidValue, "runs past the end of an allocation: %zu bytes at %p", bytes, ptr);
    if (allocation->kind == VIRTUAL && check_mapped(ptr, bytes, OWNING_GPU) != cudaSuccess)
        return cudaErrorIllegalAddress;
    struct use use = {start, start + bytes, stream->id, stream->clock.ticks[stream->slot], stream->slot, access};
    return add_use(allocation, &use, &stream->clock);
}

static bool is_pending(const struct allocation *allocation, const struct use *range)
{
    for (size_t i = 0; i < allocation->use_count; i++) {
        const struct use *use = &allocation->uses[i];
        if (overlaps(use, range) && !is_known_complete(use->slot, use->tick))
            return true;
    }
    return false;
}

bool has_pending_work(const void *ptr, size_t bytes)
{
    const struct allocation *allocation = find_allocation(ptr);
    return allocation && is_pending(allocation, &(struct use){.start = (uintptr_t)ptr, .end = (uintptr_t)ptr + bytes});
}

/* ---- Allocating and freeing */

static void register_allocation(struct allocation made)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        abort();
    static unsigned long long last_buffer_id;
    const struct CUctx_st *context = get_secondary_context();
    *allocation = made;
    allocation->created_context = context && context->kind == CREATED_CONTEXT ? context : NULL;
    allocation->buffer_id = ++last_buffer_id;
    tsearch(allocation, &by_address, compare_ranges);
    DL_APPEND(allocations, allocation);
}

static bool is_charged_by_size(enum kind kind)
{
    return kind == DEVICE || (kind == STREAM_ORDERED && !machine.retains_memory);
}

cudaError_t allocate(void **out, size_t bytes, enum kind kind, int ordinal)
{
    struct allocation made = {.kind = kind, .ordinal = ordinal};
    if (!out)
        return cudaErrorInvalidValue;
    *out = NULL;
    if (bytes == 0)
        return cudaSuccess;
    if (machine.retains_memory && kind == DEVICE && bytes > 1 && bytes <= DRIVER_PAGE / 2) {
        if (!(made.start = allocate_in_shared_page(bytes, ordinal)))
            return cudaErrorMemoryAllocation;
        made.end = made.start + bytes;
        register_allocation(made);
        *out = (void *)made.start;
        return cudaSuccess;
    }
    if (is_charged_by_size(kind) ? !charge(ordinal, bytes) : bytes > HOST_BYTES)
        return cudaErrorMemoryAllocation;

    /* Large allocations often touch each other, as real ones do. Small ones are no better aligned than they must be. */
    size_t offset = bytes < DRIVER_PAGE ? ALIGNMENT : 0;
    if (!(made.mapping = map(offset + bytes, is_on_device(&made) ? PROT_NONE : PROT_READ | PROT_WRITE)))
        abort();
    made.start = (uintptr_t)made.mapping + offset;
    made.end = made.start + bytes;
    register_allocation(made);
    *out = (void *)made.start;
    return cudaSuccess;
}

cudaError_t destroy_allocation(struct allocation *allocation)
{
    size_t bytes = allocation->end - allocation->start;
    if (allocation->inode)
        close(allocation->descriptor);
    if (allocation->kind == DEVICE && !allocation->mapping)
        free_in_shared_page(allocation->start);
    else if (is_charged_by_size(allocation->kind))
        uncharge(allocation->ordinal, bytes);
    if (allocation->pool && machine.retains_memory)
        return_to_pool(allocation->pool, bytes, allocation->freeing_stream);
    else if (allocation->pool)
        allocation->pool->used_bytes -= bytes;
    tdelete(allocation, &by_address, compare_ranges);
    DL_DELETE(allocations, allocation);
    if (allocation->mapping)
        munmap(allocation->mapping, allocation->end - (uintptr_t)allocation->mapping);
    if (allocation->contents)
        munmap(allocation->contents, bytes);
    free(allocation->advice);
    free(allocation->uses);
    free(allocation);
    return cudaSuccess;
}

/* No better aligned than was asked, and no context's. */
uintptr_t allocate_addresses(size_t bytes, size_t alignment)
{
    size_t slack = 3 * alignment;
    char *mapping = map(bytes + slack, PROT_NONE);
    if (!mapping)
        return 0;
    uintptr_t start = round_up((uintptr_t)mapping, alignment) | alignment;
    munmap((void *)(start + bytes), (uintptr_t)mapping + slack - start);
    register_allocation(
        (struct allocation){.start = start, .end = start + bytes, .mapping = mapping, .kind = VIRTUAL, .ordinal = -1});
    return start;
}

void free_addresses(uintptr_t start)
{
    destroy_allocation(find_allocation((void *)start));
}

void free_memory_of(int ordinal, const struct CUctx_st *created_context)
{
    struct allocation *allocation, *next;
    DL_FOREACH_SAFE (allocations, allocation, next)
        if (allocation->ordinal == ordinal && allocation->created_context == created_context &&
            allocation->kind != STREAM_ORDERED)
            destroy_allocation(allocation);
}

cudaError_t register_range(void *ptr, size_t bytes)
{
    struct allocation made = {
        .start = (uintptr_t)ptr, .end = (uintptr_t)ptr + bytes, .kind = REGISTERED, .ordinal = get_current_ordinal()};
    if (!ptr || !bytes)
        return cudaErrorInvalidValue;
    if (tfind(&made, &by_address, compare_ranges))
        return cudaErrorHostMemoryAlreadyRegistered;
    register_allocation(made);
    return cudaSuccess;
}

/* ---- Controls */

bool mock_is_pending(const void *ptr, size_t bytes)
{
    lock();
    bool pending = has_pending_work(ptr, bytes);
    unlock();
    return pending;
}

void *mock_get_contents(const void *ptr)
{
    lock();
    char *contents = get_contents(ptr);
    unlock();
    return contents;
}

bool mock_can_access(int ordinal, const void *ptr)
{
    lock();
    const struct allocation *allocation = find_allocation(ptr);
    bool can = allocation &&
               (allocation->ordinal == ordinal || (allocation->pool ? allocation->pool->peers >> ordinal & 1
                                                                    : has_peer_access(ordinal, allocation->ordinal)));
    unlock();
    return can;
}

int mock_get_device(const void *ptr)
{
    lock();
    int ordinal = get_owner(ptr);
    unlock();
    return ordinal;
}
