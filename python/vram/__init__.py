"""libvram from Python: GPUs and their settings, marks and tags for the log, and allocators for PyTorch and CuPy.

    import vram
    vram.set_limit(0, 8 << 30)     # or any setting from the environment, which wins: VRAM_LIMIT=8G
    vram.use_in_torch()            # or vram.use_in_cupy(), before anything is on the GPU

    vram.mark("step")              # a step boundary in the log
    with vram.tag("encoder"):      # a name for what is allocated inside
        ...

A failed call raises RuntimeError, or ValueError for an invalid argument, with the library's message.
"""

from ._cupy import use_in_cupy
from ._devices import (
    Device,
    GpuProperties,
    device,
    get_gpu_properties,
    is_gpu_available,
    list_devices,
    list_gpus,
    reset_peaks,
    stats,
    trim,
)
from ._settings import (
    set_fraction,
    set_growth,
    set_limit,
    set_log_placement,
    set_option,
    set_partitions,
    set_soft_placement,
    set_trace_level,
    set_visible_gpus,
)
from ._torch import use_in_torch
from ._tracing import mark, tag

__version__ = "0.2.0"

__all__ = [
    "Device",
    "GpuProperties",
    "device",
    "get_gpu_properties",
    "is_gpu_available",
    "list_devices",
    "list_gpus",
    "mark",
    "reset_peaks",
    "set_fraction",
    "set_growth",
    "set_limit",
    "set_log_placement",
    "set_option",
    "set_partitions",
    "set_soft_placement",
    "set_trace_level",
    "set_visible_gpus",
    "stats",
    "tag",
    "trim",
    "use_in_cupy",
    "use_in_torch",
]
