"""Writes the figures into the manual, between each page's markers. The terminal output has more rows and columns."""

import platform
import re
import subprocess
from os import cpu_count
from pathlib import Path

from .allocators import ROOT
from .memory import DRIVER_CALLS, RESERVED, SMALLEST_LIMIT, SYNCHRONIZATIONS, memory_title
from .results import ASYNC, OURS, SYNCHRONOUS, Row, Section, markdown, table
from .speed import CHARGED_TIME, HOST_TIME
from .workloads import HELD_OUT, TRACES

PAGE = ROOT / "docs" / "benchmarks.md"


def fill(page: Path, name: str, text: str) -> None:
    marks = rf"(<!-- bench: {name} -->\n).*?(<!-- end -->)"
    page.write_text(re.sub(marks, lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text(), flags=re.DOTALL))


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    return f"Measured on {cpu_count()} cores of {model[1] if model else platform.machine()}, with `{compiler}`."


def find_row(sections: list[Section], title: str, name: str) -> Row | None:
    return next((row for one in sections if one.title == title for row in one.rows if row.name == name), None)


def format_speedup(row: Row | None) -> str:
    return f"{row.speedup.median:.1f}" if row and row.speedup else ""


def format_speed(sections: list[Section]) -> str:
    """One line for each row and its held-out twin. Of the peers, only the fastest is shown."""
    lines = [["Nanoseconds per call", "libvram", "Fastest peer", "Times faster", "Held out", "Charged"]]
    for row in next(section.rows for section in sections if section.title == HOST_TIME):
        if not row.name.endswith(HELD_OUT):
            peer = min((label for label in row.figures if label not in OURS), key=row.figures.__getitem__)
            held_out = find_row(sections, HOST_TIME, f"{row.name}, {HELD_OUT}")
            speedups = map(format_speedup, (row, held_out, find_row(sections, CHARGED_TIME, row.name)))
            lines.append([row.name, row.cell(ASYNC), f"{row.cell(peer)} {peer.split(',')[0]}", *speedups])
    return markdown(lines)


def format_by_allocator(rows: dict[str, Row | None]) -> str:
    columns = {
        ASYNC: "`vram_malloc_async`",
        SYNCHRONOUS: "`vram_malloc`",
        "RMM": "RMM",
        "PyTorch": "PyTorch",
        "CUB": "CUB",
    }
    return markdown([["", *columns.values()], *([name, *map(row.cell, columns)] for name, row in rows.items() if row)])


def format_memory(sections: list[Section]) -> str:
    names = {RESERVED: "reserved", DRIVER_CALLS: "driver calls", SMALLEST_LIMIT: "smallest limit"}
    return format_by_allocator(
        {
            f"{traces}: {name}": find_row(sections, memory_title(traces), measure.name)
            for measure, name in names.items()
            for traces in ("Traces", "Shapes", "Held out")
        }
    )


def format_headline(sections: list[Section]) -> str:
    return format_by_allocator(
        {
            "Nanoseconds per call": find_row(sections, HOST_TIME, TRACES.name),
            "The same, with CUDA's calls charged": find_row(sections, CHARGED_TIME, TRACES.name),
            "Peak reserved over peak live bytes": find_row(sections, memory_title("Traces"), RESERVED.name),
            "The same, on programs held out of tuning": find_row(sections, memory_title("Held out"), RESERVED.name),
            "Synchronizations per 1,000 calls": find_row(sections, memory_title("Traces"), SYNCHRONIZATIONS.name),
        }
    )


def update_docs(sections: list[Section]) -> None:
    others = [one for one in sections if one.title.startswith(("Tracing", "With virtual", "vram report"))]
    fill(PAGE, "speed", f"{machine()}\n\n{format_speed(sections)}")
    fill(PAGE, "memory", format_memory(sections))
    fill(PAGE, "others", "\n\n".join(table(section, with_targets=False) for section in others))
    fill(ROOT / "README.md", "headline", format_headline(sections))
