/* User objects. A destructor runs some time after the last reference has gone and the launches that held one have
 * finished, on a thread that may not call CUDA. */
#include "model.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

enum { DELAY_MICROSECONDS = 1000 };

struct CUuserObject_st {
    cudaHostFn_t destroy;
    void *argument;
    unsigned own_references, graph_references;
    struct clock launches;
    struct CUuserObject_st *prev, *next;
};

static cudaUserObject_t live, dying;
static bool destructors_deferred, reaping;

static cudaUserObject_t take_finished(void)
{
    lock();
    cudaUserObject_t object = dying;
    while (object && query(&object->launches) != cudaSuccess)
        object = object->next;
    if (object)
        DL_DELETE(dying, object);
    unlock();
    return object;
}

static void *run_destructors(void *unused)
{
    get_thread()->in_destructor = true;
    for (cudaUserObject_t object; (object = take_finished()); free(object))
        object->destroy(object->argument);
    return unused;
}

static void *reap(void *unused)
{
    for (bool more = true; more;) {
        usleep(DELAY_MICROSECONDS);
        run_destructors(NULL);
        lock();
        more = reaping = dying != NULL;
        unlock();
    }
    return unused;
}

static void end_if_unreferenced(cudaUserObject_t object)
{
    pthread_t thread;
    if (object->own_references || object->graph_references)
        return;
    DL_DELETE(live, object);
    DL_APPEND(dying, object);
    if (destructors_deferred || reaping)
        return;
    if (pthread_create(&thread, NULL, reap, NULL) != 0)
        abort();
    pthread_detach(thread);
    reaping = true;
}

void add_reference(struct references *references, cudaUserObject_t object)
{
    if (!(references->objects = reallocarray(references->objects, references->count + 1, sizeof(cudaUserObject_t))))
        abort();
    references->objects[references->count++] = object;
    object->graph_references++;
}

void drop_references(struct references *references, const struct clock *launches)
{
    for (size_t i = 0; i < references->count; i++) {
        cudaUserObject_t object = references->objects[i];
        join_clock(&object->launches, launches);
        object->graph_references--;
        end_if_unreferenced(object);
    }
    free(references->objects);
    *references = (struct references){0};
}

cudaError_t release_user_object(cudaUserObject_t object, unsigned count)
{
    if (count > object->own_references)
        return violation(cudaErrorInvalidValue, "releases references that it does not own");
    object->own_references -= count;
    end_if_unreferenced(object);
    return cudaSuccess;
}

static cudaError_t create(cudaUserObject_t *out, void *argument, cudaHostFn_t destroy, unsigned count, unsigned flags)
{
    if (!destroy || !count || flags != cudaUserObjectNoDestructorSync)
        return cudaErrorInvalidValue;
    cudaUserObject_t object = malloc(sizeof *object);
    if (!object)
        return cudaErrorMemoryAllocation;
    *object = (struct CUuserObject_st){.destroy = destroy, .argument = argument, .own_references = count};
    DL_APPEND(live, object);
    *out = object;
    return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t *object_out, void *ptr, cudaHostFn_t destroy,
                                 unsigned initialRefcount, unsigned flags)
{
    RUN(cudaUserObjectCreate, create(object_out, ptr, destroy, initialRefcount, flags));
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count)
{
    RUN(cudaUserObjectRelease, release_user_object(object, count));
}

void mock_defer_destructors(void)
{
    lock();
    destructors_deferred = true;
    unlock();
}

void mock_run_destructors(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_destructors, NULL) != 0)
        abort();
    pthread_join(thread, NULL);
}
