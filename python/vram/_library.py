"""Loads libvram, and converts arguments and statuses. The constants and structs follow vram.h."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import os
from pathlib import Path
from typing import Any

SONAME = "libvram.so.0"
ERR_INVALID_ARGUMENT = 2
SIZE_MAX = ctypes.c_size_t(-1).value  # also VRAM_UNKNOWN_BYTES

_PACKAGE_PARENT = Path(__file__).resolve().parents[1]
WHEEL_PREFIX = _PACKAGE_PARENT / "vram/native"
# In a wheel, for the package in PREFIX/lib/vram, and in the source tree.
_LIBRARY_DIRECTORIES = (WHEEL_PREFIX / "lib", _PACKAGE_PARENT.parent, _PACKAGE_PARENT.parent / "build/src")


def _open_library() -> ctypes.CDLL:
    if os.environ.get("LIBVRAM"):
        return ctypes.CDLL(os.environ["LIBVRAM"])
    with contextlib.suppress(OSError):  # a second copy would have its own pools, limits and log
        return ctypes.CDLL(SONAME, os.RTLD_NOLOAD)
    for directory in _LIBRARY_DIRECTORIES:
        if (directory / SONAME).exists():
            return ctypes.CDLL(str(directory / SONAME))
    return ctypes.CDLL(SONAME)


@functools.cache
def load_library() -> ctypes.CDLL:
    """Returns libvram, which the first call loads."""
    try:
        library = _open_library()
    except OSError as error:
        raise OSError(f"cannot load libvram: {error}. Set LIBVRAM to the path of {SONAME}.") from None
    if not hasattr(library, "vram_last_error"):
        raise OSError(f"{library._name} is not libvram. Set LIBVRAM to the path of {SONAME}.")
    library.vram_last_error.restype = ctypes.c_char_p
    library.vram_gpu_available.restype = ctypes.c_bool
    return library


def get_last_error() -> str:
    """Returns the message of this thread's latest failure."""
    return "libvram: " + load_library().vram_last_error().decode(errors="replace")


def call_library(function_name: str, *arguments: object) -> None:
    """Calls a function that returns a vram_status, and raises if it fails."""
    status = getattr(load_library(), function_name)(*arguments)
    if status:
        raise (ValueError if status == ERR_INVALID_ARGUMENT else RuntimeError)(get_last_error())


def encode_string(value: object) -> bytes:
    """Converts str(value) to a C string."""
    return str(value).replace("\0", "\\0").encode(errors="backslashreplace")


def convert_integer(c_type: Any, parameter: str, value: int) -> Any:
    """Converts `value` to `c_type`. ctypes alone would wrap a value that is out of range."""
    try:
        converted = c_type(operator.index(value))
    except TypeError:
        raise TypeError(f"{parameter} must be an integer, not {value!r}.") from None
    if converted.value != value:
        raise ValueError(f"{parameter} is out of range: {value}.")
    return converted
