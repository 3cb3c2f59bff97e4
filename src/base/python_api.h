/* The parts of CPython's stable ABI that libvram uses. They are weak, so libvram needs no Python to build or to run:
 * each is NULL in a process that has no interpreter. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#define VRAM_WEAK __attribute__((weak, visibility("default")))

typedef struct vram_python_object PyObject;

/* These need no GIL. */
VRAM_WEAK const char *Py_GetVersion(void);
VRAM_WEAK int Py_IsInitialized(void);
VRAM_WEAK void *PyGILState_GetThisThreadState(void);
VRAM_WEAK int PyCode_Addr2Line(const void *code, int byte_offset);
VRAM_WEAK extern char PyCode_Type[];

/* These do. */
VRAM_WEAK void Py_IncRef(PyObject *object);
VRAM_WEAK void Py_DecRef(PyObject *object);
VRAM_WEAK PyObject *PyErr_Occurred(void);
VRAM_WEAK PyObject *PyErr_NoMemory(void);
VRAM_WEAK PyObject *PyObject_CallFunctionObjArgs(PyObject *callable, ...);
VRAM_WEAK PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
VRAM_WEAK int PyObject_IsTrue(PyObject *object);
VRAM_WEAK PyObject *PyTuple_GetItem(PyObject *tuple, ssize_t index);
VRAM_WEAK PyObject *PyLong_FromSize_t(size_t value);
VRAM_WEAK size_t PyLong_AsSize_t(PyObject *object);
VRAM_WEAK PyObject *PyNumber_Index(PyObject *object);
VRAM_WEAK PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *capsule));
VRAM_WEAK void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
