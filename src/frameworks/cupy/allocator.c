/* CuPy's allocator, as a Python builtin function: one written in Python costs several times CuPy's own pool. */
#include "base/python_api.h"
#include "frameworks/adapters.h"
#include "trace/python/site.h"
#include "vram_adapters.h"

#include <stdlib.h>

#define PER_THREAD_STREAM ((vram_stream)0x2)

/* The items of the tuple that python/vram/_cupy.py binds to the function. */
enum binding {
    GET_CURRENT_STREAM,
    GET_DEFAULT_STREAM_HANDLE,
    GET_DEVICE,
    HANDLE_ATTRIBUTE,
    UNOWNED_MEMORY,
    MEMORY_POINTER,
    HANDLE_FAILURE,
};

/* The owner of an UnownedMemory, in a capsule. */
struct array_block {
    void *pointer;
    PyObject *stream; /* a reference, so that the stream outlives the block */
    vram_stream handle;
    uint64_t thread_number;
};

/* Unlike a thread's id, it is never reused. */
static uint64_t get_thread_number(void)
{
    static _Atomic uint64_t thread_count;
    static _Thread_local uint64_t number;
    return number ? number : (number = ++thread_count);
}

static void destroy_block(struct array_block *block)
{
    bool is_other_threads_stream = block->handle == PER_THREAD_STREAM && block->thread_number != get_thread_number();
    if (is_other_threads_stream)
        vram_adapter_free_on_all_streams(block->pointer);
    else
        vram_adapter_free(block->pointer, block->handle);
    Py_DecRef(block->stream);
    free(block);
}

static void destroy_capsule(PyObject *capsule)
{
    destroy_block(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *call_binding(PyObject *bindings, enum binding binding)
{
    return PyObject_CallFunctionObjArgs(PyTuple_GetItem(bindings, binding), NULL);
}

/* Consumes the reference. `number` may be NULL; PyErr_Occurred then tells of the failure. */
static size_t take_integer(PyObject *number)
{
    size_t value = number ? PyLong_AsSize_t(number) : 0;
    Py_DecRef(number);
    return value;
}

/* Stream 0 is the per-thread stream under CUPY_CUDA_PER_THREAD_DEFAULT_STREAM. */
static vram_stream get_stream_handle(PyObject *bindings, PyObject *stream)
{
    size_t handle = take_integer(PyObject_GetAttr(stream, PyTuple_GetItem(bindings, HANDLE_ATTRIBUTE)));
    if (!handle && !PyErr_Occurred())
        handle = take_integer(call_binding(bindings, GET_DEFAULT_STREAM_HANDLE));
    return (vram_stream)handle;
}

/* HANDLE_FAILURE(status, size, is_final) collects garbage and returns, for a second attempt; or it raises. */
static bool allocate_block(PyObject *bindings, struct array_block *block, PyObject *size, PyObject *device)
{
    vram_request request = {.bytes = PyLong_AsSize_t(size), .stream = block->handle};
    int cuda_ordinal = (int)PyLong_AsSize_t(device);
    struct vram_adapter_options options = {.site = vram_adapter_choose_site(vram_python_extend_site(NULL), "CuPy")};
    for (size_t attempt = 0; !PyErr_Occurred(); attempt++) {
        request.flags = VRAM_FRAMEWORK_FLAGS | (attempt ? 0 : VRAM_QUIET);
        vram_status status = vram_adapter_allocate(&block->pointer, request, cuda_ordinal, options);
        if (status == VRAM_OK)
            return true;
        PyObject *status_number = PyLong_FromSize_t(status), *is_final = PyLong_FromSize_t(attempt);
        Py_DecRef(PyObject_CallFunctionObjArgs(PyTuple_GetItem(bindings, HANDLE_FAILURE), status_number, size, is_final,
                                               NULL));
        Py_DecRef(status_number);
        Py_DecRef(is_final);
    }
    return false;
}

/* Returns a capsule that frees the block when it is destroyed. */
static PyObject *create_owner(PyObject *bindings, PyObject *size, PyObject *device, void **pointer)
{
    struct array_block *block = calloc(1, sizeof *block);
    if (!block)
        return PyErr_NoMemory();
    block->thread_number = get_thread_number();
    block->stream = call_binding(bindings, GET_CURRENT_STREAM);
    block->handle = block->stream ? get_stream_handle(bindings, block->stream) : NULL;
    bool is_allocated = !PyErr_Occurred() && allocate_block(bindings, block, size, device);
    *pointer = block->pointer;
    PyObject *owner = is_allocated ? PyCapsule_New(block, NULL, destroy_capsule) : NULL;
    if (!owner)
        destroy_block(block);
    return owner;
}

/* MemoryPointer(UnownedMemory(address, size, owner, device), 0). Each step is skipped once one has failed. */
void *vram_cupy_allocate(void *bindings, void *size_argument)
{
    void *pointer = NULL;
    PyObject *size = PyNumber_Index(size_argument);
    PyObject *device = size ? call_binding(bindings, GET_DEVICE) : NULL;
    PyObject *owner = device ? create_owner(bindings, size, device, &pointer) : NULL;
    PyObject *address = owner ? PyLong_FromSize_t((uintptr_t)pointer) : NULL;
    PyObject *memory = address ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(bindings, UNOWNED_MEMORY), address, size,
                                                              owner, device, NULL)
                               : NULL;
    PyObject *offset = memory ? PyLong_FromSize_t(0) : NULL;
    PyObject *result =
        offset ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(bindings, MEMORY_POINTER), memory, offset, NULL) : NULL;
    PyObject *temporaries[] = {size, device, owner, address, memory, offset};
    for (size_t i = 0; i < sizeof temporaries / sizeof(void *); i++)
        Py_DecRef(temporaries[i]);
    return result;
}
