#include "frameworks/torch/autograd.h"

#include "frameworks/torch/imports.h"
#include "runtime/runtime.h"
#include "runtime/thread.h"
#include "trace/python/site.h"
#include "vram_adapters.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

static pthread_mutex_t tag_mutex = PTHREAD_MUTEX_INITIALIZER;
static char *backward_tag;

/* `backward_tag` is valid at every instruction, so a child only has to unlock the mutex. */
static void reset_mutex_in_child(void)
{
    pthread_mutex_init(&tag_mutex, NULL);
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_mutex_in_child);
}

void vram_torch_tag_backward(const char *tag)
{
    char *copy = tag ? strdup(tag) : NULL;
    pthread_mutex_lock(&tag_mutex);
    char *previous = backward_tag;
    backward_tag = copy;
    pthread_mutex_unlock(&tag_mutex);
    free(previous);
}

static bool is_autograd_thread(void)
{
    static const char PREFIX[] = "pt_autograd";
    static _Thread_local char name[16];
    if (!name[0])
        prctl(PR_GET_NAME, name);
    return strncmp(name, PREFIX, strlen(PREFIX)) == 0;
}

char *vram_autograd_copy_tag(void)
{
    if (!is_autograd_thread() || vram_thread.tag)
        return NULL;
    pthread_mutex_lock(&tag_mutex);
    char *copy = backward_tag ? strdup(backward_tag) : NULL;
    pthread_mutex_unlock(&tag_mutex);
    return copy;
}

/* ---- The site of backward() */

#define BINDINGS_LIBRARY "libtorch_python.so"
#define EXECUTE_PREFIX "_ZN5torch8autograd6Engine7executeERKSt6vector"

/* torch::autograd::Engine::execute returns a std::vector. Its parameters are `this`, references and flags, and versions
 * differ in the number of flags, so more words are forwarded than any has. */
struct tensor_vector {
    void *pointers[3];
};

typedef uintptr_t word;
static struct tensor_vector (*execute)(word, word, word, word, word, word, word, word, word, word, word, word);
static _Atomic(struct vram_site *) backward_site;

static struct tensor_vector intercept_execute(word a, word b, word c, word d, word e, word f, word g, word h, word i,
                                              word j, word k, word l)
{
    if (vram_runtime.trace_level && !is_autograd_thread())
        backward_site = vram_python_extend_site(NULL);
    return execute(a, b, c, d, e, f, g, h, i, j, k, l);
}

static void redirect_execute(void)
{
    void *library = dlopen(BINDINGS_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (library)
        vram_redirect_import(library, EXECUTE_PREFIX, intercept_execute, (void **)&execute);
}

struct vram_site *vram_autograd_find_python_site(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, redirect_execute);
    struct vram_site *site = vram_python_extend_site(NULL);
    return site || !is_autograd_thread() ? site : backward_site;
}
