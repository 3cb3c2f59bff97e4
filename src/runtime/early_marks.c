#include "runtime/early_marks.h"

#include "trace/log.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_EARLY_MARKS = 64 };

static struct vram_event marks[MAX_EARLY_MARKS];
static size_t mark_count;

void vram_keep_early_mark(const struct vram_event *mark)
{
    char *name = mark_count < MAX_EARLY_MARKS ? strdup(mark->name) : NULL;
    if (!name)
        return;
    marks[mark_count] = *mark;
    marks[mark_count++].name = name;
}

void vram_flush_early_marks(void)
{
    for (struct vram_event *mark = marks; mark < marks + mark_count; mark++) {
        if (vram_log_level)
            vram_log_event(mark);
        free((void *)mark->name);
    }
    mark_count = 0;
}
