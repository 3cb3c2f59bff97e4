"""The setters of vram.h. The environment wins over them, and the first allocation fixes all but the trace level and
placement. `gpu` is a GpuProperties.id, or None for every GPU."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t

from ._library import call_library, convert_integer, encode_string

_ALL_GPUS = -1


def _convert_gpu(gpu: int | None) -> c_int:
    return convert_integer(c_int, "gpu", _ALL_GPUS if gpu is None else gpu)


def _convert_switch(is_on: bool) -> c_bool:
    if is_on not in (False, True):  # the string "off" would be true
        raise TypeError(f"on must be True or False, not {is_on!r}.")
    return c_bool(is_on)


def set_option(variable: str, value: object) -> None:
    """Sets any setting in its variable's form, as in set_option("VRAM_LIMIT", "4G"). None restores the default."""
    if isinstance(value, bool):
        value = "on" if value else "off"
    call_library("vram_set_option", encode_string(variable), None if value is None else encode_string(value))


def set_trace_level(level: int) -> None:
    """Sets the log's detail, from 0 (off) to 3 (with call stacks)."""
    call_library("vram_set_trace_level", convert_integer(c_int, "level", level))


def set_limit(gpu: int | None, limit_bytes: int) -> None:
    """Limits the memory that is reserved on `gpu`, or on each GPU if that is None."""
    call_library("vram_set_limit", _convert_gpu(gpu), convert_integer(c_size_t, "limit_bytes", limit_bytes))


def set_fraction(gpu: int | None, fraction: float) -> None:
    """As set_limit, as a fraction of the GPU's memory."""
    call_library("vram_set_fraction", _convert_gpu(gpu), c_double(fraction))


def set_growth(gpu: int | None, on: bool) -> None:
    """Chooses whether the pool of `gpu` (None: each GPU) grows on demand, or reserves its whole limit at first use."""
    call_library("vram_set_growth", _convert_gpu(gpu), _convert_switch(on))


def set_partitions(gpu: int | None, partitions: Iterable[int] | Mapping[str, int]) -> None:
    """Splits `gpu` (None: each GPU) into logical devices. `partitions` lists their bytes, or maps names to bytes."""
    named = partitions.items() if isinstance(partitions, Mapping) else [(None, size) for size in partitions]
    sizes = [convert_integer(c_size_t, "a partition's size", size) for _, size in named]
    names = [None if name is None else encode_string(name) for name, _ in named]
    count = len(sizes)
    call_library("vram_set_partitions", _convert_gpu(gpu), (c_size_t * count)(*sizes), (c_char_p * count)(*names), count)


def set_visible_gpus(cuda_ordinals: Iterable[int]) -> None:
    """Hides every other GPU from libvram, and numbers these from gpu:0. An empty list hides them all."""
    ordinals = [convert_integer(c_int, "a CUDA ordinal", ordinal) for ordinal in cuda_ordinals]
    call_library("vram_set_visible_gpus", (c_int * len(ordinals))(*ordinals), len(ordinals))


def set_soft_placement(on: bool) -> None:
    """Chooses whether a device that does not exist is replaced by one that does, or is an error."""
    call_library("vram_set_soft_placement", _convert_switch(on))


def set_log_placement(on: bool) -> None:
    """Chooses whether each site's first allocation prints its device on stderr."""
    call_library("vram_set_log_placement", _convert_switch(on))
