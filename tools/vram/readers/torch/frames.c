#include "readers/torch/frames.h"

#include "readers/bounds.h"
#include "readers/intern.h"
#include "trace/python/frames.h"
#include "util/memory.h"

/* How well a frame does as the site. */
enum site_priority { RECORDER, NATIVE, BACKWARD, INSTALLED_PYTHON, OWN_PYTHON };

static enum site_priority get_site_priority(const char *file, const char *function)
{
    static const char *const recorder[] = {"torch::unwind", "CapturedTraceback", "gather_with_cpp", "CachingAllocator",
                                           NULL};
    if (ends_with(file, ".py") || file[0] == '<')
        return vram_python_classify_file(file) == VRAM_PYTHON_PROGRAM_FILE ? OWN_PYTHON : INSTALLED_PYTHON;
    if (contains_any(function, recorder))
        return RECORDER;
    return starts_with(function, "torch::autograd::") && strstr(function, "::apply(") ? BACKWARD : NATIVE;
}

struct ranked_frame {
    const struct frame *frame;
    const char *site;
    enum site_priority site_priority;
};

static struct ranked_frame describe(const struct value *value)
{
    const char *file = get_text_member(value, "filename");
    const char *function = get_text_member(value, "name");
    uint64_t line = get_number_member(value, "line");
    file = file ? file : "";
    function = function ? function : intern_string("?");
    bool has_location = *file && line != 0 && line != UNKNOWN;
    const struct frame *frame =
        intern_frame((struct frame){.function = function, .file = has_location ? file : NULL, .line = line});
    return (struct ranked_frame){frame, has_location ? place_of(frame) : frame->text,
                                 get_site_priority(file, function)};
}

/* Snapshots share their frames, so each is described once. Its note lasts as long as the pickle. */
static const struct ranked_frame *get_ranked_frame(struct value *frame)
{
    if (!frame->note) {
        struct ranked_frame *described = allocate_zeroed(1, sizeof *described);
        *described = describe(frame);
        frame->note = described;
    }
    return frame->note;
}

void resolve_torch_site(struct event *event, const struct value *owner)
{
    /* PyTorch 2.0 and before keep a block's frames under its history, with the latest use first. */
    const struct value *list = get_member(owner, "frames", VALUE_LIST);
    const struct value *uses = list && list->count ? NULL : get_member(owner, "history", VALUE_LIST);
    if (uses && uses->count)
        list = get_member(uses->items[0], "frames", VALUE_LIST);
    size_t count = list ? vram_min(list->count, FRAME_LIMIT) : 0;
    const struct ranked_frame *best = NULL;
    for (size_t i = 0; i < count; i++)
        if (!best || get_ranked_frame(list->items[i])->site_priority > best->site_priority)
            best = get_ranked_frame(list->items[i]);
    if (!best)
        return;

    /* Where there are Python frames, the interpreter's and PyTorch's C++ frames between them are only noise. */
    enum site_priority least = best->site_priority >= INSTALLED_PYTHON ? INSTALLED_PYTHON : NATIVE;
    const struct frame *frames[FRAME_LIMIT];
    size_t depth = 0;
    for (size_t i = 0; i < count; i++)
        if (get_ranked_frame(list->items[i])->site_priority >= least)
            frames[depth++] = get_ranked_frame(list->items[i])->frame;
    event->stack = intern_stack(frames, depth);
    event->site = best->site;
    event->site_frame = best->frame;
}
