/* Gives an event of our log its stack and its site in the user's terms. */
#pragma once

#include "readers/log/modules.h"

/* What the stacks and sites of one run resolved to. */
struct frame_cache {
    struct modules modules;
    struct resolved *stacks;
    struct resolved *frames;
};

/* Sets the event's stack from a Stack field, which may be empty, and resolves a site that has no file. */
void resolve_event_site(struct frame_cache *cache, struct input *input, struct event *event, struct span logged_site,
                        struct span stack);
void frame_cache_clear(struct frame_cache *cache); /* but for its modules */
