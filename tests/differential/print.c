/* print own|relinked FIRST COUNT: runs programs on the first GPU, with no memory pressure, and prints their results.
 * The GPU check compares a GPU's two runs with each other, and with the mock's. */
#include "program.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t seed;

void store_observation(struct observation observation)
{
    if (observation.kind == RESULT)
        printf("program %" PRIu64 ", step %d, %s: %" PRIu64 "\n", seed, observation.step, observation.description,
               observation.value);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("Usage: print own|relinked FIRST COUNT\n", stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[2], NULL, 10), count = strtoull(argv[3], NULL, 10);
    register_exit_allocation();
    for (seed = first; seed < first + count; seed++)
        run_program(
            &(struct program){.seed = seed,
                              .gpu_count = 1,
                              .max_live_bytes = 512 * MIB,
                              .allocator = strcmp(argv[1], "relinked") == 0 ? &relinked_allocator : &cuda_allocator});
    return 0;
}
