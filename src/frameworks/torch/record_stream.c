#include "frameworks/torch/record_stream.h"

#include "api/pointers.h"
#include "base/hash.h"
#include "cuda/cuda.h"
#include "frameworks/adapters.h"
#include "pool/deferred.h"
#include "runtime/runtime.h"
#include "vram_adapters.h"

#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

struct recorded_stream {
    vram_stream stream;
    struct recorded_stream *next;
};

struct recorded_block {
    void *pointer;
    struct vram_pool *pool;
    struct recorded_stream *streams;
    UT_hash_handle hh;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct recorded_block *blocks;
static atomic_bool has_blocks;       /* most programs record nothing, and never take the mutex */
static atomic_bool has_lost_records; /* any block may then be in use on any stream */

/* If another thread held the mutex, the table may be inconsistent. */
static void reset_in_child(void)
{
    if (pthread_mutex_trylock(&mutex) != 0) {
        blocks = NULL;
        has_lost_records = true;
    }
    pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

/* ---- Recording ---- */

static struct recorded_block *find_or_add_block(void *pointer, struct vram_pool *pool)
{
    struct recorded_block *block;
    HASH_FIND_PTR(blocks, &pointer, block);
    if (block || !(block = malloc(sizeof *block)))
        return block;
    *block = (struct recorded_block){.pointer = pointer, .pool = pool};
    HASH_ADD_PTR(blocks, pointer, block);
    if (block->hh.tbl)
        return block;
    free(block);
    return NULL;
}

static bool add_stream(struct recorded_block *block, vram_stream stream)
{
    struct recorded_stream *recorded;
    LL_SEARCH_SCALAR(block->streams, recorded, stream, stream);
    if (!recorded && (recorded = malloc(sizeof *recorded))) {
        recorded->stream = stream;
        LL_PREPEND(block->streams, recorded);
    }
    return recorded;
}

void vram_torch_record_stream(void *ptr, vram_stream stream)
{
    struct vram_location location;
    if (vram_classify_pointer(ptr, &location) != VRAM_IN_BLOCK) /* a tensor may wrap external memory */
        return;
    pthread_mutex_lock(&mutex);
    struct recorded_block *block = find_or_add_block(location.block.pointer, location.pool);
    if (!block || !add_stream(block, stream))
        has_lost_records = true;
    has_blocks = true;
    pthread_mutex_unlock(&mutex);
}

/* ---- Freeing ---- */

static struct recorded_block *remove_block(void *pointer)
{
    if (!has_blocks)
        return NULL;
    struct recorded_block *block;
    pthread_mutex_lock(&mutex);
    HASH_FIND_PTR(blocks, &pointer, block);
    if (block)
        HASH_DEL(blocks, block);
    has_blocks = blocks != NULL;
    pthread_mutex_unlock(&mutex);
    return block;
}

static void destroy_block(struct recorded_block *block)
{
    for (struct recorded_stream *recorded = block ? block->streams : NULL, *next; recorded; recorded = next) {
        next = recorded->next;
        free(recorded);
    }
    free(block);
}

/* The handle of a default stream does not identify its GPU, so it stands for that of every GPU in use. */
static bool add_default_streams(struct vram_deferred_free *deferred, const struct vram_gpu *own_gpu, vram_stream own)
{
    bool is_added = true;
    for (int ordinal = 0; ordinal < VRAM_MAX_GPUS; ordinal++) {
        struct vram_pool *pool = vram_layout_first_pool(&vram_runtime.layout, ordinal);
        struct vram_gpu *gpu = pool ? vram_pool_get_gpu(pool) : NULL;
        if (gpu && (gpu == own_gpu ? !vram_is_legacy_stream(own) : vram_pool_get_provider(pool)->has_context))
            is_added &= vram_deferred_add_stream(deferred, gpu, VRAM_LEGACY_HANDLE);
    }
    return is_added;
}

static bool add_recorded_stream(struct vram_deferred_free *deferred, struct vram_gpu *own_gpu, vram_stream own,
                                vram_stream recorded)
{
    if (vram_is_legacy_stream(recorded))
        return add_default_streams(deferred, own_gpu, own);
    if (recorded == own)
        return true;
    int ordinal = 0;
    bool has_ordinal = own_gpu->is_cuda && vram_cuda_get_stream_ordinal(recorded, &ordinal) == VRAM_OK;
    const struct vram_pool *pool = has_ordinal ? vram_layout_first_pool(&vram_runtime.layout, ordinal) : NULL;
    return vram_deferred_add_stream(deferred, pool ? vram_pool_get_gpu(pool) : own_gpu, recorded);
}

/* False if the caller must free the block now. */
static bool defer_free(const struct recorded_block *block, vram_stream own)
{
    struct vram_deferred_free *deferred = vram_deferred_begin(block->pool, block->pointer, own);
    if (!deferred) {
        has_lost_records = true;
        return false;
    }
    for (const struct recorded_stream *recorded = block->streams; recorded; recorded = recorded->next)
        if (!add_recorded_stream(deferred, vram_pool_get_gpu(block->pool), own, recorded->stream))
            has_lost_records = true;
    return !vram_deferred_commit(deferred);
}

static void free_on_stream(void *pointer, vram_stream stream)
{
    if (has_lost_records)
        vram_adapter_free_on_all_streams(pointer);
    else
        vram_adapter_free(pointer, stream);
}

void vram_torch_free_async(void *ptr, size_t bytes, int cuda_ordinal, vram_stream stream)
{
    (void)bytes, (void)cuda_ordinal;
    struct recorded_block *block = remove_block(ptr);
    if (!block || !defer_free(block, stream))
        free_on_stream(ptr, stream);
    destroy_block(block);
}

void vram_torch_free(void *ptr, size_t bytes, int cuda_ordinal, vram_stream stream)
{
    (void)bytes, (void)cuda_ordinal, (void)stream;
    destroy_block(remove_block(ptr));
    vram_adapter_free_on_all_streams(ptr);
}

void vram_torch_complete_deferred_frees(void)
{
    vram_stream stream = NULL;
    for (void *pointer; (pointer = vram_deferred_take_completed(&stream));)
        free_on_stream(pointer, stream);
}
