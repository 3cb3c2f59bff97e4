#include "readers/log/frames.h"

#include "readers/bounds.h"
#include "readers/function_name.h"
#include "readers/intern.h"
#include "util/table.h"

struct resolved {
    const struct stack *stack;
    const struct frame *own; /* the innermost frame of the user's, or NULL if it has none */
    const char *site;        /* what that frame is called as a site */
    const char *latest_site; /* that the program gave with this stack, and the frame that it means, if the user's */
    const struct frame *latest_site_frame;
    UT_hash_handle hh;
    char logged[];
};

struct resolver {
    const struct frame *frames[FRAME_LIMIT];
    size_t depth;
    const struct frame *own;
};

static bool is_library_location(const char *place)
{
    static const char *const parts[] = {
        "cuda_runtime.h:",
        "cuda_runtime_api.h:",
        "/thrust/",
        "/cub/",
        "/cccl/",
        "/Kokkos_",
        "/libkokkos",
        "/cuda/include/",
        "/include/cuda/",
        "/cuda/std/",
        "/include/c++/",
        "vram_cuda.h:",
        "/vram.h:",
        "/vram.hpp:",
        "/vram.f90:",
        "/libvram.so",
        "/libcudart.so",
        "/libstdc++.so",
        "/libc++.so",
        "/libcuda.so",
        "/libvram_preload.so",
        NULL,
    };
    return place && (contains_any(place, parts) || starts_with(place, "vram.f90:") || starts_with(place, "Kokkos_"));
}

/* For code that was built without line numbers. */
static bool is_library_function(const struct symbol *symbol)
{
    const char *name = symbol->function ? shorten_function_name(symbol->function) : NULL;
    static const char *const starts[] = {
        "__wrap_",    "vram_",           "__vram_MOD_",    "vram::",           "thrust::", "cub::",
        "Kokkos::",   "KokkosKernels::", "KokkosSparse::", "cuda::",           "std::",    "__gnu_cxx::",
        "cudaMalloc", "cudart::",        "__cudart",       "libcudart_static_"};
    for (size_t i = 0; name && i < VRAM_COUNT(starts); i++)
        if (starts_with(name, starts[i]))
            return true;
    return name && !symbol->file && skip_literal(&name, "cuda") && *name >= 'A' && *name <= 'Z'; /* a static cudart's */
}

static void add_frame(struct resolver *resolver, const char *logged, struct symbol symbol)
{
    struct frame parts = {NULL, symbol.function, symbol.file, symbol.line, parse_module_path(logged, NULL)};
    if (!symbol.file)
        parts.text = symbol.function
                         ? intern_and_free(allocate_formatted("%s %s", shorten_function_name(symbol.function), logged))
                         : logged;
    const struct frame *frame = intern_frame(parts);
    if (resolver->depth < FRAME_LIMIT)
        resolver->frames[resolver->depth++] = frame;
    if (!resolver->own && !is_library_location(place_of(frame)) && !is_library_location(logged) &&
        !is_library_function(&symbol))
        resolver->own = frame;
}

/* An interpreter logs a frame by name: "forward model.py:12". */
static struct symbol parse_named_frame(const char *logged)
{
    const char *colon = strrchr(logged, ':');
    const char *at = colon ? colon + 1 : "";
    uint64_t line;
    if (!parse_decimal(&at, &line) || *at)
        return (struct symbol){0};
    const char *space = logged[0] == '/' ? NULL : memchr(logged, ' ', (size_t)(colon - logged));
    const char *file = space ? space + 1 : logged;
    return (struct symbol){space ? intern(logged, (size_t)(space - logged)) : NULL,
                           intern(file, (size_t)(colon - file)), line};
}

static struct resolved *find_resolved(struct resolved *table, struct span logged)
{
    struct resolved *resolved;
    HASH_FIND(hh, table, logged.text, logged.length, resolved);
    return resolved;
}

static struct resolved *keep_resolved(struct resolved **table, struct span logged, const struct resolver *resolver)
{
    struct resolved *resolved = allocate_zeroed(1, sizeof *resolved + logged.length);
    memcpy(resolved->logged, logged.text, logged.length);
    resolved->stack = intern_stack(resolver->frames, resolver->depth);
    resolved->own = resolver->own;
    resolved->site = !resolver->own ? NULL : resolver->own->file ? place_of(resolver->own) : resolver->own->text;
    HASH_ADD_KEYPTR(hh, *table, resolved->logged, logged.length, resolved);
    return resolved;
}

/* One logged frame is several where calls were inlined. */
static const struct resolved *resolve_frame(struct frame_cache *cache, struct input *input,
                                            const struct process *process, struct span escaped)
{
    const struct resolved *resolved = find_resolved(cache->frames, escaped);
    if (resolved)
        return resolved;
    struct resolver resolver = {0};
    const char *logged = intern_unescaped(escaped);
    struct symbol_list found = find_symbols(&cache->modules, input, process, logged);
    if (found.count == 0)
        add_frame(&resolver, logged, parse_named_frame(logged));
    for (size_t i = 0; i < found.count; i++)
        add_frame(&resolver, logged, found.symbols[i]);
    return keep_resolved(&cache->frames, escaped, &resolver);
}

static struct resolved *resolve_stack(struct frame_cache *cache, struct input *input, const struct process *process,
                                      struct span stack)
{
    struct resolved *resolved = find_resolved(cache->stacks, stack);
    if (resolved)
        return resolved;
    struct resolver resolver = {0};
    for (const char *at = stack.text, *end = at + stack.length; at < end && resolver.depth < FRAME_LIMIT;) {
        const char *bar = memchr(at, '|', (size_t)(end - at));
        struct span logged = trim_span(at, bar ? bar : end);
        at = bar ? bar + 1 : end;
        if (logged.length == 0)
            continue;
        const struct resolved *frame = resolve_frame(cache, input, process, logged);
        for (size_t i = 0; i < frame->stack->depth && resolver.depth < FRAME_LIMIT; i++)
            resolver.frames[resolver.depth++] = frame->stack->details[i];
        resolver.own = resolver.own ? resolver.own : frame->own;
    }
    return keep_resolved(&cache->stacks, stack, &resolver);
}

static bool lacks_file(const char *site)
{
    const char *plus = strrchr(site, '+');
    return plus && starts_with(plus, "+0x") && !strchr(plus, ':');
}

/* A Python frame has no module, so it takes that of the native frame that made the call. */
static const struct frame *add_module(const struct frame *frame, const struct frame *native)
{
    struct frame copy = *frame;
    copy.module = frame->module ? frame->module : native->module;
    return intern_frame(copy);
}

/* A wrapper may pass on its caller's __FILE__ and __LINE__, so "mesh.c:17" need not be the innermost frame. */
static const struct frame *find_site_frame(const struct resolved *resolved, const char *site)
{
    const char *slash = strrchr(site, '/');
    for (size_t i = 0; i < resolved->stack->depth; i++)
        if (resolved->stack->details[i]->file && ends_with(resolved->stack->frames[i], slash ? slash + 1 : site))
            return add_module(resolved->stack->details[i], resolved->own);
    const struct frame *own = resolved->own;
    size_t name_length = strcspn(slash ? slash + 1 : site, ":");
    const char *file = intern(slash ? slash + 1 : site, name_length);
    return !own->file || ends_with(own->file, file) ? own
                                                    : intern_frame((struct frame){.text = site, .module = own->module});
}

void resolve_event_site(struct frame_cache *cache, struct input *input, struct event *event, struct span logged_site,
                        struct span stack)
{
    const char *site = event->site;
    bool is_offset = site && lacks_file(site);
    struct resolved *resolved = stack.length ? resolve_stack(cache, input, event->process, stack) : NULL;
    event->stack = resolved ? resolved->stack : NULL;
    if (resolved && resolved->own && site && resolved->latest_site != site) {
        resolved->latest_site = site;
        resolved->latest_site_frame = is_offset || is_library_location(site) ? NULL : find_site_frame(resolved, site);
    }
    if (resolved && resolved->own && site && resolved->latest_site_frame) {
        event->site_frame = resolved->latest_site_frame;
    } else if (resolved && resolved->own) {
        event->site = resolved->site;
        event->site_frame = resolved->own;
    } else if (is_offset) {
        const struct resolved *frame = resolve_frame(cache, input, event->process, logged_site);
        event->site = frame->own ? frame->site : frame->stack->frames[0];
        event->site_frame = frame->own ? frame->own : frame->stack->details[0];
    }
}

void frame_cache_clear(struct frame_cache *cache)
{
    TABLE_CLEAR(cache->stacks, free);
    TABLE_CLEAR(cache->frames, free);
}
