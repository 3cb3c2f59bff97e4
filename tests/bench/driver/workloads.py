"""What is measured, and the targets."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

DATA = Path(os.environ.get("VRAM_TEST_DATA", Path(__file__).resolve().parents[4] / "shared"))


@dataclass(frozen=True)
class Workload:
    name: str
    spec: str = ""  # these two as the worker takes them; no spec stands for each of the traces
    options: str = ""
    gpus: int = 1
    target: float | None = None  # times faster than the fastest peer
    held_out_spec: str = ""  # the same kind of input, with parameters that no tuning has used

    def with_four_gpus(self) -> "Workload":
        return replace(self, name=f"{self.name}, four GPUs", gpus=4)


@dataclass(frozen=True)
class Traces:
    name: str
    each: list[Workload]
    is_reference: bool = False  # the memory targets were set on these


def make_churn_spec(block_count: int, max_bytes: int = 4 << 20) -> str:
    return f"churn:{block_count}:{max_bytes}"


def make_churn(name: str, options: str = "", target: float | None = None) -> Workload:
    return Workload(name, make_churn_spec(1000), options, 1, target, make_churn_spec(2500, 24 << 20))


def make_generated_traces(programs: tuple[str, ...], seeds: tuple[int, ...]) -> list[Workload]:
    return [Workload(f"{name} {seed}", f"generated:{name}:{seed}") for name in programs for seed in seeds]


GENERATED_PROGRAMS = ("training", "solver", "server")
HELD_OUT = "held out"
HELD_OUT_TRACES = Traces("Held out", make_generated_traces(GENERATED_PROGRAMS, (101, 102)))
HELD_OUT_SHAPES = make_generated_traces(("regridding", "decoding"), (101, 102))
TRACES = Workload("Traces", target=2.5)
WITH_STREAMS = (
    make_churn("Churn on 8 streams", "streams=8", 2.5),
    make_churn("Churn on 32 streams", "streams=32", 2.5),
    Workload("Producer and consumer", f"handover:1024:{4 << 20}", "streams=1", 1, 2, f"handover:256:{24 << 20}"),
)
SYNTHETIC = (
    Workload("One block", "one-block"),
    make_churn("Churn"),
    Workload("Churn, 100,000 blocks", make_churn_spec(100_000, 64 << 10)),
    *(workload for one in WITH_STREAMS for workload in (one, one.with_four_gpus())),
    make_churn("Two threads", "threads=2", 3),
    make_churn("A stream per thread", "threads=2 streams=1", 3),
    make_churn("Two threads, working between calls", "threads=2 work_ns=2000"),
    *(make_churn(f"Slowest call in 1,000, {count} threads", f"threads={count} tail=1", 1) for count in (2, 64)),
)


def traces_at(paths: list[Path]) -> list[Workload]:
    names = [path.name.split(".trace")[0] for path in paths]
    return [Workload(name if names.count(name) == 1 else str(path), f"log:{path}") for name, path in zip(names, paths)]


def find_traces(logs: list[Path], generated: bool) -> list[Traces]:
    """The set that most rows replay, and the shapes if they are there and nothing else was asked for."""
    given = traces_at([path for log in logs for path in sorted(log.resolve().glob("*.trace*")) or [log]])
    reference, shapes = (traces_at(sorted((DATA / name).resolve().glob("*.trace*"))) for name in ("traces", "shapes"))
    if reference and not given and not generated:
        return [Traces("Traces", reference, True), *([Traces("Shapes", shapes, True)] if shapes else [])]
    if generated or not given:
        given += make_generated_traces(GENERATED_PROGRAMS, (1, 2, 3))
    return [Traces("Traces", given)]
