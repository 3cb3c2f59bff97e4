/* Kokkos's tools interface: a View's label is its block's tag, and a profiling region is a range, as in NVTX. */
#pragma once

void vram_kokkos_label_allocation(const void *pointer, const char *label);
void vram_kokkos_push_region(const char *name); /* vram_pop_range ends it */
