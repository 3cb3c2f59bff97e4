#include "helper.h"

#include <stdio.h>
#include <stdlib.h>

struct matrix {
    int rows;
    int cols;
    vram_device_info device;
};

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

void check(vram_status status)
{
    if (status != VRAM_OK)
        fail(vram_last_error());
}

static struct matrix describe(const void *block)
{
    vram_pointer_info info;
    check(vram_pointer_describe(block, &info));
    struct matrix matrix = {.rows = (int)info.rows, .cols = (int)info.cols};
    check(vram_device_describe(info.device, &matrix.device));
    return matrix;
}

#ifdef HAVE_CUBLAS
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

/* The examples compute on one GPU, so one handle serves. */
static cublasHandle_t cublas_for(const struct matrix *matrix)
{
    static cublasHandle_t handle;
    if (!handle && (cudaSetDevice(matrix->device.cuda_ordinal) || cublasCreate(&handle)))
        fail("cuBLAS did not start.");
    return handle;
}

#define CUBLAS(function, matrix, ...) (function(cublas_for(matrix), __VA_ARGS__) ? fail(#function " failed.") : (void)0)
#else
#define CUBLAS(...) fail("This example was built without cuBLAS. Install it, or run with VRAM_SIMULATE=on.")
#endif

const char *device_name_of(const void *block)
{
    static struct matrix matrix;
    matrix = describe(block);
    return matrix.device.name;
}

void print_matrix(const char *name, const float *matrix)
{
    struct matrix shape = describe(matrix);
    printf("%s = [", name);
    for (size_t row = 0; row < (size_t)shape.rows; row++) {
        for (size_t col = 0; col < (size_t)shape.cols; col++) {
            float value;
            check(vram_copy(&value, matrix + col * shape.rows + row, sizeof value));
            printf("%s%g", col ? ", " : row ? "], [" : "[", value);
        }
    }
    printf("]], %d x %d on %s\n", shape.rows, shape.cols, shape.device.name);
}

static float dot(const float *x, size_t stride, const float *y, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)x[i * stride] * y[i];
    return (float)sum;
}

static void product(float *c, const float *a, bool transpose, const float *b)
{
    struct matrix out = describe(c);
    int inner = describe(b).rows;
    if (!out.device.in_host_memory) {
        CUBLAS(cublasSgemm, &out, transpose ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, out.rows, out.cols, inner,
               &(float){1}, a, transpose ? inner : out.rows, b, inner, &(float){0}, c, out.rows);
        return;
    }
    for (size_t row = 0; row < (size_t)out.rows; row++)
        for (size_t col = 0; col < (size_t)out.cols; col++)
            c[col * out.rows + row] = transpose ? dot(a + row * inner, 1, b + col * inner, inner)
                                                : dot(a + row, out.rows, b + col * inner, inner);
}

void multiply(float *c, const float *a, const float *b)
{
    product(c, a, false, b);
}

void multiply_transposed(float *c, const float *a, const float *b)
{
    product(c, a, true, b);
}

void combine(float beta, float *y, float alpha, const float *x)
{
    struct matrix shape = describe(y);
    int count = shape.rows * shape.cols;
    if (!shape.device.in_host_memory) {
        CUBLAS(cublasSscal, &shape, count, &beta, y, 1);
        CUBLAS(cublasSaxpy, &shape, count, &alpha, x, 1, y, 1);
        return;
    }
    for (int i = 0; i < count; i++)
        y[i] = beta * y[i] + alpha * x[i];
}

float sum_of_squares(const float *x)
{
    struct matrix shape = describe(x);
    int count = shape.rows * shape.cols;
    float sum = 0;
    if (shape.device.in_host_memory)
        sum = dot(x, 1, x, count);
    else
        CUBLAS(cublasSdot, &shape, count, x, 1, x, 1, &sum);
    return sum;
}
