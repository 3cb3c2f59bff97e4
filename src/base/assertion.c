#include "base/assertion.h"

#include "base/error.h"

#include <stdlib.h>

void vram_abort_on_assertion(const char *condition, const char *file, int line)
{
    vram_warn("%s:%d: assertion failed: %s", file, line, condition);
    abort();
}
