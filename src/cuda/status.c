#include "cuda/status.h"

#include "base/error.h"
#include "cuda/cuda.h"
#include "cuda/gpu_info.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- Fork and exit */

vram_status vram_cuda_check_phase(void)
{
    if (vram_cuda_phase == VRAM_CUDA_FORKED)
        return vram_report_forked();
    if (vram_cuda_phase == VRAM_CUDA_EXITING)
        return VRAM_FAIL(VRAM_ERR_CUDA, "The process is exiting, so CUDA can no longer be called.");
    return VRAM_OK;
}

void vram_cuda_after_fork_in_child(void)
{
    if (vram_cuda_phase != VRAM_CUDA_UNINITIALIZED)
        vram_cuda_phase = VRAM_CUDA_FORKED;
}

static void handle_exit(void)
{
    if (vram_cuda_is_running())
        vram_cuda_phase = VRAM_CUDA_EXITING;
}

static void handle_main_thread_exit(void *unused)
{
    (void)unused;
    handle_exit();
}

extern int __cxa_thread_atexit_impl(void (*function)(void *), void *argument, void *module) __attribute__((weak));

/* The main thread's thread-local destructors run before any atexit handler, the program's included. */
void vram_cuda_register_exit_handlers(void)
{
    atexit(handle_exit);
    if (__cxa_thread_atexit_impl && syscall(SYS_gettid) == getpid())
        __cxa_thread_atexit_impl(handle_main_thread_exit, NULL, (void *)&vram_cuda_phase);
}

/* ---- Errors */

static bool is_sticky(cudaError_t error)
{
    enum { CONTAINED = 226, TENSOR_MEMORY_LEAK = 721 }; /* CUDA 12.0 has no names for them */
    return (int)error == CONTAINED || (int)error == TENSOR_MEMORY_LEAK || error == cudaErrorMpsClientTerminated ||
           error == cudaErrorExternalDevice || error == cudaErrorIllegalAddress || error == cudaErrorLaunchTimeout ||
           error == cudaErrorAssert || error == cudaErrorECCUncorrectable || error == cudaErrorNvlinkUncorrectable ||
           (error >= cudaErrorHardwareStackError && error <= cudaErrorLaunchFailure);
}

bool vram_cuda_is_permanent_error(cudaError_t error)
{
    return is_sticky(error) || error == cudaErrorCudartUnloading;
}

static vram_status report_insufficient_driver(void)
{
    int version = 0;
    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0)
        return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no GPU: no NVIDIA driver is installed.");
    return VRAM_FAIL(VRAM_ERR_NO_DEVICE,
                     "There is no GPU: the NVIDIA driver is too old. It supports CUDA %d.%d, and this build needs %d.",
                     version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
}

vram_status vram_cuda_convert_initialization_error(const char *call, cudaError_t marked_error)
{
    cudaError_t error = marked_error & ~VRAM_DRIVER_ERROR_BIT;
    vram_status status = vram_cuda_convert_error(NULL, call, marked_error);
    switch (error) {
    case cudaErrorInitializationError:
        return VRAM_FAIL(
            VRAM_ERR_FORKED,
            "CUDA cannot start in this process (error 3). Usually it was forked after CUDA had started: fork "
            "before the first CUDA call, or start the child with exec. If not, check the NVIDIA driver.");
    case cudaErrorSystemNotReady:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
        return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no GPU: the NVIDIA driver is unusable, with CUDA error %d (%s).",
                         (int)error, cudaGetErrorString(error));
    case cudaErrorStubLibrary:
        return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no GPU: no NVIDIA driver is loaded, only the toolkit's stub.");
    case cudaErrorInsufficientDriver:
        return report_insufficient_driver();
    case cudaErrorNoDevice:
        return vram_report_no_visible_gpu();
    default:
        return status;
    }
}

vram_status vram_cuda_convert_error(struct vram_gpu *gpu, const char *call, cudaError_t error)
{
    bool is_from_driver = error & VRAM_DRIVER_ERROR_BIT;
    error &= ~VRAM_DRIVER_ERROR_BIT;
    if (error == cudaSuccess)
        return VRAM_OK;
    if (error == cudaErrorNotReady)
        return VRAM_ERR_BUSY; /* a query's result, which CUDA does not keep as an error either */
    if (!is_from_driver)
        cudaGetLastError();
    if (gpu && is_sticky(error)) {
        gpu->sticky_error = (int)error;
        return vram_gpu_report_sticky_error(gpu);
    }
    if (error == cudaErrorCudartUnloading) {
        vram_cuda_phase = VRAM_CUDA_EXITING;
        return vram_cuda_check_phase();
    }
    vram_status status = error == cudaErrorMemoryAllocation        ? VRAM_ERR_OUT_OF_MEMORY
                         : error == cudaErrorInvalidResourceHandle ? VRAM_ERR_INVALID_ARGUMENT
                                                                   : VRAM_ERR_CUDA;
    return VRAM_FAIL(status, "%s failed with CUDA error %d (%s).%s", call, (int)error, cudaGetErrorString(error),
                     status == VRAM_ERR_INVALID_ARGUMENT ? " A stream must be alive and belong to the block's GPU."
                                                         : "");
}

const char *vram_cuda_get_error_string(int code)
{
    return vram_cuda_is_running() ? cudaGetErrorString((cudaError_t)code) : "sticky";
}
