/* The calling thread's Python frames, read without the GIL: PyTorch allocates under a lock that is ordered after it.
 * A thread's frames, and the code objects that they hold, cannot change while that thread runs native code. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In rising order of preference for an allocation's site. */
enum vram_python_file_class { VRAM_PYTHON_FRAMEWORK_FILE, VRAM_PYTHON_PACKAGE_FILE, VRAM_PYTHON_PROGRAM_FILE };

enum vram_python_file_class vram_python_classify_file(const char *path);

/* Interned for the life of the process. */
struct vram_python_frame {
    const char *text;     /* "function path:line" */
    const char *location; /* "path:line" */
    enum vram_python_file_class file_class;
    bool is_module_call; /* one of the two frames that torch.nn.Module puts around each forward() */
};

/* Is there an interpreter whose frames can be read? It prints a note, once, if there is one whose frames cannot. */
bool vram_python_is_supported(void);

/* Over this thread's frames, innermost first. */
struct vram_python_iterator {
    const void *frame; /* NULL at the end */
    int depth;
};

/* Needs vram_python_is_supported. */
struct vram_python_iterator vram_python_begin_frames(void);

/* These need vram_site_lock. The first returns NULL at the end. The hash is a key for trace/python/cache.h, under which
 * a value may be added once the frames that it depends on have been read. */
const struct vram_python_frame *vram_python_next_frame(struct vram_python_iterator *iterator);
uint64_t vram_python_hash_frames(struct vram_python_iterator iterator);
