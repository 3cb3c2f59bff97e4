/* The limits of a context that reserve memory: the stack of every resident thread, the heap and the printf buffer. */
#include "driver.h"

static const size_t default_values[] = {
    [CU_LIMIT_STACK_SIZE] = 1024, [CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20, [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20};
static size_t values[MAX_GPUS][CU_LIMIT_MALLOC_HEAP_SIZE + 1]; /* 0: the default */

/* The defaults are part of the context's size. */
static size_t get_reserved_bytes(CUlimit type, size_t value)
{
    size_t unit_bytes = type == CU_LIMIT_STACK_SIZE ? (size_t)machine.multiprocessors * THREADS_PER_MULTIPROCESSOR : 1;
    return value > default_values[type] ? round_up((value - default_values[type]) * unit_bytes, DRIVER_PAGE) : 0;
}

static cudaError_t set_limit(int ordinal, CUlimit type, size_t value)
{
    size_t old_bytes = get_reserved_bytes(type, values[ordinal][type]), new_bytes = get_reserved_bytes(type, value);
    if (new_bytes > old_bytes && !charge(ordinal, new_bytes - old_bytes))
        return cudaErrorMemoryAllocation;
    if (new_bytes < old_bytes)
        uncharge(ordinal, old_bytes - new_bytes);
    values[ordinal][type] = value;
    return cudaSuccess;
}

void reset_context_limits(int ordinal)
{
    for (CUlimit type = 0; type <= CU_LIMIT_MALLOC_HEAP_SIZE; type++)
        set_limit(ordinal, type, 0);
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    RUN_DRIVER(cuCtxSetLimit, limit > CU_LIMIT_MALLOC_HEAP_SIZE ? cudaErrorUnsupportedLimit
                                                                : set_limit(get_current_ordinal(), limit, value));
}

CUresult cuCtxGetLimit(size_t *pvalue, CUlimit limit)
{
    if (limit > CU_LIMIT_MALLOC_HEAP_SIZE)
        return CUDA_ERROR_UNSUPPORTED_LIMIT;
    lock();
    size_t value = values[get_current_ordinal()][limit];
    unlock();
    *pvalue = value ? value : default_values[limit];
    return CUDA_SUCCESS;
}
