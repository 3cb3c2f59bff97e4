#include "interpose/hooks/kokkos.h"

#include "interpose/hooks/nvtx.h"
#include "trace/log.h"

#include <string.h>

/* A View's data follows a header in its block. Depending on its version, Kokkos reports the address of either. */
enum { HEADER_BYTES = 128 };

/* Kokkos calls it just after the allocation, on the same thread. A View in host memory matches no block. */
void vram_kokkos_label_allocation(const void *pointer, const char *label)
{
    if (label && *label)
        vram_log_tag_latest_block(pointer, HEADER_BYTES, label);
    vram_log_flush();
}

/* Kokkos's own libraries name their regions "KokkosBlas::dot" and the like. Those are not the program's steps. */
void vram_kokkos_push_region(const char *name)
{
    static const char library[] = "Kokkos";
    vram_push_range(name, name && strncmp(name, library, strlen(library)) == 0 ? library : NULL);
}
