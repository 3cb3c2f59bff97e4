"""The timed comparisons of the pools, and the tables that are made from them."""

import re
import shutil
import statistics
from dataclasses import dataclass, replace

from .allocators import Build, Allocator, print_progress
from .measure import Timings, instructions_per_call, compare
from .results import ASYNC, OURS, SYNCHRONOUS, Row, Section, Speedup
from .workloads import HELD_OUT, HELD_OUT_SHAPES, HELD_OUT_TRACES, SYNTHETIC, TRACES, Traces, Workload, make_churn_spec

MAX_INSTRUCTION_GROWTH = 1.15
HOST_TIME, CHARGED_TIME = "Host time: nanoseconds per call", "With CUDA's calls charged: nanoseconds per call"


def speedup(timings: Timings, ours: str) -> Speedup | None:
    """Against the peer with the best median."""
    peers = [label for label in timings if label not in OURS]
    if not peers:
        return None
    fastest = min(peers, key=lambda label: timings[label].median_ns)
    return Speedup([theirs / own for theirs, own in zip(timings[fastest].ns, timings[ours].ns)])


def mean_speedup(comparisons: list[Timings], ours: str) -> Speedup | None:
    """The geometric mean over several workloads, each against its own fastest peer."""
    parts = [part for timings in comparisons if (part := speedup(timings, ours))]
    rounds = [statistics.geometric_mean(ratios) for ratios in zip(*(part.rounds for part in parts))]
    return Speedup(rounds) if parts else None


def timed_row(name: str, comparisons: list[Timings], min_speedup: float | None) -> Row:
    figures = {
        label: statistics.geometric_mean(timings[label].median_ns for timings in comparisons)
        for label in comparisons[0]
    }
    row = Row(name, figures, speedup=mean_speedup(comparisons, ASYNC))
    if row.speedup and min_speedup:
        row.target = f"{min_speedup} x"
        row.met = row.speedup.median >= min_speedup
    return row


def cuda_calls_row(name: str, comparisons: list[Timings], call: str | None = None) -> Row:
    means = {
        label: statistics.fmean(timings[label].mean_calls(call) for timings in comparisons) for label in comparisons[0]
    }
    return Row(name, means, decimals=3 if call else 2)


@dataclass
class Result:
    workload: Workload
    comparisons: dict[str, Timings]  # by the trace's name


@dataclass
class Comparisons:
    build: Build
    ours: list[Allocator]
    peers: list[Allocator]
    rounds: int
    pattern: str  # of the rows that are selected

    def is_selected(self, name: str) -> bool:
        return bool(re.search(self.pattern, name, re.IGNORECASE))

    def run(self, workload: Workload, inputs: list[Workload], ours: list[Allocator]) -> list[Result]:
        """A mean over several inputs needs fewer rounds of each."""
        if not inputs or not self.is_selected(workload.name):
            return []
        print_progress(f"Timing: {workload.name}")
        rounds = max(self.rounds // min(len(inputs), 4), 2)
        comparisons = {one.name: compare(ours + self.peers, replace(workload, spec=one.spec), rounds) for one in inputs}
        return [Result(workload, comparisons)]

    def list_trace_rows(self) -> list[tuple[Workload, list[Allocator]]]:
        """Each way into the library, with the modules that call it that way."""
        build, native = self.build, self.ours[0]
        on_stream = Workload("Traces, created stream", options="streams=1", target=2.5)
        relinked = [build.linked(ASYNC, "relinked", "async"), build.linked(SYNCHRONOUS, "relinked", "synchronous")]
        pooled = build.with_hooks(build.linked(ASYNC, "unmodified", "async", VRAM_POOL="on"))
        fortran = build.linked(ASYNC, "fortran", "async")
        rows = [
            (TRACES, self.ours),
            (TRACES.with_four_gpus(), self.ours),
            (Workload("Traces, default stream promised", target=5), [build.linked(ASYNC, "libvram", "promised")]),
            (Workload("Traces, under the hooks", target=5), [build.with_hooks(native)]),
            (on_stream, [native]),
            (on_stream.with_four_gpus(), [native]),
            (Workload("Traces, relinked", target=2.5), [*map(build.with_hooks, relinked)]),
            (Workload("Traces, preloaded with the pool on", target=2.5), [pooled]),
            (
                Workload("Traces, through vram.hpp", options="streams=1", target=2),
                [build.linked(ASYNC, "hpp", "async")],
            ),
            (Workload("Traces, through Fortran", options="streams=1", target=2), [fortran]),
            (Workload("Traces, under dlopen"), [build.own(ASYNC, "libvram", "async")]),
        ]
        return [(workload, ours) for workload, ours in rows if ours[0].module.exists()]

    def run_all(self, sets: list[Traces]) -> list[Result]:
        rows = [(workload, ours, sets[0].each, HELD_OUT_TRACES.each) for workload, ours in self.list_trace_rows()]
        rows += [(Workload(other.name, target=2), self.ours, other.each, HELD_OUT_SHAPES) for other in sets[1:]]
        for workload in SYNTHETIC:
            held_out = [replace(workload, spec=workload.held_out_spec)] if workload.held_out_spec else []
            # Only the async pair takes a stream.
            rows.append((workload, self.ours[:1] if "streams" in workload.options else self.ours, [workload], held_out))
        results = []
        for workload, ours, inputs, held_out in rows:
            results += self.run(workload, inputs, ours)
            results += self.run(replace(workload, name=f"{workload.name}, {HELD_OUT}"), held_out, ours[:1])
        return results


def details(result: Result) -> list[Section]:
    name, comparisons = result.workload.name, list(result.comparisons.values())
    calls = sorted(
        {call for timings in comparisons for one in timings.values() for each in one.cuda_calls for call in each}
    )
    by_call = [cuda_calls_row(call, comparisons, call) for call in calls]
    each = [timed_row(trace, [timings], None) for trace, timings in result.comparisons.items() if len(comparisons) > 1]
    return [Section(f"{name}: nanoseconds per call", each, True), Section(f"{name}: CUDA calls", by_call, True)]


def measure_speed(comparisons: Comparisons, sets: list[Traces]) -> list[Section]:
    host = Section(HOST_TIME)
    charged = Section(CHARGED_TIME)
    calls = Section("CUDA calls per call")
    results = comparisons.run_all(sets)
    for result in results:
        workload, each = result.workload, list(result.comparisons.values())
        priced = [{label: timing.charged() for label, timing in timings.items()} for timings in each]
        host.rows.append(timed_row(workload.name, each, workload.target))
        charged.rows.append(timed_row(workload.name, priced, None))
        calls.rows.append(cuda_calls_row(workload.name, each))
    return [*(section for result in results for section in details(result)), host, charged, calls]


def measure_scale(ours: Allocator, rounds: int) -> list[Section]:
    """With a million blocks a call misses the cache more, but it should execute no more instructions."""
    few, many = (Workload("", make_churn_spec(blocks, 64 << 10)) for blocks in (1000, 1_000_000))
    print_progress("Timing: a million live blocks")
    section = Section(
        "A million live blocks", [timed_row("Nanoseconds per call", [compare([ours], many, rounds)], None)]
    )
    if not shutil.which("valgrind"):
        print_progress("Without instruction counts: valgrind is not installed")
        return [section]
    few_count, many_count = (instructions_per_call(ours, workload) for workload in (few, many))
    target, met = f"+{MAX_INSTRUCTION_GROWTH - 1:.0%}", many_count <= few_count * MAX_INSTRUCTION_GROWTH
    section.rows.append(Row("Instructions per call", {ASYNC: many_count}, target=target, met=met))
    section.rows.append(Row("The same with 1,000 blocks", {ASYNC: few_count}))
    return [section]
