"""What it costs to write a log, and to read one."""

import subprocess
import tempfile

from .allocators import SOURCES, Build, Allocator, print_progress
from .measure import compare
from .results import ASYNC, Row, Section
from .speed import timed_row
from .workloads import Workload

ROWS = (  # the name, the settings and the target speedup
    ("Level 1", {"VRAM_TRACE": "1"}, 4),
    ("Level 2", {"VRAM_TRACE": "2"}, 3),
    ("Level 3, with stacks", {"VRAM_TRACE": "3"}, 2),
    ("Level 3, bounded as by vram run", {"VRAM_TRACE": "3", "VRAM_TRACE_MAX": "1G"}, 2),
)
MAX_HOOK_NS = 2000
MAX_REPORT_RATIO = 2
WARM_MEGABYTES = 128  # more than a round writes


def warm_page_cache(directory: str) -> None:
    """A virtual machine may hand its free pages back to the host, and then the first touch of each costs more than
    writing the log does. A deleted file leaves touched pages for the next writer, whichever allocator that is."""
    with tempfile.TemporaryFile(dir=directory) as scratch:
        for _ in range(WARM_MEGABYTES):
            scratch.write(bytes(1 << 20))


def measure_tracing(build: Build, peers: list[Allocator], rounds: int) -> list[Section]:
    """The targets are against RMM's pool with its buffered logger, so without RMM there are none."""
    fprintf, rmm, bare, hooked = "Unbuffered fprintf", "RMM, logged", "bare", "hooked"
    with tempfile.TemporaryDirectory(dir=build.products) as directory:
        allocators = [build.own(fprintf, "fprintf", "fprintf", VRAM_TRACE_FILE=f"{directory}/fprintf.log")]
        if any(peer.name == "rmm" for peer in peers):
            allocators.append(build.own(rmm, "rmm", "rmm-logged", RMM_LOG_FILE=f"{directory}/rmm.csv"))
        for index, (name, settings, _) in enumerate(ROWS):
            log = f"{directory}/{index}.log"
            allocators.append(build.linked(name, "libvram", "async", VRAM_TRACE_FILE=log, **settings))
        driver = build.own(bare, "driver", "driver")
        preload = str(build.directory / "src" / "interpose" / "preload" / "libvram_preload.so")
        hooks = {"LD_PRELOAD": preload, "VRAM_TRACE": "3", "VRAM_TRACE_FILE": f"{directory}/hooked.log"}
        allocators += [driver, driver.varied(hooked, **hooks)]
        print_progress("Timing: tracing")
        timings = compare(allocators, Workload("", "generated:training:1"), rounds, lambda: warm_page_cache(directory))

    section = Section("Tracing to a file: nanoseconds per call")
    baseline = {rmm: timings[rmm]} if rmm in timings else {}
    for name, _, min_speedup in ROWS:
        row = timed_row(name, [{ASYNC: timings[name]} | baseline], min_speedup)
        row.figures[fprintf] = timings[fprintf].median_ns
        section.rows.append(row)
    added = timings[hooked].median_ns - timings[bare].median_ns
    name = "What the preload adds, with stacks"
    section.rows.append(Row(name, {ASYNC: added}, target=f"{MAX_HOOK_NS:,}", met=added < MAX_HOOK_NS))
    return [section]


def measure_report(build: Build) -> list[Section]:
    print_progress("Timing: vram report")
    command = [str(SOURCES / "report_speed"), str(build.directory), "--events", "1000000"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout.splitlines()
    section = Section("vram report: time over gzip -1's")
    names = {"level1": "Level 1", "level2": "Level 2", "plain": "Plain trace"}
    for cells in (line.strip("| ").split(" | ") for line in lines):
        if cells[0] in names:
            ratio = float(cells[5])
            target, met = f"{MAX_REPORT_RATIO}", ratio <= MAX_REPORT_RATIO
            section.rows.append(Row(names[cells[0]], {ASYNC: ratio}, decimals=2, target=target, met=met))
    if len(section.rows) != len(names):
        raise OSError(f"{command[0]} did not finish")
    return [section]
