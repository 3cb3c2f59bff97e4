/* What vram_cuda.h and the Fortran module need beyond vram.h. */
#include "vram_adapters.h"

#include "api/free.h"
#include "api/pointers.h"

#include <inttypes.h>

bool vram_in_pool(const void *ptr)
{
    struct vram_location found;
    return vram_classify_pointer(ptr, &found) != VRAM_NOT_OWNED;
}

vram_status vram_free_and_wait_at(void *ptr, const char *file, int line)
{
    struct vram_location found = {0};
    vram_classify_pointer(ptr, &found);
    return vram_free_and_synchronize(found.pool, ptr, VRAM_ORIGIN(file, line));
}

vram_status vram_malloc_signed(void **out, int64_t rows, int64_t cols, vram_type type)
{
    if (rows < 0 || cols < 0) {
        if (out)
            *out = NULL;
        return VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT,
                         "A size of %" PRId64 " is negative. Did a product overflow a 32-bit integer?",
                         rows < 0 ? rows : cols);
    }
    vram_request request = {.rows = (size_t)rows,
                            .cols = (size_t)cols,
                            .type = type,
                            .flags = VRAM_STACK,
                            .caller = __builtin_return_address(0)};
    return vram_allocate(out, &request);
}
