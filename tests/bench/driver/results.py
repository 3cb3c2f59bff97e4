"""What the benchmark found, and its form as tables."""

import statistics
from dataclasses import dataclass, field

ASYNC, SYNCHRONOUS = "libvram", "synchronous"
OURS = (ASYNC, SYNCHRONOUS)


@dataclass
class Speedup:
    """How many times faster libvram was, in each round."""

    rounds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def quartiles(self) -> tuple[float, float]:
        low, _, high = statistics.quantiles(self.rounds, method="inclusive")
        return low, high

    def __str__(self) -> str:
        low, high = self.quartiles
        return f"{self.median:.1f} ({low:.1f}-{high:.1f})"


@dataclass
class Row:
    name: str
    figures: dict[str, float]  # by the allocator's label
    decimals: int = 0
    speedup: Speedup | None = None
    target: str = ""
    met: bool = True

    def cell(self, label: str) -> str:
        return f"{self.figures[label]:,.{self.decimals}f}" if label in self.figures else ""


@dataclass
class Section:
    title: str
    rows: list[Row] = field(default_factory=list)
    is_detail: bool = False  # printed on request, and left out of the benchmarks page


def markdown(lines: list[list[str]]) -> str:
    """A table that also reads well in a terminal. Empty columns are left out."""
    kept = [column for column in zip(*lines) if any(column[1:])]
    widths = [max(map(len, column)) for column in kept]
    lines = [list(line) for line in zip(*kept)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def table(section: Section, with_targets: bool = True) -> str:
    labels = list(dict.fromkeys(label for row in section.rows for label in row.figures))
    labels.sort(key=lambda label: OURS.index(label) if label in OURS else len(OURS))
    lines = [["", *labels, "Times faster", "Target"]]
    for row in section.rows:
        result = f"{row.target}: {'met' if row.met else 'MISSED'}" if row.target and with_targets else ""
        lines.append([row.name, *map(row.cell, labels), str(row.speedup or ""), result])
    return f"### {section.title}\n\n{markdown(lines)}"
