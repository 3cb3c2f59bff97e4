"""How much of the GPU each allocator needs for a trace, and how often it goes to the driver. These are exact."""

import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .allocators import Allocator, print_progress
from .measure import figures
from .results import ASYNC, SYNCHRONOUS, Row, Section
from .workloads import Traces


@dataclass(frozen=True)
class Measure:
    name: str
    action: str  # the worker's, and the figure that it prints
    key: str
    decimals: int = 3
    is_geometric: bool = True

    def mean(self, values: list[float]) -> float:
        return statistics.geometric_mean(values) if self.is_geometric else statistics.fmean(values)


RESERVED = Measure("Peak reserved in ten passes", "growth", "warm_reserved")
DRIVER_CALLS = Measure("`cudaMalloc` and `cudaFree` calls in ten passes", "growth", "warm_driver_calls", 0)
SYNCHRONIZATIONS = Measure("Synchronizations per 1,000 calls, tenth pass", "growth", "waits", 1, is_geometric=False)
SMALLEST_LIMIT = Measure("Smallest limit, growing", "limit", "limit")
MEASURES = (
    RESERVED,
    Measure("Peak reserved in the first", "growth", "first_reserved"),
    DRIVER_CALLS,
    Measure("`cudaMalloc` and `cudaFree` calls in the first", "growth", "first_driver_calls", 0),
    SYNCHRONIZATIONS,
    SMALLEST_LIMIT,
    Measure("Smallest limit, one fixed region", "fixed-limit", "fixed_limit"),
)
TARGETS: dict[tuple[str, Measure], dict[str, float]] = {  # upper bounds, by the set of traces and the measure
    ("Traces", RESERVED): {ASYNC: 1.20, SYNCHRONOUS: 1.13},
    ("Shapes", RESERVED): {ASYNC: 1.55, SYNCHRONOUS: 1.35},
    ("Traces", SYNCHRONIZATIONS): {ASYNC: 0, SYNCHRONOUS: 80},
}
VIRTUAL_MEASURES = (
    Measure("peak reserved in ten passes", "growth", "warm_reserved"),
    Measure("`cuMemMap` and `cuMemUnmap` calls in ten passes", "growth", "warm_maps", 0),
    Measure("smallest limit", "limit", "limit"),
)


def footprint(allocator: Allocator, traces: Traces, measures: tuple[Measure, ...]) -> dict[str, list[float]]:
    """For each of the worker's figures, its value on each trace."""
    print_progress(f"Measuring memory: {traces.name}, {allocator.label}")
    actions = dict.fromkeys(measure.action for measure in measures)
    each = [{k: v for action in actions for k, v in figures(allocator, action, one).items()} for one in traces.each]
    return {key: [found[key] for found in each] for key in each[0]}


def sections_of(
    title: str, allocators: list[Allocator], traces: Traces, measures: tuple[Measure, ...]
) -> list[Section]:
    """Those of each trace, and last the summary."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        columns = list(pool.map(lambda allocator: footprint(allocator, traces, measures), allocators))
    summary, details = Section(title), []
    for measure in measures:
        # A zero among geometric figures means that no limit worked, or that there is no such mode.
        found = {allocator.label: column[measure.key] for allocator, column in zip(allocators, columns)}
        found = {label: values for label, values in found.items() if all(values) or not measure.is_geometric}
        means = {label: measure.mean(values) for label, values in found.items()}
        row = Row(measure.name, means, measure.decimals)
        if traces.is_reference and (bounds := TARGETS.get((traces.name, measure))):
            row.target = " and ".join(f"{bound:g}" for bound in bounds.values())
            row.met = all(means.get(label, 0) <= bound for label, bound in bounds.items())
        summary.rows.append(row)
        rows = [
            Row(trace.name, {label: values[place] for label, values in found.items()}, measure.decimals)
            for place, trace in enumerate(traces.each)
        ]
        details.append(Section(f"{title}: {measure.key}", rows, is_detail=True))
    return [*details, summary]


def memory_title(name: str) -> str:
    return f"Memory over peak live bytes: {name.lower()}"


def measure_memory(allocators: list[Allocator], sets: list[Traces], with_limits: bool) -> list[Section]:
    measures = tuple(measure for measure in MEASURES if with_limits or measure.action == "growth")
    return [
        section for traces in sets for section in sections_of(memory_title(traces.name), allocators, traces, measures)
    ]


def measure_virtual(allocators: list[Allocator], sets: list[Traces], with_limits: bool) -> list[Section]:
    expandable = {"PYTORCH_ALLOC_CONF": "expandable_segments:True", "TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC": "0"}
    mapping = [one.varied(ASYNC, VRAM_VIRTUAL="on") for one in allocators if one.label == ASYNC]
    for one in allocators:
        if one.label == "PyTorch":
            mapping.append(one.varied("PyTorch, expandable", LD_PRELOAD=str(one.module), **expandable))
    measures = tuple(measure for measure in VIRTUAL_MEASURES if with_limits or measure.action == "growth")
    summary, details = Section("With virtual memory"), []
    for traces in sets:
        *each, means = sections_of(f"{summary.title}: {traces.name.lower()}", mapping, traces, measures)
        summary.rows += [Row(f"{traces.name}: {row.name}", row.figures, row.decimals) for row in means.rows]
        details += each
    return [*details, summary]
