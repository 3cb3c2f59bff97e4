"""count_tests.py BUILD...: adds up the cases in Meson's test logs, and names what failed or was skipped."""

import json
import re
import sys
from collections import Counter
from pathlib import Path


def total(pattern: str, text: str) -> int:
    return sum(int(number) for number in re.findall(pattern, text, re.MULTILINE))


def count_cases(result: str, output: str) -> Counter[str]:
    """From the closing lines of Check and unittest. A program with neither is one case."""
    if result == "SKIP":
        return Counter(skipped=1)
    cases = total(r"%: Checks: (\d+)", output) + total(r"^Ran (\d+) tests? in", output)
    skipped = total(r"^(?:OK|FAILED) \(.*skipped=(\d+)", output)
    failed = 0
    if result not in ("OK", "EXPECTEDFAIL"):
        failed = max(1, total(r"(?:Failures: |Errors: |failures=|errors=)(\d+)", output))
    passed = max(0, max(1, cases) - skipped - failed)
    return Counter(passed=passed, failed=failed, skipped=skipped)


def reasons_to_skip(result: str, output: str) -> str:
    reasons = output.strip().splitlines()[-1:] if result == "SKIP" else re.findall(r"skipped '(.*)'$", output, re.M)
    return "; ".join(sorted(set(reasons))) or "no reason given"


def count_build(build: str) -> Counter[str]:
    log = Path(build, "meson-logs/testlog.json")
    tests = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    if not tests:
        print(f"failed: {build}: no test ran")
        return Counter(failed=1)
    counts: Counter[str] = Counter()
    for test in tests:
        output = test.get("stdout", "") + test.get("stderr", "")
        cases = count_cases(test["result"], output)
        if cases["failed"]:
            print(f"failed: {build}: {test['name']}")
        if cases["skipped"]:
            print(f"skipped: {build}: {test['name']} ({cases['skipped']}): {reasons_to_skip(test['result'], output)}")
        counts += cases
    return counts


if __name__ == "__main__":
    counts = sum(map(count_build, sys.argv[1:]), Counter[str]())
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    sys.exit(1 if counts["failed"] else 0)
