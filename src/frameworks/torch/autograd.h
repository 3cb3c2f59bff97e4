/* backward() runs on autograd's own threads, which inherit a tag and a site from the program's. */
#pragma once

#include "trace/owner.h"

/* The inherited tag, which the caller frees. NULL on any other thread, and on one that has a tag of its own. */
char *vram_autograd_copy_tag(void);

/* This thread's Python site. On one of autograd's threads, which have no Python frames, it is the site of the latest
 * call of backward(). NULL if there is neither. */
struct vram_site *vram_autograd_find_python_site(void);
