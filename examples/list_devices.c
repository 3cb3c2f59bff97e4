/* Lists the GPUs and their properties, then the devices that a program can allocate on. It creates no CUDA context. */
#include "helper.h"

#include <stdio.h>

static void print_gpu(int cuda_ordinal)
{
    vram_gpu_info gpu;
    check(vram_gpu_describe(cuda_ordinal, &gpu));
    printf("CUDA device %d: %s, %zu MiB, compute capability %d.%d, %d multiprocessors", cuda_ordinal, gpu.name,
           gpu.total_bytes / MIB, gpu.compute_major, gpu.compute_minor, gpu.multiprocessors);
    if (gpu.cuda_cores)
        printf(", %d cores", gpu.cuda_cores);
    if (gpu.card >= 0)
        printf(", physical GPU %d", gpu.card);
    printf(", %s\n", gpu.uuid);
}

static void print_device(int index)
{
    vram_device *device;
    vram_device_info info;
    check(vram_device_get(index, &device));
    check(vram_device_describe(device, &info));
    if (info.cuda_ordinal < 0)
        printf("%s: host memory\n", info.name);
    else
        printf("%s: %zu MiB of CUDA device %d\n", info.name, info.total_bytes / MIB, info.cuda_ordinal);
}

int main(void)
{
    if (!vram_gpu_available())
        puts(vram_last_error());

    int gpus, devices;
    check(vram_gpu_count(&gpus));
    for (int i = 0; i < gpus; i++)
        print_gpu(i);
    check(vram_device_count(&devices));
    for (int i = 0; i < devices; i++)
        print_device(i);
    return 0;
}
