/* These tests are built for vram_cuda.h and, with RELINKED, for the linker's --wrap; each also with
 * per-thread streams. */
#pragma once

#include "mock.h"
#include "support/streams.h"
#include "support/support.h"
#include "vram_cuda.h"

#include <pthread.h>
#include <stdlib.h>

#ifdef RELINKED
#define PORTED(call) call
#else
#define PORTED(call) vram_##call
#endif

static inline vram_stats stats(void)
{
    vram_stats now;
    assert_ok(vram_device_stats(NULL, &now));
    return now;
}
