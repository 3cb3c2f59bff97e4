/* The allocation and free nodes of graphs. With MOCK_RETENTION=1 their memory is allocated by each launch; otherwise it
 * is allocated as a node is added, and no graph lists the node. */
#include "allocations.h"
#include "driver.h"

#include <stdlib.h>
#include <utlist.h>

#define FIRST_ADDRESS ((CUdeviceptr)1 << 61)

struct graph_block {
    CUdeviceptr address;
    size_t bytes;
    int ordinal;
    bool is_live;
    struct graph_block *next;
};

static struct graph_block *blocks;
static struct CUmemPoolHandle_st graph_pools[MAX_GPUS];

static cudaMemPool_t get_graph_pool(int ordinal)
{
    graph_pools[ordinal].ordinal = ordinal;
    return &graph_pools[ordinal];
}

struct graph_block *find_graph_block(const void *ptr)
{
    struct graph_block *block = NULL;
    if ((CUdeviceptr)ptr >= FIRST_ADDRESS)
        LL_SEARCH_SCALAR(blocks, block, address, (CUdeviceptr)ptr);
    return block;
}

cudaError_t add_allocation_node(cudaGraph_t graph, size_t bytes, int ordinal, void **out)
{
    static CUdeviceptr next_address = FIRST_ADDRESS;
    struct graph_block *block = malloc(sizeof *block);
    if (!block)
        abort();
    *block = (struct graph_block){.address = next_address, .bytes = bytes, .ordinal = ordinal};
    next_address += round_up(bytes, ALIGNMENT);
    LL_PREPEND(blocks, block);
    add_memory_node(graph, (struct memory_node){block, true});
    *out = (void *)block->address;
    return cudaSuccess;
}

cudaError_t add_free_node(cudaGraph_t graph, const void *ptr)
{
    struct graph_block *block = find_graph_block(ptr);
    if (block)
        add_memory_node(graph, (struct memory_node){block, false});
    return block ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t free_graph_block(struct graph_block *block, const struct stream *stream)
{
    if (!block->is_live)
        return cudaErrorInvalidValue;
    block->is_live = false;
    return_to_pool(get_graph_pool(block->ordinal), block->bytes, stream);
    return cudaSuccess;
}

cudaError_t run_memory_node(struct memory_node node, const struct stream *stream)
{
    if (!node.allocates)
        return free_graph_block(node.block, stream);
    if (node.block->is_live)
        return cudaErrorInvalidValue;
    node.block->is_live = reserve_in_pool(get_graph_pool(node.block->ordinal), node.block->bytes, stream);
    return node.block->is_live ? cudaSuccess : cudaErrorMemoryAllocation;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                size_t numDependencies, CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams)
{
    (void)phGraphNode, (void)dependencies, (void)numDependencies;
    if (!machine.retains_memory)
        return cuMemAlloc(&nodeParams->dptr, nodeParams->bytesize);
    RUN_DRIVER(cuGraphMemory, add_allocation_node(hGraph, nodeParams->bytesize, nodeParams->poolProps.location.id,
                                                  (void **)&nodeParams->dptr));
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                               size_t numDependencies, CUdeviceptr dptr)
{
    (void)phGraphNode, (void)dependencies, (void)numDependencies;
    if (!machine.retains_memory)
        return cuMemFree(dptr);
    RUN_DRIVER(cuGraphMemory, add_free_node(hGraph, (void *)dptr));
}

/* The handle of a node, as cuGraphGetNodes lists it, is the address of its struct memory_node. */
CUresult cuGraphNodeGetType(CUgraphNode hNode, CUgraphNodeType *type)
{
    *type = ((struct memory_node *)hNode)->allocates ? CU_GRAPH_NODE_TYPE_MEM_ALLOC : CU_GRAPH_NODE_TYPE_MEM_FREE;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode hNode, CUDA_MEM_ALLOC_NODE_PARAMS *params_out)
{
    const struct graph_block *block = ((struct memory_node *)hNode)->block;
    *params_out =
        (CUDA_MEM_ALLOC_NODE_PARAMS){.poolProps.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = block->ordinal},
                                     .bytesize = block->bytes,
                                     .dptr = block->address};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode hNode, CUdeviceptr *dptr_out)
{
    *dptr_out = ((struct memory_node *)hNode)->block->address;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attr, void *value)
{
    lock();
    cudaMemPool_t pool = get_graph_pool(device);
    *(uint64_t *)value = pool->used_bytes + (attr == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT ? pool->idle_bytes : 0);
    unlock();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    RUN_DRIVER(cuGraphMemory, (trim_pool(get_graph_pool(device)), cudaSuccess));
}
