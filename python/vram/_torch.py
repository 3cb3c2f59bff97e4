"""libvram as PyTorch's CUDA allocator."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from ._devices import reset_peaks, stats, trim
from ._library import load_library


def _make_statistic(current: int = 0, peak: int = 0, allocated: int = 0, freed: int = 0) -> dict[str, dict[str, int]]:
    """libvram has no small and large pools, so everything counts as large."""
    values = {"current": current, "peak": max(peak, current), "allocated": allocated, "freed": freed}
    return {"all": values, "large_pool": values, "small_pool": dict.fromkeys(values, 0)}


def _get_memory_stats(cuda_ordinal: int) -> dict[str, Any]:
    """The result of torch.cuda.memory_stats_as_nested_dict. What libvram does not count is 0."""
    pool = stats(cuda_ordinal)
    live_bytes = _make_statistic(pool["live_bytes"], pool["peak_live_bytes"])
    blocks = _make_statistic(pool["live_blocks"], allocated=pool["allocations"], freed=pool["frees"])
    region_count = pool["driver_allocations"] - pool["driver_frees"]
    return {
        **dict.fromkeys(("allocated_bytes", "active_bytes", "requested_bytes"), live_bytes),
        **dict.fromkeys(("allocation", "active"), blocks),
        **dict.fromkeys(("inactive_split", "inactive_split_bytes"), _make_statistic()),
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), _make_statistic()["all"]),
        "reserved_bytes": _make_statistic(pool["reserved_bytes"], pool["peak_reserved_bytes"]),
        "segment": _make_statistic(region_count, allocated=pool["driver_allocations"], freed=pool["driver_frees"]),
        "max_split_size": -1,
        "num_alloc_retries": 0,
        "num_ooms": pool["failures"],
        "num_sync_all_streams": pool["device_waits"],
        "num_device_alloc": pool["driver_allocations"],
        "num_device_free": pool["driver_frees"],
    }


def _replace_statistics(torch: Any) -> None:
    """A pluggable allocator has no hooks for these: torch.cuda's functions raise, and torch.accelerator's do nothing."""
    replacements = {
        "_cuda_memoryStats": _get_memory_stats,
        "_cuda_resetPeakMemoryStats": reset_peaks,
        "_cuda_resetAccumulatedMemoryStats": lambda cuda_ordinal: None,
        "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
        "_accelerator_getDeviceStats": _get_memory_stats,
        "_accelerator_resetPeakStats": reset_peaks,
        "_accelerator_resetAccumulatedStats": lambda cuda_ordinal: None,
        "_accelerator_emptyCache": trim,
    }
    for name, replacement in replacements.items():
        if hasattr(torch._C, name):
            setattr(torch._C, name, replacement)


def _get_address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


@functools.cache
def use_in_torch() -> None:
    """Makes libvram PyTorch's CUDA allocator. It does not initialize CUDA, and a second call does nothing."""
    import torch  # type: ignore[import]

    if not torch.backends.cuda.is_built() or torch.version.hip:
        raise RuntimeError(f"vram.use_in_torch() needs a PyTorch that was built for CUDA, unlike {torch.__version__}.")
    if torch.cuda.is_initialized():
        raise RuntimeError("vram.use_in_torch() came too late: PyTorch has initialized CUDA, and cannot change its "
                           "allocator afterwards. Call it straight after `import torch`.")
    library = load_library()
    allocator = torch.cuda.memory.CUDAPluggableAllocator(library._name, "vram_torch_alloc_or_throw",
                                                         "vram_torch_free_async")
    hooks = allocator.allocator()
    hooks.set_record_stream_fn(_get_address(library.vram_torch_record_stream))
    hooks.set_reset_fn(_get_address(library.vram_torch_empty_cache))
    hooks.set_memory_fraction_fn(_get_address(library.vram_torch_set_fraction))
    hooks.set_begin_allocate_to_pool(_get_address(library.vram_torch_begin_capture))
    hooks.set_end_allocate_to_pool_fn(_get_address(library.vram_torch_end_capture))
    torch.cuda.memory.change_current_allocator(allocator)
    _replace_statistics(torch)
