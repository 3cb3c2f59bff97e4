#include "analysis/origins.h"

#include "analysis/filters.h"
#include "readers/intern.h"
#include "util/table.h"

#include <fnmatch.h>

struct trimmed_stack {
    struct call {
        const struct stack *stack;
        const char *site;
        const struct frame *site_frame;
    } call;
    struct call_path path;
    const char *site;
    const char *const *frames;
    size_t depth;
    UT_hash_handle hh;
    UT_hash_handle frames_handle;
};

static bool is_skipped(const struct patterns *skipped_frames, const struct frame *frame)
{
    for (size_t i = 0; i < skipped_frames->count; i++)
        if (strstr(frame->text, skipped_frames->items[i]) ||
            (frame->function && strstr(frame->function, skipped_frames->items[i])))
            return true;
    return matches_any(skipped_frames, frame->text);
}

/* A stack may start inside a library, well below the user's line that its site names. */
static size_t find_site_frame(const struct call *call)
{
    for (size_t i = 0; call->site && i < call->stack->depth; i++)
        if (strstr(call->stack->frames[i], call->site))
            return i;
    return 0;
}

static void trim_stack(struct trimmed_stack *trimmed, const struct patterns *skipped_frames)
{
    const struct stack *stack = trimmed->call.stack;
    const struct frame *site_frame = trimmed->call.site_frame;
    trimmed->site = trimmed->call.site;
    if (site_frame)
        trimmed->path = (struct call_path){.function = site_frame->function, .module = site_frame->module};
    if (!stack || !stack->depth)
        return;

    size_t own = find_site_frame(&trimmed->call);
    size_t first = own;
    while (first < stack->depth && is_skipped(skipped_frames, stack->details[first]))
        first++;
    if (first == stack->depth)
        first = own;
    const struct frame *frame = stack->details[first];
    if (first != own)
        trimmed->site = frame->text;
    if (trimmed->site && strstr(frame->text, trimmed->site))
        trimmed->path.function = frame->function;
    if (first != own || !trimmed->path.module)
        trimmed->path.module = frame->module;
    trimmed->path.details = stack->details + first;
    trimmed->frames = stack->frames + first;
    trimmed->depth = stack->depth - first;
}

const char *find_framework_name(const char *memory_kind)
{
    static const char *const names[][2] = {{"pytorch", "PyTorch"}, {"cupy", "CuPy"}, {"numba", "Numba"}};
    for (size_t i = 0; memory_kind && i < VRAM_COUNT(names); i++)
        if (strcmp(memory_kind, names[i][0]) == 0)
            return names[i][1];
    return NULL;
}

/* An adapter's blocks are the only ones from a pool that have a Python site and no native caller. */
static bool is_garbage_collected(const struct event *event)
{
    const struct frame *site = event->site_frame;
    if (event->memory_kind)
        return find_framework_name(event->memory_kind);
    return event->process->format == FORMAT_VRAM && event->async && site && !site->module && site->file &&
           fnmatch("*.py", site->file, 0) == 0;
}

/* The program may also call the runtime's functions in cupy_backends itself. */
static bool is_from_cupy_pool(const struct stack *stack)
{
    for (size_t i = 0; stack && i < stack->depth; i++)
        if (stack->details[i]->module && strstr(stack->details[i]->module, "/cupy/cuda/"))
            return true;
    return !stack;
}

/* A stream-ordered allocation is a tensor itself. */
static bool is_framework_cache(const struct event *event)
{
    static const char *const modules[] = {"/libc10_cuda.so", "/xla_cuda_plugin.so", "/jaxlib/", "/libtensorflow",
                                          "/libonnxruntime_providers_cuda.so"};
    const char *module = event->site_frame && !event->async ? event->site_frame->module : NULL;
    for (size_t i = 0; module && i < VRAM_COUNT(modules); i++)
        if (strstr(module, modules[i]))
            return true;
    if (module && strstr(module, "/cupy_backends/"))
        return is_from_cupy_pool(event->stack);
    return module && event->device == PINNED_DEVICE && strstr(module, "/libtorch_cuda.so");
}

/* Stacks that differ only in skipped frames become one. */
static void intern_trimmed_frames(struct origins *origins, struct trimmed_stack *trimmed)
{
    size_t bytes = trimmed->depth * sizeof *trimmed->frames;
    struct trimmed_stack *same;
    HASH_FIND(frames_handle, origins->by_frames, trimmed->frames, bytes, same);
    if (same)
        trimmed->frames = same->frames;
    else
        HASH_ADD_KEYPTR(frames_handle, origins->by_frames, trimmed->frames, bytes, trimmed);
}

struct origin get_origin(struct origins *origins, const struct patterns *skipped_frames, const struct event *event)
{
    struct origin origin = {
        .site = event->site, .tag = event->tag, .type = event->type, .rows = event->rows, .cols = event->cols};
    if (!event->stack && !event->site_frame)
        return origin;

    struct call call = {event->stack, event->site, event->site_frame};
    struct trimmed_stack *trimmed;
    HASH_FIND(hh, origins->by_event, &call, sizeof call, trimmed);
    if (!trimmed) {
        trimmed = allocate_zeroed(1, sizeof *trimmed);
        trimmed->call = call;
        trim_stack(trimmed, skipped_frames);
        if (!trimmed->path.module && find_framework_name(event->memory_kind))
            trimmed->path.module = intern_string(find_framework_name(event->memory_kind));
        trimmed->path.is_framework_cache = is_framework_cache(event);
        trimmed->path.is_garbage_collected = is_garbage_collected(event);
        if (trimmed->depth)
            intern_trimmed_frames(origins, trimmed);
        HASH_ADD(hh, origins->by_event, call, sizeof call, trimmed);
    }
    origin.site = trimmed->site;
    origin.frames = trimmed->frames;
    origin.depth = trimmed->depth;
    origin.path = &trimmed->path;
    return origin;
}

void origins_clear(struct origins *origins)
{
    HASH_CLEAR(frames_handle, origins->by_frames);
    TABLE_CLEAR(origins->by_event, free);
}

static bool is_in_libc(const struct origin *origin, size_t index)
{
    const char *module = origin->path && origin->path->details ? origin->path->details[index]->module : NULL;
    return module && strstr(module, "/libc.so");
}

size_t get_user_depth(const struct origin *origin)
{
    size_t depth = origin->depth;
    depth -= depth > 2 && is_in_libc(origin, depth - 2);
    while (depth > 1 && is_in_libc(origin, depth - 1))
        depth--;
    return depth;
}
