#include "readers/intern.h"

#include "readers/function_name.h"
#include "util/table.h"

#include <inttypes.h>

struct kept_text {
    UT_hash_handle hh;
    char text[];
};

struct kept_frame {
    UT_hash_handle hh;
    struct frame frame;
};

struct kept_stack {
    UT_hash_handle hh;
    struct stack stack;
    const struct frame *frames[]; /* and after them, their texts */
};

static struct kept_text *texts;
static struct kept_frame *kept_frames;
static struct kept_stack *stacks;

const char *find_interned(const char *text, size_t length)
{
    struct kept_text *kept;
    HASH_FIND(hh, texts, text, length, kept);
    return kept ? kept->text : NULL;
}

const char *intern(const char *text, size_t length)
{
    const char *found = find_interned(text, length);
    if (found)
        return found;
    struct kept_text *kept = allocate_zeroed(1, sizeof *kept + length + 1);
    memcpy(kept->text, text, length);
    HASH_ADD_KEYPTR(hh, texts, kept->text, length, kept);
    return kept->text;
}

const char *intern_string(const char *text)
{
    return intern(text, strlen(text));
}

const char *intern_and_free(char *text)
{
    const char *kept = intern_string(text);
    free(text);
    return kept;
}

size_t interned_count(void)
{
    return HASH_COUNT(texts);
}

const char *place_of(const struct frame *frame)
{
    return frame->file ? intern_and_free(allocate_formatted("%s:%" PRIu64, frame->file, frame->line)) : NULL;
}

const struct frame *intern_frame(struct frame frame)
{
    if (!frame.file)
        frame.line = UNKNOWN;
    if (!frame.text && frame.function && frame.file)
        frame.text = intern_and_free(
            allocate_formatted("%s %s:%" PRIu64, shorten_function_name(frame.function), frame.file, frame.line));
    else if (!frame.text)
        frame.text = frame.function ? shorten_function_name(frame.function) : place_of(&frame);
    struct kept_frame *kept;
    HASH_FIND(hh, kept_frames, &frame, sizeof frame, kept);
    if (!kept) {
        kept = allocate_zeroed(1, sizeof *kept);
        kept->frame = frame;
        HASH_ADD(hh, kept_frames, frame, sizeof frame, kept);
    }
    return &kept->frame;
}

const struct stack *intern_stack(const struct frame *const *frames, size_t depth)
{
    if (depth == 0)
        return NULL;
    size_t bytes = depth * sizeof *frames;
    struct kept_stack *kept;
    HASH_FIND(hh, stacks, frames, bytes, kept);
    if (!kept) {
        kept = allocate_zeroed(1, sizeof *kept + 2 * bytes);
        memcpy(kept->frames, frames, bytes);
        const char **frame_texts = (const char **)(kept->frames + depth);
        for (size_t i = 0; i < depth; i++)
            frame_texts[i] = frames[i]->text;
        kept->stack = (struct stack){.depth = depth, .frames = frame_texts, .details = kept->frames};
        HASH_ADD_KEYPTR(hh, stacks, kept->frames, bytes, kept);
    }
    return &kept->stack;
}

void free_interned(void)
{
    TABLE_CLEAR(texts, free);
    TABLE_CLEAR(kept_frames, free);
    TABLE_CLEAR(stacks, free);
}
