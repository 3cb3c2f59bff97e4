"""`vram run` puts this directory first on PYTHONPATH. It logs what the driver's hooks cannot see: the steps of PyTorch's
optimizers, and the arrays inside CuPy's and Numba's caches. It imports no framework itself, and then runs the program's
own sitecustomize."""

import functools
import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # importing typing would slow down every Python process of the launch
    from typing import Any, Callable

_library: "Any" = None


def _find_library() -> "Any":
    """Returns libvram once the preload has loaded it, with the driver; until then None."""
    global _library
    if _library is None:
        import ctypes

        try:
            library = ctypes.CDLL("libvram.so.0", os.RTLD_NOLOAD)
        except OSError:
            return None
        library.vram_cache_begin_request.argtypes = [ctypes.c_char_p]
        library.vram_cache_end_request.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
        library.vram_cache_log_free.argtypes = [ctypes.c_void_p]
        _library = library
    return _library


def _call_library(function_name: str, *arguments: object) -> None:
    library = _library or _find_library()
    if library:
        getattr(library, function_name)(*arguments)


def _begin_request(framework: bytes) -> None:
    if _library is None:
        import ctypes

        # The first request may be what loads the driver. The lookup of a hooked function makes the preload load libvram.
        try:
            ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2
        except OSError:
            return
    _call_library("vram_cache_begin_request", framework)


# ---- Frameworks


def _trace_torch(optimizer_module: "Any") -> None:
    """An iteration may step several optimizers, so a step begins when one of them is stepped again."""
    import threading
    import weakref

    torch = sys.modules["torch"]

    class ThreadState(threading.local):
        def __init__(self) -> None:
            self.stepped_optimizers: "weakref.WeakValueDictionary[int, object]" = weakref.WeakValueDictionary()

    state = ThreadState()

    def mark_step(optimizer: object, *_: object) -> None:
        # A ctypes call would break the compiled graph. PyTorch has the function from 2.3.
        if getattr(getattr(torch, "compiler", None), "is_compiling", bool)():
            return
        if not state.stepped_optimizers or id(optimizer) in state.stepped_optimizers:
            state.stepped_optimizers.clear()
            _call_library("vram_mark", b"Optimizer.step")
        state.stepped_optimizers[id(optimizer)] = optimizer

    optimizer_module.register_optimizer_step_post_hook(mark_step)


def _trace_cupy(cupy: "Any") -> None:
    import threading

    class ArrayHook(cupy.cuda.MemoryHook):
        name = "libvram"

        def malloc_preprocess(self, **_: int) -> None:
            _begin_request(b"cupy")

        def malloc_postprocess(self, mem_ptr: int, mem_size: int, **_: int) -> None:
            _call_library("vram_cache_end_request", mem_ptr, mem_size, cupy.cuda.get_current_stream().ptr)

        def free_preprocess(self, mem_ptr: int, **_: int) -> None:
            if _library:  # None again while Python shuts down
                _library.vram_cache_log_free(mem_ptr)

    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_thread_with_hook(thread: threading.Thread) -> None:
        ArrayHook().__enter__()  # CuPy keeps its hooks for each thread
        start_thread(thread)

    ArrayHook().__enter__()
    threading.Thread._bootstrap_inner = start_thread_with_hook  # type: ignore[attr-defined]


def _get_address(handle: "Any") -> int:
    """Numba's pointers are ints, ctypes values or objects of cuda-bindings. Any other handle gives 0."""
    value = getattr(handle, "value", getattr(handle, "handle", handle))
    return int(value) if hasattr(value, "__int__") else 0


def _trace_numba(driver_module: "Any") -> None:
    """Numba frees memory in batches, so its pending frees are a cache."""
    allocate = driver_module.NumbaCUDAMemoryManager.memalloc
    defer_free = driver_module._PendingDeallocs.add_item

    @functools.wraps(allocate)
    def memalloc(self: "Any", size: int) -> "Any":
        address = 0
        _begin_request(b"numba")
        try:
            memory = allocate(self, size)
            address = _get_address(memory.device_pointer)
            return memory
        finally:
            _call_library("vram_cache_end_request", address, size, None)

    @functools.wraps(defer_free)
    def add_item(self: "Any", destructor: "Any", handle: "Any", *size: int, **options: int) -> None:
        if size and _library:  # only memory has a size
            _library.vram_cache_log_free(_get_address(handle))
        defer_free(self, destructor, handle, *size, **options)

    driver_module.NumbaCUDAMemoryManager.memalloc = memalloc
    driver_module._PendingDeallocs.add_item = add_item


# ---- Running a function after a module's import


class _NotifyingLoader:
    """Stands in for a module's loader until the module is executed."""

    def __init__(self, loader: "Any", callback: "Callable[[Any], None]") -> None:
        self._loader, self._callback = loader, callback

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        try:
            self._callback(module)
        except Exception as error:  # the program must run with any version of the framework
            print(f"vram: cannot trace this version of {module.__name__}: {error!r}", file=sys.stderr)


class _ImportWatcher:
    """An entry of sys.meta_path."""

    callbacks = {"torch.optim.optimizer": _trace_torch, "cupy": _trace_cupy, "numba.cuda.cudadrv.driver": _trace_numba}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.callbacks:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.loader:
            spec.loader = _NotifyingLoader(spec.loader, self.callbacks[name])
        return spec


def _run_next_sitecustomize() -> None:
    directory = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != directory]
    spec = importlib.machinery.PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules["_vram_startup"] = sys.modules[__name__]
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


sys.meta_path.insert(0, _ImportWatcher())
_run_next_sitecustomize()
