"""Seeded programs with a known label (healthy, or leaking at one site), written as logs.

A family is a generator function that makes one step's calls per iteration. `generate_case` chooses the run's length, the
trace level and the marks, and plants the leak, so that each family yields healthy and leaking runs.
"""

import gzip
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
WRAPPER_SITE = "util.c:9"
LEAK_SITE = "leak.c:77"


@dataclass(frozen=True)
class Case:
    name: str
    log_text: str
    leak_site: str | None  # text that names the leak in a report; None for a healthy run


class LogWriter:
    """Writes a level 3 log, or a level 2 log in which the site may be a wrapper that every call goes through."""

    def __init__(self, has_stacks: bool, has_wrapper: bool) -> None:
        self.has_stacks, self.has_wrapper = has_stacks, has_wrapper
        self.lines = [f"libvram log; Version = 1; Run = {1:016X}; Pid = 1; Level = {2 + has_stacks}"]
        self.sizes: dict[int, int] = {}
        self.thread = 1

    def append_line(self, text: str) -> None:
        self.lines.append(f"{text}; Time = {len(self.lines) / 1000:.6f}; Thread = {self.thread}")

    def allocate(self, size: int, site: str) -> int:
        address = len(self.lines) << 40
        self.sizes[address] = size
        frames = [f"allocate {WRAPPER_SITE}"] * self.has_wrapper + [f"function {site}", "main main.c:1"]
        stack = f"; Stack = {' | '.join(frames)}" if self.has_stacks else ""
        device = "DeviceId = 0; GPU Memory Free = 1 MB of 1 MB"
        self.lines.append(f"Allocating Matrix<char> (Rows = 1, Cols = {size}) buffer on {device}")
        self.append_line(
            f"Allocated DeviceData = {address:016X}; {device}; Rows = 1; Cols = {size}; Bytes = {size}; "
            f"Site = {frames[0].split()[1]}{stack}"
        )
        return address

    def free(self, *addresses: int) -> None:
        for address in addresses:
            size = self.sizes.pop(address)
            self.append_line(
                f"Freed buffer<char> DeviceData = {address:016X} on DeviceId = 0; GPU Memory Free = 1 MB of 1 MB; "
                f"Rows = 1; Cols = {size}; Bytes = {size}"
            )

    def get_text(self) -> str:
        return "\n".join([*self.lines, f"libvram end; Run = {1:016X}\n"])


Family = Callable[[LogWriter, random.Random, int], Iterator[None]]


def choose_size(rng: random.Random, low: int = KIB, high: int = 256 * MIB) -> int:
    """Log-uniform between `low` and `high`."""
    return int(low * (high / low) ** rng.random())


def choose_leaking_steps(rng: random.Random, step_count: int) -> set[int]:
    """At least 10 steps, from an onset in the first 60% of the run to its end: periodic, or at random."""
    onset = int(step_count * rng.choice([0, 0, 0.1, 0.3, 0.6]))
    period = min(rng.choice([1, 1, 1, 2, 5, 10]), (step_count - onset) // 10)
    if period > 1 and (step_count - onset) // period >= 20 and rng.random() < 0.5:
        return {step for step in range(onset, step_count) if rng.random() < 1 / period}
    return set(range(onset, step_count, period))


def generate_case(family: Family, seed: int, is_leaking: bool) -> Case:
    rng = random.Random(f"{family.__name__} {seed} {is_leaking}")
    log = LogWriter(has_stacks=rng.random() < 0.6, has_wrapper=rng.random() < 0.7)
    step_count, has_marks = rng.choice([30, 60, 100, 200, 400]), rng.random() < 0.5
    leaking_steps = choose_leaking_steps(rng, step_count) if is_leaking else set()
    leak_size, leak_spread = choose_size(rng, 256, 64 * MIB), rng.choice([1, 1, 4])
    steps = family(log, rng, step_count)
    next(steps)  # set-up
    for step in range(step_count):
        if has_marks:
            log.append_line(f"libvram mark; Name = step {step}")
        next(steps)
        if step in leaking_steps:
            log.allocate(rng.randint(leak_size, leak_size * leak_spread), LEAK_SITE)
    if rng.random() < 0.5:
        log.free(*log.sizes)
    leak_site = WRAPPER_SITE if log.has_wrapper and not log.has_stacks else LEAK_SITE
    return Case(f"{family.__name__}-{seed}", log.get_text(), leak_site if is_leaking else None)


def plant_leak(trace_path: Path, seed: int) -> Case:
    """A plain trace with 20 to 200 added blocks of one size that are never freed. That size names the leak."""
    rng = random.Random(f"{trace_path.name} {seed}")
    with gzip.open(trace_path, "rt") as trace:
        lines = [line for line in trace if not line.startswith("#")]
    size, count = choose_size(rng, KIB, 16 * MIB), rng.choice([20, 50, 200])
    allocations = [index for index, line in enumerate(lines) if line.startswith("a")]
    onset = int(len(allocations) * rng.choice([0, 0, 0.1, 0.3]))
    for number in range(count):
        lines[allocations[onset + (len(allocations) - onset) * number // count]] += f"a {10**9 + number} {size}\n"
    return Case(f"{trace_path.name}-{seed}", "".join(lines), f"{size:,} bytes")
