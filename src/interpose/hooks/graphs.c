#include "interpose/hooks/graphs.h"

#include "interpose/hooks/handlers.h"
#include "memory/driver_pools.h"
#include "runtime/runtime.h"

#include <stdlib.h>

enum { MAX_CHILD_DEPTH = 16 };

struct memory_node {
    CUdeviceptr address;
    size_t bytes; /* 0 for a free node */
    int device;
};

/* An executable graph that has memory nodes, sorted by address. */
struct executable {
    CUgraphExec handle;
    struct memory_node *nodes;
    size_t node_count;
    UT_hash_handle hh;
};

/* An allocation that a launch has made and not freed. */
struct live_block {
    CUdeviceptr address;
    size_t bytes;
    struct vram_driver_pool *pool;
    UT_hash_handle hh;
};

/* Under the runtime's mutex. */
static struct executable *executables;
static struct live_block *live_blocks;
static atomic_bool has_memory_nodes; /* or once had */

/* ---- Instantiation ---- */

static void append_node(struct executable *executable, struct memory_node node)
{
    struct memory_node *nodes = reallocarray(executable->nodes, executable->node_count + 1, sizeof *nodes);
    if (nodes) {
        nodes[executable->node_count++] = node;
        executable->nodes = nodes;
    }
}

/* Reading the finished graph finds the nodes of a capture, of cuGraphAddNode and of child graphs alike. */
static void collect_memory_nodes(struct executable *executable, CUgraph graph, int depth) // NOLINT(misc-no-recursion)
{
    size_t count = 0;
    CUgraphNode *handles = NULL;
    if (vram_driver.cuGraphGetNodes(graph, NULL, &count) != CUDA_SUCCESS || !count ||
        !(handles = (CUgraphNode *)calloc(count, sizeof(CUgraphNode))) ||
        vram_driver.cuGraphGetNodes(graph, handles, &count) != CUDA_SUCCESS)
        count = 0;
    for (size_t i = 0; i < count; i++) {
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
        CUDA_MEM_ALLOC_NODE_PARAMS request;
        CUdeviceptr address = 0;
        CUgraph child = NULL;
        vram_driver.cuGraphNodeGetType(handles[i], &type);
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
            vram_driver.cuGraphMemAllocNodeGetParams(handles[i], &request) == CUDA_SUCCESS)
            append_node(executable, (struct memory_node){request.dptr, request.bytesize,
                                                         vram_get_location_device(request.poolProps.location)});
        else if (type == CU_GRAPH_NODE_TYPE_MEM_FREE &&
                 vram_driver.cuGraphMemFreeNodeGetParams(handles[i], &address) == CUDA_SUCCESS)
            append_node(executable, (struct memory_node){.address = address, .device = VRAM_NO_DEVICE});
        else if (type == CU_GRAPH_NODE_TYPE_GRAPH && depth < MAX_CHILD_DEPTH &&
                 vram_driver.cuGraphChildGraphNodeGetGraph(handles[i], &child) == CUDA_SUCCESS)
            collect_memory_nodes(executable, child, depth + 1);
    }
    free((void *)handles);
}

/* At one address, the allocations come first, the largest of them first. */
static int compare_nodes(const void *left, const void *right)
{
    const struct memory_node *a = left, *b = right;
    return a->address != b->address ? (a->address > b->address) - (a->address < b->address)
                                    : (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static struct executable *find_executable(CUgraphExec handle)
{
    struct executable *executable;
    HASH_FIND_PTR(executables, &handle, executable); // NOLINT(bugprone-sizeof-expression)
    return executable;
}

static void remove_executable(CUgraphExec handle)
{
    struct executable *executable = find_executable(handle);
    if (!executable)
        return;
    HASH_DEL(executables, executable);
    free(executable->nodes);
    free(executable);
}

static CUresult record_executable(CUresult result, const CUgraphExec *handle, CUgraph graph)
{
    struct executable *executable = result == CUDA_SUCCESS ? calloc(1, sizeof *executable) : NULL;
    if (!executable)
        return result;
    executable->handle = *handle;
    collect_memory_nodes(executable, graph, 0);
    vram_runtime_lock_unchecked();
    remove_executable(*handle); /* one that its context's end destroyed */
    if (executable->node_count) {
        qsort(executable->nodes, executable->node_count, sizeof *executable->nodes, compare_nodes);
        HASH_ADD_PTR(executables, handle, executable);
        has_memory_nodes = true;
    }
    if (!executable->hh.tbl) {
        free(executable->nodes);
        free(executable);
    }
    vram_runtime_unlock();
    return result;
}

CUresult vram_on_instantiate_with_log(const struct vram_hooked_call *call, CUgraphExec *out, CUgraph graph,
                                      CUgraphNode *error_node, char *log, size_t log_bytes)
{
    CUresult (*next)(CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t) = call->next;
    return record_executable(next(out, graph, error_node, log, log_bytes), out, graph);
}

CUresult vram_on_instantiate_with_flags(const struct vram_hooked_call *call, CUgraphExec *out, CUgraph graph,
                                        unsigned long long flags)
{
    return record_executable(FORWARD(cuGraphInstantiateWithFlags)(out, graph, flags), out, graph);
}

CUresult vram_on_instantiate_with_params(const struct vram_hooked_call *call, CUgraphExec *out, CUgraph graph,
                                         CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    return record_executable(FORWARD(cuGraphInstantiateWithParams)(out, graph, parameters), out, graph);
}

CUresult vram_on_destroy_executable(const struct vram_hooked_call *call, CUgraphExec graph)
{
    if (has_memory_nodes) {
        vram_runtime_lock_unchecked();
        remove_executable(graph);
        vram_runtime_unlock();
    }
    return FORWARD(cuGraphExecDestroy)(graph);
}

/* ---- Launches ---- */

/* Needs the runtime's mutex. */
static void free_live_block(CUdeviceptr address, uintptr_t stream)
{
    struct live_block *block;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot follow a number read as bytes
    HASH_FIND(hh, live_blocks, &address, sizeof address, block);
    if (!block)
        return;
    HASH_DEL(live_blocks, block);
    vram_driver_pool_record_free(block->pool, block->bytes, stream);
    free(block);
}

/* A captured free is a node, which frees the block when its graph is launched. */
void vram_record_graph_memory_free(CUdeviceptr address, CUstream stream)
{
    if (!has_memory_nodes || (stream && vram_is_capturing(stream)))
        return;
    vram_runtime_lock_unchecked();
    free_live_block(address, (uintptr_t)stream);
    vram_runtime_unlock();
}

/* Allocations whose lifetimes do not overlap share addresses, so a launch needs the union of their ranges. */
static size_t get_footprint_bytes(const struct executable *executable, int device)
{
    size_t bytes = 0;
    CUdeviceptr covered_end = 0;
    for (const struct memory_node *node = executable->nodes; node < executable->nodes + executable->node_count;
         node++) {
        if (node->device != device || node->address + node->bytes <= covered_end)
            continue;
        bytes += node->address + node->bytes - vram_max(node->address, covered_end);
        covered_end = node->address + node->bytes;
    }
    return bytes;
}

/* The allocation at `first` outlives the launch if its address has more allocation nodes than free nodes. */
static bool outlives_launch(const struct executable *executable, const struct memory_node *first)
{
    long balance = 0;
    for (const struct memory_node *node = first;
         node < executable->nodes + executable->node_count && node->address == first->address; node++)
        balance += node->bytes ? 1 : -1;
    return balance > 0 && (first == executable->nodes || first[-1].address != first->address);
}

/* Needs the runtime's mutex. What the launch does not leave allocated can be reused on its stream. */
static void record_launch(const struct executable *executable, const struct vram_hooked_allocation *allocation,
                          bool is_upload)
{
    const struct vram_driver_pool_request *request = &allocation->pool_request;
    size_t scratch_bytes = request->bytes;
    for (const struct memory_node *node = executable->nodes;
         node < executable->nodes + executable->node_count && !is_upload; node++) {
        if (node->device != allocation->request.device || !outlives_launch(executable, node))
            continue;
        struct live_block *block = malloc(sizeof *block);
        if (!block)
            continue;
        *block = (struct live_block){
            .address = node->address, .bytes = vram_min(node->bytes, scratch_bytes), .pool = request->pool};
        HASH_ADD(hh, live_blocks, address, sizeof block->address, block);
        scratch_bytes -= block->bytes;
        if (!block->hh.tbl)
            free(block);
    }
    vram_driver_pool_record_free(request->pool, scratch_bytes, request->stream);
}

struct launch {
    const struct vram_hooked_call *call;
    const struct executable *executable;
    CUstream stream;
    bool is_upload;
};

/* A free node may free what another graph's launch allocated. */
static CUresult launch_and_record_frees(const struct launch *launch)
{
    const struct vram_hooked_call *call = launch->call;
    const struct executable *executable = launch->executable;
    CUresult result = FORWARD(cuGraphLaunch)(executable->handle, launch->stream);
    vram_runtime_lock_unchecked();
    for (size_t i = 0; i < executable->node_count && result == CUDA_SUCCESS && !launch->is_upload; i++)
        free_live_block(executable->nodes[i].address, (uintptr_t)vram_resolve_default_stream(call, launch->stream));
    vram_runtime_unlock();
    return result;
}

/* Charges each GPU in `device_mask` around the call. A launch cannot be undone, so only its charge can fail it. */
static CUresult charge_and_launch(const struct launch *launch, uint64_t device_mask) // NOLINT(misc-no-recursion)
{
    const struct vram_hooked_call *call = launch->call;
    if (!device_mask)
        return launch_and_record_frees(launch);
    int device = __builtin_ctzll(device_mask);
    struct vram_hooked_allocation allocation =
        vram_describe_allocation(device, get_footprint_bytes(launch->executable, device), VRAM_KIND_GRAPH);
    allocation.request.stream = (uintptr_t)vram_resolve_default_stream(call, launch->stream);
    allocation.is_from_driver_pool = true;
    CUresult result = vram_begin_allocation(&allocation, call);
    if (result != CUDA_SUCCESS)
        return result;
    result = charge_and_launch(launch, device_mask & (device_mask - 1));
    vram_end_unlisted_allocation(&allocation, result);
    if (result == CUDA_SUCCESS && allocation.pool_request.pool) {
        vram_runtime_lock_unchecked();
        record_launch(launch->executable, &allocation, launch->is_upload);
        vram_runtime_unlock();
    }
    return result;
}

/* A relaunch is valid with a live allocation only if the graph frees that automatically. */
static CUresult launch_or_upload(const struct vram_hooked_call *call, CUgraphExec handle, CUstream stream,
                                 bool is_upload)
{
    if (!has_memory_nodes)
        return FORWARD(cuGraphLaunch)(handle, stream);
    uint64_t device_mask = 0;
    vram_runtime_lock_unchecked();
    const struct executable *executable = find_executable(handle);
    for (size_t i = 0; executable && i < executable->node_count; i++) {
        const struct memory_node *node = &executable->nodes[i];
        device_mask |= node->device >= 0 ? UINT64_C(1) << node->device : 0;
        if (!is_upload && node->bytes)
            free_live_block(node->address, (uintptr_t)vram_resolve_default_stream(call, stream));
    }
    vram_runtime_unlock();
    return executable ? charge_and_launch(&(struct launch){call, executable, stream, is_upload}, device_mask)
                      : FORWARD(cuGraphLaunch)(handle, stream);
}

CUresult vram_on_launch_graph(const struct vram_hooked_call *call, CUgraphExec graph, CUstream stream)
{
    return launch_or_upload(call, graph, stream, false);
}

CUresult vram_on_upload_graph(const struct vram_hooked_call *call, CUgraphExec graph, CUstream stream)
{
    return launch_or_upload(call, graph, stream, true);
}
