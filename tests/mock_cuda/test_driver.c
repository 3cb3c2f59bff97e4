/* The mock driver must return the forms that the real one does, and share the runtime's machine. */
#include "mock.h"
#include "support/support.h"

#include <cuda.h>
#include <dlfcn.h>

static void *entry_point(const char *name, int version, cuuint64_t flags)
{
    void *function;
    ck_assert_int_eq(cuGetProcAddress(name, &function, version, flags, NULL), CUDA_SUCCESS);
    return function;
}

START_TEST(lookup_uses_name_version_and_flags)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    ck_assert_ptr_nonnull(driver);
    ck_assert_ptr_eq(entry_point("cuMemAlloc", 3020, 0), dlsym(driver, "cuMemAlloc_v2"));
    ck_assert_ptr_eq(entry_point("cuMemAlloc", 2000, 0), dlsym(driver, "cuMemAlloc"));
    ck_assert_ptr_eq(entry_point("cuMemAlloc", 12000, 2), dlsym(driver, "cuMemAlloc_v2"));
    ck_assert_ptr_eq(entry_point("cuMemFreeAsync", 12000, 0), dlsym(driver, "cuMemFreeAsync"));
    ck_assert_ptr_eq(entry_point("cuMemFreeAsync", 12000, 2), dlsym(driver, "cuMemFreeAsync_ptsz"));
    ck_assert_ptr_eq(entry_point("cuGetProcAddress", 11030, 0), dlsym(driver, "cuGetProcAddress"));
    ck_assert_ptr_null(entry_point("", 12000, 0));
    ck_assert_ptr_null(entry_point("cudaMalloc", 12000, 0));
}
END_TEST

START_TEST(the_driver_needs_a_context_and_shares_the_runtimes_memory)
{
    CUdeviceptr memory;
    CUcontext context;
    ck_assert_int_eq(cuMemAlloc(&memory, MIB), CUDA_ERROR_INVALID_CONTEXT);
    ck_assert_int_eq(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    ck_assert_int_eq(cuCtxSetCurrent(context), CUDA_SUCCESS);
    ck_assert_int_eq(cuMemAlloc(&memory, 17 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
    ck_assert_int_eq(cudaGetLastError(), cudaSuccess);
    ck_assert_int_eq(cuMemAlloc(&memory, MIB), CUDA_SUCCESS);
    ck_assert_uint_eq(mock_get_allocated_bytes(0), MIB);
    ck_assert_int_eq(cudaFree((void *)memory), cudaSuccess);
    ck_assert_int_eq(cuDevicePrimaryCtxReset(0), CUDA_SUCCESS);
    ck_assert_int_eq(cuMemAlloc(&memory, MIB), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}
END_TEST

int main(void)
{
    return RUN_TESTS("mock driver", lookup_uses_name_version_and_flags,
                     the_driver_needs_a_context_and_shares_the_runtimes_memory);
}
