/* The few cuBLAS calls that the examples make, computed on the host between copies. It lets their GPU path run on the
 * mock runtime, and on a GPU whose machine has no cuBLAS. */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdlib.h>

static float *fetch(const float *device_memory, size_t count)
{
    float *copy = calloc(count, sizeof *copy);
    if (!copy || cudaMemcpy(copy, device_memory, count * sizeof *copy, cudaMemcpyDeviceToHost) != cudaSuccess)
        abort();
    return copy;
}

static cublasStatus_t store_and_free(float *device_memory, float *copy, size_t count)
{
    cudaError_t error = cudaMemcpy(device_memory, copy, count * sizeof *copy, cudaMemcpyHostToDevice);
    free(copy);
    return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    static int anything;
    *handle = (cublasHandle_t)&anything;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                           int k, const float *alpha, const float *A, int lda, const float *B, int ldb,
                           const float *beta, float *C, int ldc)
{
    bool plain = transa == CUBLAS_OP_N;
    if (!handle || transb != CUBLAS_OP_N || *beta != 0 || lda < (plain ? m : k) || ldb < k || ldc < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    float *a = fetch(A, (size_t)lda * (plain ? k : m)), *b = fetch(B, (size_t)ldb * n);
    float *c = fetch(C, (size_t)ldc * n);
    for (int row = 0; row < m; row++) {
        for (int col = 0; col < n; col++) {
            float sum = 0;
            for (int i = 0; i < k; i++)
                sum += a[plain ? row + i * lda : i + row * lda] * b[i + col * ldb];
            c[row + col * ldc] = *alpha * sum;
        }
    }
    free(a);
    free(b);
    return store_and_free(C, c, (size_t)ldc * n);
}

cublasStatus_t cublasSscal(cublasHandle_t handle, int n, const float *alpha, float *x, int incx)
{
    if (!handle || incx != 1)
        return CUBLAS_STATUS_INVALID_VALUE;
    float *scaled = fetch(x, n);
    for (int i = 0; i < n; i++)
        scaled[i] *= *alpha;
    return store_and_free(x, scaled, n);
}

cublasStatus_t cublasSaxpy(cublasHandle_t handle, int n, const float *alpha, const float *x, int incx, float *y,
                           int incy)
{
    if (!handle || incx != 1 || incy != 1)
        return CUBLAS_STATUS_INVALID_VALUE;
    float *term = fetch(x, n), *sum = fetch(y, n);
    for (int i = 0; i < n; i++)
        sum[i] += *alpha * term[i];
    free(term);
    return store_and_free(y, sum, n);
}

cublasStatus_t cublasSdot(cublasHandle_t handle, int n, const float *x, int incx, const float *y, int incy,
                          float *result)
{
    if (!handle || incx != 1 || incy != 1)
        return CUBLAS_STATUS_INVALID_VALUE;
    float *left = fetch(x, n), *right = fetch(y, n);
    *result = 0;
    for (int i = 0; i < n; i++)
        *result += left[i] * right[i];
    free(left);
    free(right);
    return CUBLAS_STATUS_SUCCESS;
}
