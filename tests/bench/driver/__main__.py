"""The command line."""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from .allocators import ROOT, Build
from .memory import measure_memory, measure_virtual
from .pages import update_docs
from .results import ASYNC, SYNCHRONOUS, table
from .speed import Comparisons, measure_scale, measure_speed
from .tracing import measure_report, measure_tracing
from .workloads import HELD_OUT_SHAPES, HELD_OUT_TRACES, find_traces

PARTS = ("speed", "scale", "tracing", "memory", "virtual", "report")
QUICK_ROUNDS, QUICK_ONE_TRACE_IN = 9, 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description="Measures libvram beside other GPU memory pools on a mock CUDA runtime: host costs and call "
        "counts, not GPU timings. The exit status is 1 if a target is missed.",
    )
    add = parser.add_argument
    add("logs", nargs="*", type=Path, metavar="LOG", help="a log to replay, or a directory of *.trace files")
    add("--peers", action="store_true", help="install RMM and PyTorch from PyPI, outside the source tree (550 MB)")
    add("--only", choices=PARTS, action="append", help="run only this part; may be repeated")
    add("--rows", default="", metavar="REGEX", help="time only the pools' rows with such a name")
    add("--quick", action="store_true", help="few rounds, a quarter of the traces timed, and no search for limits")
    add("--alone", action="store_true", help="leave the peers out")
    add("--generated", action="store_true", help="replay made-up programs, as happens when there are no traces")
    add("--details", action="store_true", help="also print the figures of each trace, and CUDA's calls by name")
    add("--rounds", type=int, default=21, metavar="N", help="timed slices for each allocator and workload (21)")
    add("--build", type=Path, default=ROOT / "build-bench", metavar="DIR", help="the build directory (build-bench)")
    add("--update-docs", action="store_true", help="rewrite the figures in docs/benchmarks.md and the README")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("a spread needs at least 2 rounds")
    if arguments.update_docs and (arguments.only or arguments.rows or arguments.quick or arguments.alone):
        parser.error("--update-docs needs every row in full")
    for log in arguments.logs:
        if not log.exists():
            parser.error(f"{log} does not exist")
    return arguments


def run(arguments: argparse.Namespace) -> bool:
    parts = arguments.only or (["speed"] if arguments.rows else PARTS)
    rounds = QUICK_ROUNDS if arguments.quick else arguments.rounds
    build = Build(arguments.build.resolve())
    modes = {ASYNC: "async", SYNCHRONOUS: "synchronous"}
    ours = [build.linked(label, "libvram", name) for label, name in modes.items()]
    peers = [] if arguments.alone else build.peers(arguments.peers)
    sets = find_traces(arguments.logs, arguments.generated)
    timed = [replace(traces, each=traces.each[::QUICK_ONE_TRACE_IN]) for traces in sets] if arguments.quick else sets

    sections = measure_speed(Comparisons(build, ours, peers, rounds, arguments.rows), timed) if "speed" in parts else []
    sections += measure_scale(ours[0], rounds) if "scale" in parts else []
    sections += measure_tracing(build, peers, rounds) if "tracing" in parts else []
    held_out = replace(HELD_OUT_TRACES, each=HELD_OUT_TRACES.each + HELD_OUT_SHAPES)
    sections += measure_memory(ours + peers, [*sets, held_out], not arguments.quick) if "memory" in parts else []
    sections += measure_virtual(ours + peers, sets, not arguments.quick) if "virtual" in parts else []
    sections += measure_report(build) if "report" in parts else []
    summary = [section for section in sections if not section.is_detail]
    print("\n\n".join(table(section) for section in (sections if arguments.details else summary) if section.rows))
    if arguments.update_docs:
        update_docs(summary)

    return all(row.met for section in summary for row in section.rows)


def main() -> int:
    try:
        return 0 if run(parse_arguments()) else 1
    except (subprocess.CalledProcessError, OSError) as error:
        print(f"The benchmark stopped: {error}", file=sys.stderr)
        return 2


sys.exit(main())
