/* Folded stacks, as flamegraph.pl, inferno and speedscope read them: "outer;inner BYTES". */
#include "base/text.h"
#include "views/describe.h"
#include "views/export.h"
#include "views/stack_paths.h"

#include <inttypes.h>

/* The format has no quoting, so a semicolon is escaped as the log would. */
static void write_frame(FILE *stream, const char *raw, char after)
{
    while (*raw) {
        size_t length = *raw == ';' ? 0 : vram_get_printable_length(raw);
        if (length)
            fwrite_unlocked(raw, 1, length, stream);
        else
            fprintf(stream, "\\x%02X", (unsigned char)*raw);
        raw += vram_max(length, 1);
    }
    putc_unlocked(after, stream);
}

void export_folded(FILE *stream, const struct analysis *analysis)
{
    for (size_t i = 0; i < analysis->device_count; i++) {
        const char *title = analysis->device_count > 1 ? format_device_title(analysis, analysis->devices[i]) : NULL;
        struct stack_paths paths = build_stack_paths(&analysis->devices[i]->peak, SIZE_MAX);
        for (const struct stack_path *path = paths.items; path < paths.items + paths.count; path++) {
            if (title)
                write_frame(stream, title, ';');
            for (size_t k = 0; k < path->depth; k++)
                write_frame(stream, path->frames[k], k + 1 < path->depth ? ';' : ' ');
            fprintf(stream, "%" PRIu64 "\n", path->bytes);
        }
        stack_paths_clear(&paths);
    }
}
