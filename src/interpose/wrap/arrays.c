/* Arrays stay CUDA's. The wrapper marks them as the program's own, so that the driver hooks charge them to its limit.
 */
#include "wrap.h"

/* Weak, so that a link with a runtime that lacks arrays succeeds if the program uses none. */
#define WRAP_OWN_CALL(name, parameters, ...) \
    extern cudaError_t __real_##name parameters __attribute__((weak)); \
    cudaError_t __wrap_##name parameters; \
    cudaError_t __wrap_##name parameters \
    { \
        vram_port_note(VRAM_PORT_ENTERING, NULL, 0, CALLER); \
        cudaError_t error = __real_##name(__VA_ARGS__); \
        vram_port_note(VRAM_PORT_LEAVING, NULL, 0, CALLER); \
        return error; \
    }

WRAP_OWN_CALL(cudaMallocArray,
              (cudaArray_t * out, const struct cudaChannelFormatDesc *format, size_t width, size_t height,
               unsigned flags),
              out, format, width, height, flags)
WRAP_OWN_CALL(cudaMalloc3DArray,
              (cudaArray_t * out, const struct cudaChannelFormatDesc *format, struct cudaExtent extent, unsigned flags),
              out, format, extent, flags)
WRAP_OWN_CALL(cudaMallocMipmappedArray,
              (cudaMipmappedArray_t * out, const struct cudaChannelFormatDesc *format, struct cudaExtent extent,
               unsigned levels, unsigned flags),
              out, format, extent, levels, flags)
