#include "frameworks/adapters.h"

#include "api/free.h"
#include "runtime/thread.h"
#include "trace/log.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct vram_site *vram_adapter_choose_site(struct vram_site *python_site, const char *framework)
{
    if (!python_site)
        return vram_site_get(framework, 0);
    vram_start(); /* the first call sets the trace level; the allocation reports a failure */
    return vram_runtime.trace_level >= 3 ? python_site : python_site->without_stack;
}

static vram_status select_device(int cuda_ordinal, vram_device **out)
{
    if (vram_has_started() && (*out = vram_select_on_gpu(cuda_ordinal)))
        return VRAM_OK;
    char name[24]; /* the general lookup starts the library, applies soft placement and reports errors */
    snprintf(name, sizeof name, "cuda:%d", cuda_ordinal);
    return vram_device_find(name, out);
}

/* Under an adapter the limit bounds the pool alone, so that a fixed reservation leaves cuBLAS its memory, unless the
 * user has asked for the preload. */
static void set_limit_scope(void)
{
    vram_runtime.limits_pool_only = getenv("_VRAM_IMPLICIT_PRELOAD") != NULL;
}

vram_status vram_adapter_allocate(void **out, vram_request request, int cuda_ordinal,
                                  struct vram_adapter_options options)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_limit_scope);
    vram_status status = select_device(cuda_ordinal, &request.device);
    return status == VRAM_OK ? vram_allocate_for_adapter(out, &request, options) : status;
}

void vram_adapter_free_on_all_streams(void *pointer)
{
    vram_free_from((struct vram_pool_free){.pointer = pointer, .stream = VRAM_SYNCHRONOUS, .no_wait = true},
                   VRAM_ORIGIN(__FILE__, __LINE__));
}

void vram_adapter_free(void *pointer, vram_stream stream)
{
    if (vram_free_async(pointer, stream) == VRAM_ERR_CAPTURING)
        vram_adapter_free_on_all_streams(pointer);
}
