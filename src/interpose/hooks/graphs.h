/* The memory of graphs' allocation nodes, which the driver maps at a launch and keeps after the free. */
#pragma once

#include <cuda.h>

/* Call it for any free of `address`. `stream` is NULL for a synchronous free. */
void vram_record_graph_memory_free(CUdeviceptr address, CUstream stream);
