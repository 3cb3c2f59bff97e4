/* Finds the GPUs, and the GPU of a thread or a stream. Creates no context. */
#include "base/error.h"
#include "cuda/context.h"
#include "cuda/cuda.h"
#include "cuda/gpu_info.h"
#include "cuda/recursion_guard.h"

#include <string.h>

/* Found once, as CUDA's own list never changes. */
static int gpu_count;
static vram_gpu_info known_gpus[VRAM_MAX_GPUS];

static vram_status describe_gpu(int ordinal, vram_gpu_info *gpu)
{
    *gpu = (vram_gpu_info){
        .free_bytes = VRAM_UNKNOWN_BYTES, .cuda_ordinal = ordinal, .card = vram_get_physical_index(ordinal)};
    CUdevice device = 0;
    CUuuid uuid;
    cudaError_t error = cudaSuccess;
    if ((error = VRAM_DRIVER_CALL(cuDeviceGet, &device, ordinal)) ||
        (error = VRAM_DRIVER_CALL(cuDeviceGetName, gpu->name, sizeof gpu->name - 1, device)) ||
        (error = VRAM_DRIVER_CALL(cuDeviceTotalMem, &gpu->total_bytes, device)) ||
        (error = VRAM_DRIVER_CALL(cuDeviceGetUuid, &uuid, device)) ||
        (error = VRAM_DRIVER_CALL(cuDeviceGetAttribute, &gpu->compute_major,
                                  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)) ||
        (error = VRAM_DRIVER_CALL(cuDeviceGetAttribute, &gpu->compute_minor,
                                  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)) ||
        (error = VRAM_DRIVER_CALL(cuDeviceGetAttribute, &gpu->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                  device)))
        return vram_cuda_convert_error(NULL, "Reading the GPU's properties", error);
    gpu->cuda_cores = gpu->multiprocessors * vram_get_cores_per_multiprocessor(gpu->compute_major, gpu->compute_minor);
    /* A MIG instance has a name such as "NVIDIA A100 MIG 1g.5gb". */
    vram_format_uuid(gpu, strstr(gpu->name, " MIG ") ? "MIG" : "GPU", (const unsigned char *)uuid.bytes);
    return VRAM_OK;
}

bool vram_cuda_is_integrated(const struct vram_gpu *gpu)
{
    int is_integrated = 0;
    vram_driver.cuDeviceGetAttribute(&is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, gpu->info.cuda_ordinal);
    return is_integrated;
}

bool vram_cuda_has_active_context(int ordinal)
{
    int is_active = 1;
    return vram_driver.cuDevicePrimaryCtxGetState(ordinal, &(unsigned){0}, &is_active) != CUDA_SUCCESS || is_active;
}

CUcontext vram_cuda_get_primary_context(CUdevice device)
{
    VRAM_RECURSION_GUARD;
    CUcontext context = NULL;
    int is_active = 0;
    if (vram_driver.cuDevicePrimaryCtxGetState(device, &(unsigned){0}, &is_active) == CUDA_SUCCESS && is_active &&
        vram_driver.cuDevicePrimaryCtxRetain(&context, device) == CUDA_SUCCESS)
        vram_driver.cuDevicePrimaryCtxRelease(device);
    return context;
}

bool vram_cuda_is_green_context_current(void)
{
    struct CUgreenCtx_st *context = NULL;
    return vram_driver.cuStreamGetGreenCtx(NULL, &context) == CUDA_SUCCESS && context;
}

/* Under the hooks the table is already loaded, and cudart stays uninitialized until a pool needs memory. */
static vram_status initialize_driver(int *count)
{
    vram_status status = vram_driver_table_is_loaded() ? VRAM_OK : vram_cuda_start_runtime();
    if (status != VRAM_OK)
        return status;
    vram_driver_load(NULL);
    cudaError_t error = VRAM_DRIVER_CALL(cuInit, 0);
    if (error || (error = VRAM_DRIVER_CALL(cuDeviceGetCount, count)))
        return vram_cuda_convert_initialization_error("cuInit", error);
    return *count ? VRAM_OK : vram_report_no_visible_gpu();
}

static vram_status discover_gpus(void)
{
    VRAM_RECURSION_GUARD;
    int count = 0;
    vram_cuda_phase = VRAM_CUDA_RUNNING;
    vram_status status = initialize_driver(&count);
    if (status != VRAM_OK) {
        vram_cuda_phase = VRAM_CUDA_UNINITIALIZED;
        return status;
    }
    vram_cuda_register_exit_handlers();
    count = count < VRAM_MAX_GPUS ? count : VRAM_MAX_GPUS;
    for (int ordinal = 0; ordinal < count && status == VRAM_OK; ordinal++)
        status = describe_gpu(ordinal, &known_gpus[ordinal]);
    gpu_count = status == VRAM_OK ? count : 0;
    return status;
}

vram_status vram_cuda_list_gpus(vram_gpu_info gpus[VRAM_MAX_GPUS], int *count)
{
    vram_status status = vram_cuda_check_phase();
    if (status == VRAM_OK && gpu_count == 0)
        status = discover_gpus();
    *count = status == VRAM_OK ? gpu_count : 0;
    memcpy(gpus, known_gpus, (size_t)*count * sizeof *gpus);
    return status;
}

int vram_cuda_count_gpus(void)
{
    return gpu_count;
}

vram_status vram_cuda_get_current_ordinal(int *ordinal)
{
    *ordinal = 0;
    vram_status status = VRAM_LIKELY(vram_cuda_is_running()) ? VRAM_OK : vram_cuda_check_phase();
    if (status != VRAM_OK || gpu_count <= 1 || vram_driver.cuCtxGetDevice(ordinal) == CUDA_SUCCESS)
        return status;
    return vram_cuda_convert_error(NULL, "cudaGetDevice", cudaGetDevice(ordinal));
}

vram_status vram_cuda_set_device_if_unset(int ordinal)
{
    CUcontext context = NULL;
    if (vram_driver.cuCtxGetCurrent(&context) != CUDA_SUCCESS || context)
        return VRAM_OK;
    vram_status status = vram_cuda_start_runtime();
    return status == VRAM_OK ? vram_cuda_convert_error(NULL, "cudaSetDevice", cudaSetDevice(ordinal)) : status;
}

bool vram_cuda_get_bus_id(int ordinal, char bus_id[VRAM_BUS_ID_BYTES])
{
    CUdevice device = 0;
    return vram_driver.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS &&
           vram_driver.cuDeviceGetPCIBusId(bus_id, VRAM_BUS_ID_BYTES, device) == CUDA_SUCCESS;
}

vram_status vram_cuda_get_stream_ordinal(vram_stream stream, int *ordinal)
{
    if (gpu_count == 1 || !vram_cuda_is_running() || vram_is_default_stream(stream))
        return vram_cuda_get_current_ordinal(ordinal);
    VRAM_RECURSION_GUARD;
    CUcontext context = NULL;
    cudaError_t error = VRAM_DRIVER_CALL(cuStreamGetCtx, stream, &context);
    if (!error && !(error = VRAM_DRIVER_CALL(cuCtxPushCurrent, context))) {
        error = VRAM_DRIVER_CALL(cuCtxGetDevice, ordinal);
        vram_driver.cuCtxPopCurrent(&context);
    }
    return vram_cuda_convert_error(NULL, "Finding the stream's GPU", error);
}
