"""Allocates from the driver through ctypes, which releases the GIL. Each allocation has a size of its own, and the
program prints the frames that Python itself reports for each size."""

import asyncio
import ctypes
import functools
import json
import sys
import threading
import traceback
from typing import Any

driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
expected_stacks: "dict[int, list[str]]" = {}


def get_unique_size() -> ctypes.c_size_t:
    """Records the caller's stack under a new size."""
    size = 1000 + len(expected_stacks)
    expected_stacks[size] = [f"{frame.name} {frame.filename}:{frame.lineno}"
                             for frame in reversed(traceback.extract_stack(sys._getframe(1)))]
    return ctypes.c_size_t(size)


def allocate(*_: object) -> None:
    driver.cuCtxSetCurrent(context)
    assert driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), get_unique_size()) == 0


def generate() -> Any:
    allocate()
    yield


async def await_allocation() -> None:
    await asyncio.sleep(0)
    allocate()


def recurse(depth: int) -> None:
    return recurse(depth - 1) if depth else allocate()


class Owner:
    def __init__(self) -> None:
        allocate()


def größe_函数_𠀀() -> None:
    allocate()


for _ in range(100):  # enough for the interpreter to specialize the calls
    Owner()
list(generate())
list(map(functools.partial(allocate), [1]))
asyncio.run(await_allocation())
recurse(100)
recurse(900)
größe_函数_𠀀()
for line_count in range(20):  # each code object is likely to get the address of the one before
    exec(compile("\n" * line_count + "allocate()", "dir\udcff; ü/cell.py", "exec"))
thread = threading.Thread(target=allocate)
thread.start()
thread.join()
print(json.dumps(expected_stacks))
