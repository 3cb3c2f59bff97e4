/* What the examples share: arithmetic on column-major float matrices, by cuBLAS on a GPU and in plain C on a simulated
 * one. Every matrix is a block from vram_malloc_matrix, so the library knows its shape and its device. */
#pragma once

#include <vram.h>

#define MIB ((size_t)1 << 20)

/* Ends the program, with the library's explanation, unless the status is VRAM_OK. */
void check(vram_status status);

/* The name of the device that holds the block, valid until the next call. */
const char *device_name_of(const void *block);
void print_matrix(const char *name, const float *matrix);

/* c = a b */
void multiply(float *c, const float *a, const float *b);
/* c = transpose(a) b */
void multiply_transposed(float *c, const float *a, const float *b);
/* y = beta y + alpha x */
void combine(float beta, float *y, float alpha, const float *x);
float sum_of_squares(const float *x);
