/* For suites that are linked with libvram_preload.so ahead of the mock, which interposes as LD_PRELOAD does. */
#pragma once

#include "mock.h"
#include "support/support.h"
#include "vram_adapters.h"

#include <cuda.h>

#define assert_driver(call) ck_assert_int_eq(call, CUDA_SUCCESS)

/* With the log on stderr, at level 3, and the first GPU's context current. */
#define given_a_gpu(...) start_on_gpu((const char *const[]){"VRAM_TRACE=3", __VA_ARGS__, NULL})
void start_on_gpu(const char *const *settings);
/* Likewise for a program that only links the hooks, as a relinked one does. */
#define given_a_relinked_gpu(...) given_a_gpu("LD_PRELOAD=", __VA_ARGS__)
CUcontext use_gpu(int ordinal);

/* Runs `program` in a child, which then exits with `status`. Returns the child's stderr. */
const char *run_in_child(void (*program)(void), int status);

CUdeviceptr allocate(size_t bytes);
CUmemGenericAllocationHandle create_handle(size_t bytes, CUmemLocationType place);

/* Exactly one line since the last look starts so, and it has the other parts. */
#define assert_logged(start, ...) check_logged(start, (const char *const[]){__VA_ARGS__, NULL})
void check_logged(const char *start, const char *const *parts);
void assert_no_block_logged(void);
