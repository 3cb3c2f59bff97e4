/* What allocations take from a GPU, and the allocations of the zero-cost mode, which are nothing more. */
#include "model.h"

#include <sched.h>

static size_t get_charged_size(size_t bytes)
{
    return round_up(bytes, bytes <= DRIVER_PAGE / 2 ? ALIGNMENT : DRIVER_PAGE);
}

/* One-byte allocations share a page: the first needs one to be free. They count as part of the context. */
bool charge(int ordinal, size_t bytes)
{
    struct gpu *gpu = &machine.gpus[ordinal];
    if (bytes == 1) {
        bool fits = gpu->one_byte_count || free_bytes(ordinal) >= DRIVER_PAGE;
        gpu->one_byte_count += fits;
        return fits;
    }
    if (bytes > gpu->physical->total_bytes || get_charged_size(bytes) > free_bytes(ordinal))
        return false;
    gpu->charged_bytes += get_charged_size(bytes);
    gpu->allocated_bytes += bytes;
    if (gpu->allocated_bytes > gpu->peak_bytes)
        gpu->peak_bytes = gpu->allocated_bytes;
    return true;
}

void uncharge(int ordinal, size_t bytes)
{
    if (bytes == 1) {
        machine.gpus[ordinal].one_byte_count--;
        return;
    }
    machine.gpus[ordinal].charged_bytes -= get_charged_size(bytes);
    machine.gpus[ordinal].allocated_bytes -= bytes;
}

size_t mock_get_allocated_bytes(int ordinal)
{
    lock();
    size_t bytes = machine.gpus[ordinal].allocated_bytes;
    unlock();
    return bytes;
}

size_t mock_get_physical_bytes(int ordinal)
{
    lock();
    size_t bytes = machine.gpus[ordinal].charged_bytes;
    unlock();
    return bytes;
}

size_t mock_get_peak_bytes(int ordinal)
{
    lock();
    size_t bytes = machine.gpus[ordinal].peak_bytes;
    unlock();
    return bytes;
}

/* ---- The zero-cost mode. An address is a multiple of a stride, so that a free finds its size with no search. */

enum { SLOTS = 1 << 21 };
#define STRIDE (((uintptr_t)1 << 41) + DRIVER_PAGE)

static size_t slots[SLOTS]; /* an allocation's size, or the next free slot */
static size_t free_slot, slots_used;
static atomic_flag slots_busy = ATOMIC_FLAG_INIT;

static void lock_slots(void)
{
    while (atomic_flag_test_and_set_explicit(&slots_busy, memory_order_acquire))
        sched_yield();
}

cudaError_t allocate_unbacked(void **out, size_t bytes)
{
    lock_slots();
    bool fits = (free_slot || slots_used + 1 < SLOTS) && bytes < STRIDE && charge(0, bytes);
    if (fits) {
        size_t slot = free_slot ? free_slot : ++slots_used;
        free_slot = slots[slot];
        slots[slot] = bytes;
        *out = (void *)(slot * STRIDE);
    }
    atomic_flag_clear_explicit(&slots_busy, memory_order_release);
    return fits ? cudaSuccess : (get_thread()->last_error = cudaErrorMemoryAllocation);
}

size_t get_unbacked_size(const void *ptr)
{
    return slots[(uintptr_t)ptr / STRIDE];
}

void free_unbacked(void *ptr)
{
    size_t slot = (uintptr_t)ptr / STRIDE;
    if (!slot)
        return;
    lock_slots();
    uncharge(0, slots[slot]);
    slots[slot] = free_slot;
    free_slot = slot;
    atomic_flag_clear_explicit(&slots_busy, memory_order_release);
}

void mock_use_zero_cost(size_t gpu_bytes)
{
    lock();
    machine.zero_cost = true;
    machine.gpus[0].charged_bytes -= machine.gpus[0].legacy ? machine.context_bytes : 0;
    machine.context_bytes = 0;
    machine.gpus[0].physical->total_bytes = gpu_bytes;
    machine.gpus[0].peak_bytes = machine.gpus[0].allocated_bytes;
    unlock();
}
