/* Graphs: the copies, fills and kernels of a capture, done again at each launch on whatever is then at their addresses.
 * A graph and an executable graph are the same thing here. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum { MAX_MEMORY_NODES = 32 };

struct node {
    struct work work;
    bool to_device, from_device;
    int slot; /* its slot in the capture's own order */
    uint32_t tick;
};

struct CUgraphNode_st {
    struct nodes before;
    struct CUgraphNode_st *next;
};

struct CUgraph_st {
    cudaGraphNode_t handles; /* only the captured graph has them */
    struct node *nodes;
    size_t node_count;
    struct memory_node memory_nodes[MAX_MEMORY_NODES];
    size_t memory_node_count;
    struct references references;
    struct clock launched; /* its latest launch, which the next one follows */
    struct CUgraph_st *prev, *next;
};

static cudaGraph_t graphs;

cudaGraph_t new_graph(void)
{
    cudaGraph_t graph = calloc(1, sizeof *graph);
    if (!graph)
        abort();
    DL_PREPEND(graphs, graph);
    return graph;
}

static cudaError_t check_graph(const void *handle)
{
    for (cudaGraph_t graph = graphs; graph; graph = graph->next)
        if (graph == handle)
            return cudaSuccess;
    return handle ? violation(cudaErrorInvalidValue, "uses a destroyed graph") : cudaErrorInvalidValue;
}

cudaError_t destroy_graph(cudaGraph_t graph)
{
    cudaError_t error = check_graph(graph);
    if (error)
        return error;
    drop_references(&graph->references, &graph->launched);
    DL_DELETE(graphs, graph);
    for (cudaGraphNode_t handle; (handle = graph->handles); free(handle))
        graph->handles = handle->next;
    free(graph->nodes);
    free(graph);
    return cudaSuccess;
}

/* ---- Capturing */

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return a && b && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static bool conflict(const struct work *a, const struct work *b)
{
    return overlap(a->to, a->bytes, b->to, b->bytes) || overlap(a->to, a->bytes, b->from, b->bytes) ||
           overlap(a->from, a->bytes, b->to, b->bytes);
}

void join_nodes(struct nodes *into, const struct nodes *from)
{
    for (const cudaGraphNode_t *node = from->each; node < from->each + from->count; node++) {
        size_t at = 0;
        while (at < into->count && into->each[at] != *node)
            at++;
        if (at == into->count && at < sizeof into->each / sizeof(cudaGraphNode_t))
            into->each[into->count++] = *node;
    }
}

cudaError_t capture_work(struct stream *stream, struct work work)
{
    cudaGraph_t graph = stream->capture->graph;
    if (stream->capture->invalidated)
        return cudaErrorStreamCaptureInvalidated;
    for (const struct node *node = graph->nodes; work.to && node < graph->nodes + graph->node_count; node++)
        if (node->tick > stream->captured.ticks[node->slot] && conflict(&node->work, &work))
            return violation(cudaErrorIllegalAddress, "captures an unordered use of %zu bytes at %p", work.bytes,
                             work.to);
    cudaGraphNode_t handle = malloc(sizeof *handle);
    if (!handle || !(graph->nodes = reallocarray(graph->nodes, graph->node_count + 1, sizeof *graph->nodes)))
        abort();
    handle->before = stream->latest;
    LL_PREPEND(graph->handles, handle);
    stream->latest = (struct nodes){{handle}, 1};
    graph->nodes[graph->node_count++] = (struct node){.work = work,
                                                      .to_device = get_owner(work.to) >= 0,
                                                      .from_device = get_owner(work.from) >= 0,
                                                      .slot = stream->slot,
                                                      .tick = ++stream->captured.ticks[stream->slot]};
    return cudaSuccess;
}

void add_memory_node(cudaGraph_t graph, struct memory_node node)
{
    if (graph->memory_node_count == MAX_MEMORY_NODES)
        abort();
    graph->memory_nodes[graph->memory_node_count++] = node;
}

/* ---- Launching */

static cudaError_t replay(const struct stream *stream, const struct node *node)
{
    const struct work *work = &node->work;
    char *to = NULL, *from = NULL;
    if ((node->to_device && get_owner(work->to) < 0) || (node->from_device && get_owner(work->from) < 0))
        return violation(cudaErrorIllegalAddress, "replays work on memory that has gone, at %p", work->to);
    cudaError_t error = work->from ? access_memory(stream, work->from, work->bytes, READS, &from) : cudaSuccess;
    if (!error && work->to)
        error = access_memory(stream, work->to, work->bytes, WRITES, from || work->fills ? &to : NULL);
    if (!error && to && from)
        memmove(to, from, work->bytes);
    else if (!error && to)
        memset(to, work->value, work->bytes);
    return error;
}

static cudaError_t launch(cudaGraph_t graph, cudaStream_t handle)
{
    struct stream *stream;
    cudaError_t error = check_graph(graph);
    if (error || (error = use_stream(handle, &stream)))
        return error;
    if (stream->capture)
        return invalidate_capture(stream->capture, cudaErrorStreamCaptureUnsupported, "launches a graph");
    join_clock(&stream->clock, &graph->launched);
    queue_work(stream);
    graph->launched = stream->clock;
    for (size_t i = 0; i < graph->memory_node_count && !error; i++)
        error = run_memory_node(graph->memory_nodes[i], stream);
    for (size_t i = 0; i < graph->node_count && !error; i++)
        error = replay(stream, &graph->nodes[i]);
    return error;
}

/* ---- Copies of a graph, each with references of its own */

static cudaError_t duplicate(cudaGraph_t *out, cudaGraph_t from)
{
    cudaError_t error = check_graph(from);
    if (error)
        return error;
    cudaGraph_t to = *out = new_graph();
    for (size_t i = 0; i < from->memory_node_count; i++)
        add_memory_node(to, from->memory_nodes[i]);
    for (size_t i = 0; i < from->references.count; i++)
        add_reference(&to->references, from->references.objects[i]);
    if (!(to->nodes = calloc(from->node_count + 1, sizeof *to->nodes)))
        abort();
    for (; to->node_count < from->node_count; to->node_count++)
        to->nodes[to->node_count] = from->nodes[to->node_count];
    return cudaSuccess;
}

static cudaError_t retain(cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags)
{
    cudaError_t error = check_graph(graph);
    if (error || !count || flags & ~(unsigned)cudaGraphUserObjectMove)
        return error ? error : cudaErrorInvalidValue;
    for (unsigned i = 0; i < count; i++)
        add_reference(&graph->references, object);
    return flags ? release_user_object(object, count) : cudaSuccess;
}

static cudaError_t count_nodes(cudaGraph_t graph, size_t *count)
{
    cudaError_t error = check_graph(graph);
    *count = error ? 0 : graph->node_count;
    return error;
}

cudaError_t cudaGraphClone(cudaGraph_t *pGraphClone, cudaGraph_t originalGraph)
{
    RUN(cudaGraphClone, duplicate(pGraphClone, originalGraph));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    (void)flags;
    RUN(cudaGraphInstantiate, duplicate((cudaGraph_t *)pGraphExec, graph));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    return cudaGraphInstantiate(pGraphExec, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    RUN(cudaGraphLaunch, launch((cudaGraph_t)graphExec, stream));
}

PER_THREAD_FORM(cudaGraphLaunch_ptsz, (cudaGraphExec_t graph, cudaStream_t stream),
                cudaGraphLaunch(graph, per_thread(stream)))

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    RUN(cudaGraphDestroy, destroy_graph(graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    return cudaGraphDestroy((cudaGraph_t)graphExec);
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags)
{
    RUN(cudaGraphRetainUserObject, retain(graph, object, count, flags));
}

static cudaError_t list_dependencies(cudaGraphNode_t node, cudaGraphNode_t *out, size_t *count)
{
    if (!out || *count > node->before.count)
        *count = node->before.count;
    if (out)
        memcpy(out, node->before.each, *count * sizeof(cudaGraphNode_t));
    return cudaSuccess;
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t *pDependencies,
#if CUDART_VERSION >= 13000
                                         cudaGraphEdgeData *edgeData __attribute__((unused)),
#endif
                                         size_t *pNumDependencies)
{
    RUN(cudaGraphNodeGetDependencies, list_dependencies(node, pDependencies, pNumDependencies));
}

/* This only counts them. */
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes)
{
    RUN(cudaGraphGetNodes, nodes ? cudaErrorNotSupported : count_nodes(graph, numNodes));
}

/* ---- The driver's calls */

/* This lists only the memory nodes. */
CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
    *numNodes = hGraph->memory_node_count;
    for (size_t i = 0; nodes && i < *numNodes; i++)
        nodes[i] = (CUgraphNode)&hGraph->memory_nodes[i];
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags)
{
    AS_DRIVER(cudaGraphInstantiate(phGraphExec, hGraph, flags));
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    AS_DRIVER(cudaGraphLaunch(hGraphExec, hStream));
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    AS_DRIVER(cudaGraphExecDestroy(hGraphExec));
}
