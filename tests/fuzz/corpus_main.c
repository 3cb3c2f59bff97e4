/* Replaces libFuzzer: gives a target each file of a directory, once. */
#include "fuzz.h"

#include <ftw.h>

static size_t inputs_run;

static int run_input(const char *path, const struct stat *status, int type, struct FTW *position)
{
    (void)position;
    if (type != FTW_F)
        return 0;
    size_t size = (size_t)status->st_size;
    uint8_t *data = malloc(size ? size : 1);
    FILE *file = fopen(path, "rb");
    REQUIRE(data && file && fread(data, 1, size, file) == size);
    fclose(file);
    fprintf(stderr, "%s\n", path);
    LLVMFuzzerTestOneInput(data, size);
    free(data);
    inputs_run++;
    return 0;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2 && nftw(argv[1], run_input, 4, 0) == 0 && inputs_run > 0);
    return EXIT_SUCCESS;
}
