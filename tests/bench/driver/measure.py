"""Runs workers and collects their figures."""

import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from .allocators import Allocator
from .prices import charge_ns
from .workloads import Workload


@dataclass
class Timing:
    """One allocator on one workload, with an entry for each round."""

    ns: list[float] = field(default_factory=list)
    cuda_calls: list[dict[str, float]] = field(default_factory=list)  # per call, by name

    @property
    def median_ns(self) -> float:
        return statistics.median(self.ns)

    def charged(self) -> "Timing":
        return Timing([ns + charge_ns(calls) for ns, calls in zip(self.ns, self.cuda_calls)], self.cuda_calls)

    def mean_calls(self, name: str | None = None) -> float:
        return statistics.fmean(calls.get(name, 0) if name else sum(calls.values()) for calls in self.cuda_calls)


Timings = dict[str, Timing]  # by the allocator's label


def named_figures(words: list[str]) -> dict[str, float]:
    return {name: float(figure) for name, figure in (word.split("=") for word in words)}


def next_answer(worker: "subprocess.Popen[str]") -> str:
    assert worker.stdout
    answer = worker.stdout.readline()
    if not answer:
        raise subprocess.CalledProcessError(worker.wait(), worker.args)
    return answer


def compare(
    allocators: list[Allocator], workload: Workload, rounds: int, before_round: Callable[[], None] = lambda: None
) -> Timings:
    """Each round gives every allocator one short slice, so that all meet the same noise."""
    timings = {allocator.label: Timing() for allocator in allocators}
    with ExitStack() as stack:
        workers = {}
        for allocator in allocators:
            command, environment = allocator.command("time", workload), allocator.environment(workload)
            worker = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            workers[allocator.label] = stack.enter_context(worker)
        for worker in workers.values():
            next_answer(worker)
        for round_number in range(rounds):
            before_round()
            for label, worker in list(workers.items())[:: -1 if round_number % 2 else 1]:
                print(file=worker.stdin, flush=True)
                ns, *cuda_calls = next_answer(worker).split()
                timings[label].ns.append(float(ns))
                timings[label].cuda_calls.append(named_figures(cuda_calls))
    return timings


def figures(allocator: Allocator, action: str, workload: Workload) -> dict[str, float]:
    command, environment = allocator.command(action, workload), allocator.environment(workload)
    return named_figures(subprocess.check_output(command, env=environment, text=True).split())


def instructions_per_call(allocator: Allocator, workload: Workload) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        profile = Path(scratch) / "profile"
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--toggle-collect=counted_calls"]
        command = [*callgrind, f"--callgrind-out-file={profile}", *allocator.command("instructions", workload)]
        calls = int(subprocess.check_output(command, env=allocator.environment(workload), text=True))
        return int(re.findall(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)[0]) / calls
