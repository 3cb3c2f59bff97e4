/* What every way of linking builds. */
#include <vram.h>

int main(void)
{
    float *matrix;
    return vram_malloc_matrix(&matrix, 650, 8124, VRAM_FLOAT) || vram_free(matrix);
}
