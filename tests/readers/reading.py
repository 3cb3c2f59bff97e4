"""Runs the readers through print-events, and sums up their events."""

import functools
import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

FORMATS = Path(os.environ["FORMATS"])
TEXT_SAMPLES = ["v1_level1.log", "v1_level2.log", "v1_level3.log", "cntk_windows.log", "cntk_linux_made.log",
                "rmm_6col_made.csv", "rmm_5col_made.csv", "plain.trace"]
LINE_LOGS = [name for name in TEXT_SAMPLES if name.endswith(".log")]


def sample(name):
    return (FORMATS / name).read_text(encoding="utf-8")


def with_banner(name):
    return ("Build info: \n" if name.startswith("cntk") else "") + sample(name)


def change_run_id(text, number=0):
    return re.sub(r"(?<=Run = )\w{4}", f"{number:04}", text)


def map_lines(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


class Reading:
    def __init__(self, *paths, stdin=b""):
        done = subprocess.run([os.environ["PRINT_EVENTS"], *map(str, paths)], input=stdin, capture_output=True,
                              check=False, timeout=120)
        if done.returncode not in (0, 2) or done.stderr:
            raise AssertionError(f"status {done.returncode}: {done.stderr.decode(errors='replace')}")
        *self.events, summary = json.loads(b"[" + b",".join(done.stdout.splitlines()) + b"]")
        self.store_summary(summary)

    def store_summary(self, summary):
        self.unread = summary["unread"]
        self.processes = summary["processes"]
        self.files = summary["files"]
        self.notes = "\n".join(summary["notes"])
        self.malformed_count = summary["malformed"]
        self.error = summary.get("error")

    def get_events(self, kind):
        return [event for event in self.events if event["kind"] == kind]

    def get_content(self, process=0, without=()):
        """One process's events, less what depends on the file's layout."""
        dropped = {"line", "process", *without}
        return [{key: value for key, value in event.items() if key not in dropped}
                for event in self.events if event["process"] == process]

    def get_stats(self, process=0):
        """Allocations, frees, unmatched frees, peak live bytes, live bytes at the end, and the failures' sizes."""
        live: dict[int, int] = {}
        failures = []
        allocations = frees = unmatched = peak = total = 0
        for event in self.get_content(process):
            if event["kind"] == "allocate":
                allocations += 1
                total += event["bytes"] - live.get(event["address"], 0)
                live[event["address"]] = event["bytes"]
                peak = max(peak, total)
            elif event["kind"] == "free":
                frees += 1
                unmatched += event["address"] not in live
                total -= live.pop(event["address"], 0)
            elif event["kind"] == "failure":
                failures.append(event["bytes"])
            elif event["kind"] == "clear":
                live, total = {}, 0
        return allocations, frees, unmatched, peak, total, failures


class Following(Reading):
    """Gains events with each poll."""

    def __init__(self, test, *paths):
        self.events = []
        self.program = subprocess.Popen([os.environ["PRINT_EVENTS"], "--follow", *map(str, paths)],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        test.addCleanup(self.program.communicate)

    def poll(self):
        """Whether anything has changed."""
        assert self.program.stdin and self.program.stdout
        os.write(self.program.stdin.fileno(), b"\n")
        while "kind" in (line := json.loads(self.program.stdout.readline())):
            self.events.append(line)
        self.store_summary(line)
        return bool(line["changed"])


@functools.lru_cache(maxsize=32)
def read(content):
    return Reading("-", stdin=content.encode() if isinstance(content, str) else content)


class ReaderTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)

    def write(self, name, content):
        path = self.directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def assert_no_warning(self, reading):
        self.assertEqual((reading.error, reading.notes, reading.malformed_count), (None, "", 0))

    def assert_matches_clean(self, content, clean_text, process_count=1):
        clean, reading = read(clean_text), read(content)
        self.assertEqual((reading.error, reading.malformed_count, len(reading.processes)), (None, 0, process_count),
                         reading.notes)
        for process in range(process_count):
            self.assertEqual(reading.get_content(process), clean.get_content())
            self.assertEqual(reading.processes[process]["complete"], 1)
        return reading

    def assert_rejected(self, reading, *parts):
        for part in parts:
            self.assertIn(part, reading.error or "it was read")
