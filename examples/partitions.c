/* Splits one GPU into two devices, multiplies on each, and adds the products on the first. */
#include "helper.h"

static float *product_on(const char *device_name)
{
    static const float a_by_columns[] = {1, 4, 2, 5, 3, 6}, b_by_columns[] = {1, 3, 5, 2, 4, 6};
    vram_device *device;
    float *a, *b, *product;
    check(vram_device_find(device_name, &device));
    check(vram_device_push(device));
    check(vram_malloc_matrix(&a, 2, 3, VRAM_FLOAT));
    check(vram_malloc_matrix(&b, 3, 2, VRAM_FLOAT));
    check(vram_malloc_matrix(&product, 2, 2, VRAM_FLOAT));
    check(vram_device_pop());

    check(vram_copy(a, a_by_columns, sizeof a_by_columns));
    check(vram_copy(b, b_by_columns, sizeof b_by_columns));
    multiply(product, a, b);
    print_matrix("product", product);
    check(vram_free(a));
    check(vram_free(b));
    return product;
}

int main(void)
{
    check(vram_set_partitions(0, (size_t[]){3072 * MIB, 3072 * MIB}, NULL, 2));
    check(vram_set_log_placement(true));

    float *first = product_on("/GPU:0"), *second = product_on("/GPU:1"), *sum;
    vram_device *device;
    check(vram_device_find("/GPU:0", &device));
    check(vram_copy_to(&sum, second, device));
    combine(1, sum, 1, first);
    print_matrix("sum", sum);

    check(vram_free(sum));
    check(vram_free(second));
    check(vram_free(first));
    return 0;
}
