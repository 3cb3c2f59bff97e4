"""The host cost of tracing a PyTorch training step, and of the CuPy adapter.

    tools/dev frameworks tests/frameworks/benchmark.py

In each round the variants run one after another, in a rotating order, and the CPU time of all their threads is measured.
A ratio is the median of the rounds' ratios, so load that lasts a round cancels out. The mock's kernels cost nothing.
"""

import operator
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

MODELS = ((6, 512), (2, 128))  # layers and width
ROUND_COUNT = 60
STEPS_PER_ROUND = 10  # enough to include the writes of the log


def measure_seconds(function: Callable[[], object], call_count: int) -> float:
    start = time.process_time()
    for _ in range(call_count):
        function()
    return (time.process_time() - start) / call_count


def compare_variants(variants: list[Callable[[], float]]) -> tuple[float, list[float]]:
    """Each variant returns its time. Returns the first one's median time, and each other's median ratio to that one."""
    times: list[list[float]] = [[] for _ in variants]
    for round_index in range(ROUND_COUNT):
        for position in range(len(variants)):
            index = (round_index + position) % len(variants)
            times[index].append(variants[index]())
    return median(times[0]), [median(map(operator.truediv, other, times[0])) for other in times[1:]]


def serve_training_steps(mode: str) -> None:
    """Answers each line of stdin, a model's index, with the time of its step."""
    import models
    import torch  # type: ignore[import]

    if mode == "history":
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    steps = [models.create_training_step(layers, width, tokens=64, batch=2, words=1000) for layers, width in MODELS]
    for line in sys.stdin:
        print(measure_seconds(steps[int(line)], STEPS_PER_ROUND), flush=True)


def measure_tracing(directory: str) -> None:
    environment = {**os.environ, "LD_PRELOAD": os.environ.get("VRAM_TEST_RUNTIME_OVER_DRIVER", "")}
    launchers: dict[str, list[str]] = {
        "untraced": [], "history": [], "traced": [os.environ["VRAM_TEST_TOOL"], "run", "--"]}
    processes = [subprocess.Popen([*launcher, sys.executable, os.path.abspath(__file__), mode], cwd=directory, text=True,
                                  env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                 for mode, launcher in launchers.items()]

    def request_step(process: Any, model_index: int) -> float:
        print(model_index, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    print("| Transformer, layers x width | Step | PyTorch's history | vram run |\n|---|--:|--:|--:|")
    for index, (layers, width) in enumerate(MODELS):
        seconds, (history, traced) = compare_variants([partial(request_step, process, index) for process in processes])
        print(f"| {layers} x {width} | {seconds * 1000:.1f} ms | {history - 1:+.0%} | {traced - 1:+.0%} |")
    for process in processes:
        process.communicate()


def measure_cupy() -> None:
    import cupy  # type: ignore[import]
    import vram  # type: ignore[import]

    sizes = [512 << (index * 7 % 16) for index in range(64)]
    live_blocks: list[Any] = [None] * 24

    def replace_blocks() -> None:
        for index, size in enumerate(sizes):
            live_blocks[index % len(live_blocks)] = cupy.cuda.alloc(size)

    def measure_allocator(allocator: Any) -> float:
        with cupy.cuda.using_allocator(allocator):
            replace_blocks()
            return measure_seconds(replace_blocks, 50) / len(sizes) * 1e6

    allocators = [cupy.cuda.get_allocator()]
    vram.use_in_cupy()
    allocators.append(cupy.cuda.get_allocator())
    print("| CuPy, an allocation and a free | Its own pool | Adapter |\n|---|--:|--:|")
    for name, stream in (("Default stream", cupy.cuda.Stream.null), ("Created stream", cupy.cuda.Stream(non_blocking=True))):
        with stream:
            microseconds, [ratio] = compare_variants([partial(measure_allocator, allocator) for allocator in allocators])
        print(f"| {name} | {microseconds:.2f} us | {ratio - 1:+.0%} |")


if __name__ == "__main__":
    if sys.argv[1:] in (["untraced"], ["history"], ["traced"]):
        serve_training_steps(sys.argv[1])
    else:
        if sys.argv[1:] != ["cupy"]:
            with tempfile.TemporaryDirectory() as log_directory:
                measure_tracing(log_directory)
        measure_cupy()
