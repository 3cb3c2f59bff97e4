"""GPUs, logical devices, placement and statistics."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
from collections.abc import Iterator
from ctypes import byref, c_char, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, SupportsInt

from ._library import SIZE_MAX, call_library, convert_integer, encode_string, load_library


class _GpuInfo(ctypes.Structure):
    _fields_ = [
        ("name", c_char * 256),
        ("uuid", c_char * 48),
        *((name, c_size_t) for name in ("total_bytes", "free_bytes")),
        *((name, c_int) for name in ("id", "cuda_ordinal", "card", "compute_major", "compute_minor")),
        *((name, c_int) for name in ("multiprocessors", "cuda_cores", "simulated")),
    ]


class _DeviceInfo(ctypes.Structure):
    _fields_ = [
        ("name", c_char * 16),
        ("partition", c_char * 32),
        ("total_bytes", c_size_t),
        *((name, c_int) for name in ("id", "cuda_ordinal", "growth", "in_host_memory")),
    ]


class _Stats(ctypes.Structure):
    _fields_ = [
        *((f"{name}_bytes", c_size_t) for name in ("live", "peak_live", "reserved", "peak_reserved")),
        *((f"{name}_bytes", c_size_t) for name in ("free", "total", "largest_free")),
        *((name, c_uint64) for name in ("live_blocks", "allocations", "frees", "failures")),
        *((name, c_uint64) for name in ("driver_allocations", "driver_frees", "device_waits", "stream_waits")),
    ]


@dataclasses.dataclass(frozen=True)
class GpuProperties:
    """A GPU that CUDA sees: the fields of vram_gpu_info."""

    name: str
    uuid: str
    total_bytes: int
    free_bytes: int | None  #: None without NVML
    id: int  #: the number that the setters take; -1 if the GPU is hidden
    cuda_ordinal: int
    card: int  #: its number before CUDA_VISIBLE_DEVICES
    compute_major: int
    compute_minor: int
    multiprocessors: int
    cuda_cores: int
    simulated: bool


@dataclasses.dataclass(frozen=True)
class Device:
    """A logical device (a GPU, a partition of one, or cpu:0): the fields of vram_device_info."""

    name: str
    partition: str
    total_bytes: int  #: its limit, or the GPU's size
    id: int
    cuda_ordinal: int
    growth: bool
    in_host_memory: bool

    def __str__(self) -> str:
        return self.name


def _query_struct(function_name: str, subject: object, struct: ctypes.Structure) -> dict[str, Any]:
    call_library(function_name, subject, byref(struct), c_size_t(ctypes.sizeof(struct)))
    fields = {}
    for name, *_ in struct._fields_:
        value = getattr(struct, name)
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        elif name in ("simulated", "growth", "in_host_memory"):
            value = bool(value)
        fields[name] = None if value == SIZE_MAX else value
    return fields


def _query_count(function_name: str) -> int:
    count = c_int()
    call_library(function_name, byref(count))
    return count.value


def _find_device(device: object) -> c_void_p:
    handle = c_void_p()
    if device is not None:
        name = f"cuda:{int(device)}" if isinstance(device, SupportsInt) else device
        call_library("vram_device_find", encode_string(name), byref(handle))
    return handle


def _describe_device(handle: c_void_p) -> Device:
    return Device(**_query_struct("vram_device_describe_sized", handle, _DeviceInfo()))


def is_gpu_available() -> bool:
    """Returns whether a GPU is visible. It creates no context and fixes no setting."""
    return load_library().vram_gpu_available()


def get_gpu_properties(gpu: int) -> GpuProperties:
    """Describes the GPU with the CUDA ordinal `gpu`. It creates no context and fixes no setting."""
    return GpuProperties(**_query_struct("vram_gpu_describe_sized", convert_integer(c_int, "gpu", gpu), _GpuInfo()))


def list_gpus() -> list[GpuProperties]:
    """Lists the GPUs that CUDA sees, hidden ones included. It creates no context and fixes no setting."""
    return [get_gpu_properties(ordinal) for ordinal in range(_query_count("vram_gpu_count"))]


def list_devices() -> list[Device]:
    """Lists each visible GPU or its partitions, and then cpu:0. It fixes the settings; list_gpus() does not."""
    devices = []
    for index in range(_query_count("vram_device_count")):
        handle = c_void_p()
        call_library("vram_device_get", index, byref(handle))
        devices.append(_describe_device(handle))
    return devices


@contextlib.contextmanager
def device(name: object) -> Iterator[Device]:
    """Places this thread's allocations on a device, in a `with` block or a decorated function.

    `name` is "gpu:1", a partition's name, a Device or a CUDA ordinal. A framework still chooses each array's GPU, so
    for it this selects among that GPU's partitions.
    """
    handle = _find_device(name)
    description = _describe_device(handle)
    call_library("vram_device_push", handle)
    try:
        yield description
    finally:
        call_library("vram_device_pop")


def stats(device: object = None) -> dict[str, Any]:
    """Returns the fields of vram_stats for a device's name, a CUDA ordinal, an array's device, or the current one."""
    return _query_struct("vram_device_stats_sized", _find_device(device), _Stats())


def reset_peaks(device: object = None) -> None:
    """Sets the peaks in stats(device) to the current values."""
    call_library("vram_reset_peaks", _find_device(device))


def trim() -> None:
    """Releases every GPU's unused memory to the driver."""
    load_library().vram_torch_empty_cache()
