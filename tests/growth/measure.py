"""Measures the growth detector on labelled runs: measure.py VRAM tuning|held-out|TRACE_DIRECTORY [SEED_COUNT [FIRST]]"""

import gzip
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import held_out_families
import tuning_families
from programs import Case, Family, generate_case, plant_leak

EXPECTED_RESULTS = ("healthy passed", "leaking failed")


def generate_family_cases(families: list[Family], seeds: range) -> Iterator[Case]:
    for family in families:
        for seed in seeds:
            yield generate_case(family, seed, is_leaking=False)
            yield generate_case(family, seed, is_leaking=True)


def generate_trace_cases(directory: Path, seeds: range) -> Iterator[Case]:
    for path in sorted(directory.glob("*.trace.gz")):
        yield Case(path.name, gzip.decompress(path.read_bytes()).decode(), None)
        for seed in seeds:
            yield plant_leak(path, seed)


def classify_case(vram: str, case: Case) -> tuple[str, str]:
    """Returns the label and the outcome of `vram check --max-growth 0`, as "healthy passed", and its message."""
    command = [vram, "check", "-", "--json", "--max-growth", "0"]
    output = subprocess.run(command, input=case.log_text, capture_output=True, text=True, check=False).stdout
    (check,) = (check for check in json.loads(output)["checks"] if check["check"] == "growth")
    if case.leak_site is None:
        return f"healthy {check['outcome']}", check["message"]
    is_misattributed = check["outcome"] == "failed" and case.leak_site not in check["message"]
    return f"leaking {check['outcome']}{' elsewhere' * is_misattributed}", check["message"]


def count_results(vram: str, cases: Iterable[Case]) -> Counter[str]:
    """Also prints each unexpected result."""
    counts: Counter[str] = Counter()
    for case in cases:
        result, message = classify_case(vram, case)
        counts[result] += 1
        if result not in EXPECTED_RESULTS:
            print(f"{case.name}: {result}: {message}")
    return counts


def main(vram: str, case_set: str, seed_count: str = "50", first_seed: str = "0") -> None:
    seeds = range(int(first_seed), int(first_seed) + int(seed_count))
    families = {"tuning": tuning_families.FAMILIES, "held-out": held_out_families.FAMILIES}.get(case_set)
    cases = generate_family_cases(families, seeds) if families else generate_trace_cases(Path(case_set), seeds)
    for result, count in sorted(count_results(vram, cases).items()):
        print(f"{count:6} {result}")


if __name__ == "__main__":
    main(*sys.argv[1:])
