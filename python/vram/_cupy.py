"""libvram as CuPy's allocator. The function that allocates is native: src/frameworks/cupy/allocator.c."""

from __future__ import annotations

import ctypes
import functools
import gc
from typing import Any

from ._devices import stats
from ._library import get_last_error, load_library

_ERR_OUT_OF_MEMORY = 1
_METH_O = 8


class _MethodDefinition(ctypes.Structure):
    """PyMethodDef"""

    _fields_ = [("name", ctypes.c_char_p), ("function", ctypes.c_void_p), ("flags", ctypes.c_int),
                ("doc", ctypes.c_char_p)]


@functools.cache
def _create_allocator(cupy: Any) -> Any:
    from cupy_backends.cuda.stream import get_default_stream_ptr  # type: ignore[import]

    class OutOfMemoryError(cupy.cuda.memory.OutOfMemoryError):
        """CuPy's own exception cannot carry a message."""

        def __str__(self) -> str:
            return self.message

        def __reduce__(self) -> tuple[Any, ...]:  # for workers that send their errors back
            return cupy.cuda.memory.OutOfMemoryError, super().__reduce__()[1]

    def handle_failure(status: int, size: int, is_final: int) -> None:
        message = get_last_error()
        if status != _ERR_OUT_OF_MEMORY:
            raise RuntimeError(message)
        if is_final or "(cause: injected)" in message:
            error = OutOfMemoryError(size, stats()["live_bytes"])
            error.message = message
            raise error
        gc.collect()  # as CuPy's own pool does before it fails

    function = ctypes.cast(load_library().vram_cupy_allocate, ctypes.c_void_p)
    definition = _MethodDefinition(b"vram_cupy_allocate", function, _METH_O)
    # In the order of `enum binding`.
    bindings = (cupy.cuda.get_current_stream, get_default_stream_ptr, cupy.cuda.runtime.getDevice, "ptr",
                cupy.cuda.UnownedMemory, cupy.cuda.MemoryPointer, handle_failure)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # it must outlive the function, even at exit
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), bindings, None)


def _has_context(cupy: Any) -> bool:
    try:
        return bool(cupy.cuda.driver.ctxGetCurrent())
    except (cupy.cuda.driver.CUDADriverError, RuntimeError):
        return False


def use_in_cupy() -> None:
    """Makes libvram CuPy's allocator. It does not initialize CUDA, and may be called again."""
    import cupy  # type: ignore[import]

    if _has_context(cupy):
        pool = cupy.get_default_memory_pool()
        if pool.used_bytes():
            raise RuntimeError(f"vram.use_in_cupy() came too late: CuPy's own pool holds {pool.used_bytes()} bytes of "
                               "arrays, which no limit or log would count. Call it straight after `import cupy`.")
        pool.free_all_blocks()
    cupy.cuda.set_allocator(_create_allocator(cupy))
