/* The blocks that CUDA graphs retain. A graph replays its work on the addresses that it captured, so a block that the
 * program has freed is neither live nor free until the graph is destroyed. Each function needs the pool's lock. */
#pragma once

#include "cuda/gpu.h"
#include "heap/block.h"

struct vram_pool;
struct vram_live_block;

struct vram_graphs {
    struct vram_graph *all; /* the latest first */
    size_t retained_bytes;  /* part of the pool's used_bytes */
    uint64_t collected_end_count;
    unsigned timeout_count; /* consecutive timeouts of vram_graphs_wait_for_end */
};

/* Sets `graph` to the pool's record of the capture's graph, or to NULL if there is no valid capture. The record lasts
 * until vram_graph_leave, even if the graph does not. */
vram_status vram_graph_enter(struct vram_pool *pool, const struct vram_capture *capture, struct vram_graph **graph);
void vram_graph_leave(struct vram_pool *pool, struct vram_graph *graph);

/* Allocates memory that was freed earlier on the same stream of the capture. `block` is NULL if none fits. Blocking. */
vram_status vram_graph_reuse(struct vram_pool *pool, struct vram_graph *graph, vram_stream stream, size_t bytes,
                             struct vram_block **block);

/* For a block that has just been freed and is out of the table. `freeing_graph` is the graph that the free's stream is
 * capturing, or NULL. False if no graph needs the block. */
bool vram_graphs_retain(struct vram_pool *pool, struct vram_live_block *freed, struct vram_graph *freeing_graph,
                        vram_stream stream);

/* Frees the blocks of the graphs that have ended. */
void vram_graphs_collect(struct vram_pool *pool);
/* Polls until the driver reports the end of a graph that retains a block. False after a timeout. Blocking. */
bool vram_graphs_wait_for_end(struct vram_pool *pool, bool use_full_timeout);
void vram_graphs_close(struct vram_pool *pool);
