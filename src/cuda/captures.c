#include "cuda/captures.h"

#include "base/compiler.h"
#include "cuda/cuda_call.h"

/* CUDA 13 added the edges' data to two calls. Without it, they fail on an edge that has any. */
#if CUDART_VERSION >= 13000
#define IN_CUDA_13(argument) argument,
#else
#define IN_CUDA_13(argument)
#endif

static cudaError_t describe_capture(vram_stream stream, struct vram_capture *capture)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    cudaGraph_t graph = NULL;
    cudaError_t result = cudaStreamGetCaptureInfo(stream, &status, &id, &graph, NULL, IN_CUDA_13(NULL) NULL);
    *capture = (struct vram_capture){.id = id, .graph = graph};
    if (status != cudaStreamCaptureStatusNone)
        capture->state = status == cudaStreamCaptureStatusActive ? VRAM_CAPTURING : VRAM_CAPTURE_INVALIDATED;
    return result;
}

vram_status vram_cuda_get_capture_info(struct vram_gpu *self, vram_stream stream, struct vram_capture *capture)
{
    RETURN_CALL(self, "cudaStreamGetCaptureInfo", describe_capture(stream, capture));
}

/* Every copy of a graph holds a reference to its user objects. */
static cudaError_t attach_user_object(cudaGraph_t graph, void (*destructor)(void *), void *argument)
{
    cudaUserObject_t object = NULL;
    cudaError_t result = cudaUserObjectCreate(&object, argument, destructor, 1, cudaUserObjectNoDestructorSync);
    if (result != cudaSuccess)
        destructor(argument);
    else if ((result = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove)) != cudaSuccess)
        cudaUserObjectRelease(object, 1);
    return result;
}

vram_status vram_cuda_add_graph_destructor(struct vram_gpu *self, void *graph, void (*destructor)(void *),
                                           void *argument)
{
    vram_status status = vram_cuda_enter(self);
    if (status == VRAM_OK)
        return vram_cuda_leave(self, "Attaching an object to the graph",
                               attach_user_object(graph, destructor, argument));
    destructor(argument);
    return status;
}

/* ---- Order within a capture, from the graph's edges */

static cudaError_t read_dependencies(vram_stream stream, struct vram_capture_dependencies *dependencies)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaGraphNode_t *nodes = NULL;
    size_t count = 0;
    cudaError_t result = cudaStreamGetCaptureInfo(stream, &status, NULL, NULL, &nodes,
                                                  IN_CUDA_13(&(const cudaGraphEdgeData *){0}) & count);
    dependencies->is_valid =
        result == cudaSuccess && status == cudaStreamCaptureStatusActive && count <= VRAM_COUNT(dependencies->nodes);
    for (dependencies->count = 0; dependencies->is_valid && dependencies->count < count; dependencies->count++)
        dependencies->nodes[dependencies->count] = nodes[dependencies->count];
    return result;
}

struct vram_capture_dependencies vram_cuda_get_capture_dependencies(struct vram_gpu *self, vram_stream stream)
{
    struct vram_capture_dependencies dependencies = {0};
    if (vram_cuda_enter(self) == VRAM_OK)
        vram_cuda_leave(self, "cudaStreamGetCaptureInfo", read_dependencies(stream, &dependencies));
    return dependencies;
}

static bool remove_node(struct vram_capture_dependencies *dependencies, const void *node)
{
    for (size_t i = 0; i < dependencies->count; i++) {
        if (dependencies->nodes[i] == node) {
            dependencies->nodes[i] = dependencies->nodes[--dependencies->count];
            return true;
        }
    }
    return false;
}

/* Breadth first and bounded, from the stream's latest nodes back. Nodes that stay in `remaining` were not found. */
static cudaError_t search_ancestors(vram_stream stream, struct vram_capture_dependencies *remaining)
{
    enum { MAX_VISITED_NODES = 4096, QUEUE_CAPACITY = 64 };
    struct vram_capture_dependencies latest;
    cudaGraphNode_t queue[QUEUE_CAPACITY];
    cudaError_t result = read_dependencies(stream, &latest);
    size_t end = latest.count;
    for (size_t i = 0; i < end; i++)
        queue[i] = latest.nodes[i];
    for (size_t head = 0; head < end && head < MAX_VISITED_NODES && remaining->count && result == cudaSuccess; head++) {
        cudaGraphNode_t predecessors[VRAM_COUNT(latest.nodes)];
        size_t count = VRAM_COUNT(predecessors);
        if (remove_node(remaining, queue[head % QUEUE_CAPACITY]) && !remaining->count)
            break;
        result = cudaGraphNodeGetDependencies(queue[head % QUEUE_CAPACITY], predecessors,
                                              IN_CUDA_13((cudaGraphEdgeData[VRAM_COUNT(predecessors)]){0}) & count);
        for (size_t i = 0;
             result == cudaSuccess && i < vram_min(count, VRAM_COUNT(predecessors)) && end - head < QUEUE_CAPACITY; i++)
            queue[end++ % QUEUE_CAPACITY] = predecessors[i];
    }
    return result;
}

static vram_status search_ancestors_relaxed(struct vram_gpu *self, vram_stream stream,
                                            struct vram_capture_dependencies *remaining)
{
    RETURN_RELAXED_CALL(self, "Reading the captured graph", search_ancestors(stream, remaining));
}

bool vram_cuda_stream_depends_on(struct vram_gpu *self, vram_stream stream,
                                 struct vram_capture_dependencies dependencies)
{
    return dependencies.is_valid && search_ancestors_relaxed(self, stream, &dependencies) == VRAM_OK &&
           !dependencies.count;
}
