/* libvram under other software: functions with the exact types of its allocator hooks, and what the wrappers in
 * vram_cuda.h and vram.f90 are made of. C99 and C++11; it needs no CUDA header.
 *
 * Frameworks do not report why an allocation failed, so an adapter prints the cause on stderr. */
#ifndef VRAM_ADAPTERS_H
#define VRAM_ADAPTERS_H

#include "vram.h"

#ifdef __cplusplus
extern "C" {
#endif

/** PyTorch: torch.cuda.memory.CUDAPluggableAllocator; vram.use_in_torch() sets these. A failure throws PyTorch's own
 *  C++ exception, so only PyTorch may call it. */
VRAM_API void *vram_torch_alloc_or_throw(size_t bytes, int cuda_ordinal, vram_stream stream);
/** Safe for a tensor that any stream has used, with or without vram_torch_record_stream. */
VRAM_API void vram_torch_free(void *ptr, size_t bytes, int cuda_ordinal, vram_stream stream);
/** In place of vram_torch_free: never synchronizes, and covers only `stream` and the streams that were recorded. */
VRAM_API void vram_torch_free_async(void *ptr, size_t bytes, int cuda_ordinal, vram_stream stream);
/** For set_record_stream_fn: once freed, the block stays live until `stream` has completed the work queued by then. */
VRAM_API void vram_torch_record_stream(void *ptr, vram_stream stream);
/** For set_reset_fn: vram_trim on every GPU. */
VRAM_API void vram_torch_empty_cache(void);
/** For set_memory_fraction_fn: vram_set_fraction, which throws as vram_torch_alloc_or_throw does. */
VRAM_API void vram_torch_set_fraction(double fraction, int cuda_ordinal);
/** For set_begin_allocate_to_pool and set_end_allocate_to_pool_fn, whose further arguments they ignore: graphs of one
 *  pool share their temporaries. */
VRAM_API void vram_torch_begin_capture(int cuda_ordinal, uint64_t pool_id_first, uint64_t pool_id_second);
VRAM_API void vram_torch_end_capture(int cuda_ordinal);
/** The tag, copied, for autograd's threads while they have none of their own. NULL is none. */
VRAM_API void vram_torch_tag_backward(const char *tag);

/** CuPy: the body of the Python function that vram.use_in_cupy() installs, and not for other use. */
VRAM_API void *vram_cupy_allocate(void *bindings, void *size);

/** For the sitecustomize.py of `vram run`, and not for other use: a request to the cache of `framework`, "cupy" or
 *  "numba"; its result, where NULL is a failure; and a block's return to that cache. */
VRAM_API void vram_cache_begin_request(const char *framework);
VRAM_API void vram_cache_end_request(void *ptr, size_t bytes, vram_stream stream);
VRAM_API void vram_cache_log_free(const void *ptr);

/** hypre: hypre_SetUserDeviceMalloc and hypre_SetUserDeviceMfree. */
VRAM_API void vram_hypre_alloc(void **out, size_t bytes);
VRAM_API void vram_hypre_free(void *ptr);

/** cuDSS: the members of cudssDeviceMemHandler_t, whose ctx is NULL or a vram_device. They return a vram_status. */
VRAM_API int vram_cudss_alloc(void *device, void **out, size_t bytes, vram_stream stream);
VRAM_API int vram_cudss_free(void *device, void *ptr, size_t bytes, vram_stream stream);

/** Does the address lie in memory that a pool has reserved, whether or not a live block is there? */
VRAM_API bool vram_in_pool(const void *ptr);
/** As vram_free_at, and then waits for all the work on the block's GPU, as cudaFree does.
 *  @retval VRAM_ERR_CUDA  The wait failed. The block is freed all the same. */
VRAM_API vram_status vram_free_and_wait_at(void *ptr, const char *file, int line);

/** What is left for vram_cuda.h to do, in the program's own CUDA runtime. */
typedef enum vram_port_answer {
    VRAM_PORT_DONE = 0,
    VRAM_PORT_PASS_ON = 1,       /**< Make the same call to CUDA. */
    VRAM_PORT_OUT_OF_MEMORY = 2, /**< Fail with cudaErrorMemoryAllocation. */
    VRAM_PORT_INVALID = 3,       /**< Fail with cudaErrorInvalidValue. */
    VRAM_PORT_ASK_CUDA = 4       /**< The result is that of CUDA's free of NULL. The block must not reach CUDA. */
} vram_port_answer;

/** The library's half of vram_cuda.h's calls, and not for other use. `flags` is 0 or VRAM_ASYNC. */
VRAM_API vram_port_answer vram_port_allocate(void **out, const vram_request *request, size_t request_size,
                                             const char *file, int line);
VRAM_API vram_port_answer vram_port_allocate_async(void **out, size_t bytes, vram_stream stream, const char *file,
                                                   int line, const void *caller);
VRAM_API vram_port_answer vram_port_free(void *ptr, uint32_t flags, vram_stream stream, const char *file, int line,
                                         const void *caller);
VRAM_API void vram_port_adjust_memory(size_t *free_bytes, size_t *total_bytes);
VRAM_API void vram_port_adjust_device_memory(int cuda_ordinal, size_t *free_bytes, size_t *total_bytes);
VRAM_API void vram_port_admit_peers(void);
VRAM_API int vram_port_reset(int (*reset)(void), int cuda_ordinal);

/** Likewise for IPC, where `handle` is a cudaIpcMemHandle_t. vram_port_export gives VRAM_PORT_PASS_ON if CUDA's handle
 *  opens at the block. Otherwise the handle of its region's base is encoded with the block's offset. Decoding returns
 *  that offset, or 0 for a handle of CUDA's. An import is added after CUDA's open, and removed before its close. */
VRAM_API vram_port_answer vram_port_export(const void *ptr);
VRAM_API void *vram_port_get_region_base(const void *ptr);
VRAM_API vram_port_answer vram_port_encode_handle(void *handle, const void *ptr);
VRAM_API size_t vram_port_decode_handle(void *handle);
VRAM_API void *vram_port_add_import(void *region_base, size_t offset);
VRAM_API void *vram_port_remove_import(void *ptr);

/** The link wrapper's, to log memory that is CUDA's. */
typedef enum vram_port_event {
    VRAM_PORT_GOT_PINNED = 0,
    VRAM_PORT_GOT_MANAGED = 1,
    VRAM_PORT_FREEING = 2,
    VRAM_PORT_ENTERING = 3, /**< Until VRAM_PORT_LEAVING, the limit covers this thread's driver calls. */
    VRAM_PORT_LEAVING = 4
} vram_port_event;
VRAM_API void vram_port_note(vram_port_event event, void *ptr, size_t bytes, const void *caller);

/** As vram_malloc_matrix, for a language whose sizes have a sign. A negative one is VRAM_ERR_INVALID_ARGUMENT. */
VRAM_API vram_status vram_malloc_signed(void **out, int64_t rows, int64_t cols, vram_type type);

#ifdef __cplusplus
}
#endif

#endif
