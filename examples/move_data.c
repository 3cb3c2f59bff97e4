/* Moves a vector from the host to a GPU. vram_copy_to always makes a new block; vram_ensure_on only if it must. */
#include "helper.h"

#include <math.h>
#include <stdio.h>

enum { COUNT = 3 };

static void compare_calls(float *z, vram_device *gpu)
{
    float *ensured, *copied;
    check(vram_ensure_on(&ensured, z, gpu));
    check(vram_copy_to(&copied, z, gpu));
    printf("vram_ensure_on(z) gives %s block\n", ensured == z ? "the same" : "a new");
    printf("vram_copy_to(z) gives %s block\n", copied == z ? "the same" : "a new");
    check(vram_free(copied));
}

/* cuBLAS has no exponential, so this one visits the host. */
static void print_formula(const float *y, const float *z)
{
    float host_y[COUNT], host_z[COUNT];
    check(vram_copy(host_y, y, sizeof host_y));
    check(vram_copy(host_z, z, sizeof host_z));
    for (int i = 0; i < COUNT; i++)
        printf("%s%.8g", i ? ", " : "exp(z + 2) * y = [", expf(host_z[i] + 2) * host_y[i]);
    puts("]");
}

/* A layer with one unit, which lives wherever its input does. */
static void apply_dense_layer(const float *input)
{
    vram_pointer_info info;
    float *weight, *output;
    check(vram_pointer_describe(input, &info));
    check(vram_device_push(info.device));
    check(vram_malloc_matrix(&weight, 1, 1, VRAM_FLOAT));
    check(vram_malloc_matrix(&output, info.rows, 1, VRAM_FLOAT));
    check(vram_device_pop());

    check(vram_copy(weight, &(float){0.5f}, sizeof *weight));
    multiply(output, input, weight);
    print_matrix("weight", weight);
    print_matrix("dense(y)", output);
    check(vram_free(output));
    check(vram_free(weight));
}

int main(void)
{
    vram_device *cpu, *gpu;
    check(vram_device_find("cpu(0)", &cpu));
    check(vram_device_find("gpu(0)", &gpu));

    float *x, *y, *z;
    check(vram_allocate(&x, &(vram_request){.rows = COUNT, .cols = 1, .type = VRAM_FLOAT, .device = cpu}));
    for (int i = 0; i < COUNT; i++)
        x[i] = (float)i + 1;
    check(vram_copy_to(&y, x, gpu));
    check(vram_ensure_on(&z, x, gpu));
    print_matrix("x", x);
    print_matrix("y", y);
    print_matrix("z", z);

    compare_calls(z, gpu);
    print_formula(y, z);
    apply_dense_layer(y);

    check(vram_free(z));
    check(vram_free(y));
    check(vram_free(x));
    return 0;
}
