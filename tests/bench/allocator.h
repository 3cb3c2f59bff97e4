/* An allocator under test. Each file in allocators/ is a module that the worker loads, one per process. */
#pragma once

#include "step.h"

#ifdef __cplusplus
extern "C" {
#endif

struct allocator {
    const char *name;
    /* Called once. A limit of 0 is none; otherwise it is also the GPU's size. With `fixed`, reserve it all now. */
    bool (*start)(size_t limit_bytes, bool fixed);
    bool (*replay)(const struct step *steps, size_t count, void **slots, struct streams streams);
};

/* Ends with a NULL name. */
extern const struct allocator allocators[];

#ifdef __cplusplus
}
#endif
