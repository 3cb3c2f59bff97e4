/* Has the programs that the tool starts load libvram_preload.so. */
#pragma once

#include <stdbool.h>

/* Returns the path of a file that was built or installed with the tool, or NULL. `built_path` is relative to the tool's
 * directory and `installed_path` to the libraries', so an installed copy can be moved. */
const char *find_beside_tool(const char *built_path, const char *installed_path);

bool has_preload_library(void);

/* Puts it into LD_PRELOAD, beside what is there. On failure, prints the cause and returns false. */
bool preload_library(void);

/* Names it as NVTX's and Kokkos's tool, for marks and tags; unless it is missing, or the user has named another. */
void register_as_tool(void);
