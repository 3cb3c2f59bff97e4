#!/usr/bin/env python3
"""What `vram report` reads from the logs of real runs: test_survival.py VRAM CRASH_CHILD [TEST...]. See crash_child.c."""

import itertools
import json
import os
import pathlib
import re
import signal
import struct
import subprocess
import sys
import tempfile
import unittest

THREADS = 3
KEPT = 40
MAX_BLOCKS = 600
SIGNALS = {"kill": signal.SIGKILL, "abort": signal.SIGABRT, "segfault": signal.SIGSEGV}


def get_possible_states(allocations, frees):
    """A thread's counts as they were, and with the call that had not returned, which may be in the log already."""
    frees_next = allocations - frees == KEPT
    return [(allocations, frees), (allocations + (not frees_next), frees + frees_next)]


def sum_states(states):
    """Allocations, frees and live bytes, given each thread's counts."""
    live = sum(n * THREADS + thread + 1 for thread, (allocated, freed) in enumerate(states) for n in range(freed, allocated))
    return sum(allocated for allocated, _ in states), sum(freed for _, freed in states), live


class CrashChildTest(unittest.TestCase):
    EXPECTED_WARNINGS = "starts in mid-run"

    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = pathlib.Path(directory.name)

    def start(self, ending, seed, **settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("VRAM_")}
        environment.update(VRAM_SIMULATE="on", VRAM_TRACE_FILE="run.log", **settings)
        return subprocess.Popen([CRASH_CHILD, ending, str(seed), f"counts.{seed}"], cwd=self.directory, env=environment)

    def report(self, *arguments):
        command = [VRAM, "report", *arguments]
        done = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0)
        warnings = [line for line in done.stderr.splitlines() if not re.search(self.EXPECTED_WARNINGS, line)]
        self.assertEqual(warnings, [])
        return done.stdout

    def get_totals(self, log="run.log"):
        report = json.loads(self.report(log, "--json"))
        device = report["devices"][0]
        self.assertEqual(device["unmatched_frees"], 0)
        return report["complete"], (device["allocations"], device["frees"], device["live_at_end_bytes"])


class Reports(CrashChildTest):
    WHOLE_RUN = sum_states([(MAX_BLOCKS, MAX_BLOCKS - KEPT)] * THREADS)

    def test_a_clean_run_is_read_whole_at_every_level(self):
        for level in "123":
            self.assertEqual(self.start("exit", 0, VRAM_TRACE=level).wait(), 0)
            self.assertEqual(self.get_totals(), (True, self.WHOLE_RUN))

    def test_processes_on_one_path_never_mix_their_logs(self):
        for child in [self.start("exit", seed, VRAM_TRACE="2", VRAM_LAUNCH="one") for seed in range(4)]:
            self.assertEqual(child.wait(), 0)
        self.assertEqual(len(json.loads(self.report("run.log", "--json"))["processes"]), 4)
        for log in ["run.log", *self.directory.glob("run.log.*")]:
            self.assertEqual(self.get_totals(log), (True, self.WHOLE_RUN))

    def test_a_rotated_log_names_the_owners_of_all_live_memory(self):
        for maximum, summed in [("256K", False), ("16K", True)]:
            with self.subTest(maximum=maximum):
                self.assertEqual(self.start("exit", 0, VRAM_TRACE="2", VRAM_TRACE_MAX=maximum).wait(), 0)
                self.assertEqual("; Summed = 1;" in (self.directory / "run.log").read_text(), summed)
                for _ in "with the rotated file", "alone":
                    complete, (allocations, _, live) = self.get_totals()
                    self.assertEqual((complete, live), (True, self.WHOLE_RUN[2]))
                    self.assertLess(allocations, self.WHOLE_RUN[0])
                    for thread in range(THREADS):
                        self.assertIn(f'"thread-{thread}"', self.report("run.log", "--json"))
                    (self.directory / "run.log.1").unlink(missing_ok=True)


class SuddenDeath(CrashChildTest):
    # A fatal signal can end a write between two pages. The totals show whether a returned call was lost.
    EXPECTED_WARNINGS = "starts in mid-run|has no line end"

    def kill(self, seed, **settings):
        """Returns the report's totals, and the totals that would be expected."""
        for path in self.directory.glob("run.log*"):  # or the next run would keep them beside its own
            path.unlink()
        ending = list(SIGNALS)[seed % len(SIGNALS)]
        self.assertEqual(self.start(ending, seed, VRAM_TRACE=str(1 + seed % 2), **settings).wait(), -SIGNALS[ending])
        counts = struct.iter_unpack("QQ", (self.directory / f"counts.{seed}").read_bytes())
        complete, actual = self.get_totals()
        self.assertFalse(complete)
        return actual, [sum_states(states) for states in itertools.product(*itertools.starmap(get_possible_states, counts))]

    def test_no_returned_call_is_lost_or_repeated(self):
        for seed in range(200):
            with self.subTest(seed=seed):
                self.assertIn(*self.kill(seed))

    def count_frees_on_disk(self):
        """Each has a size of its own, so one that is there twice counts once."""
        text = b"".join(path.read_bytes() for path in self.directory.glob("run.log*") if path.suffix in (".log", ".1"))
        buffer = (self.directory / "run.log.buf").read_bytes()
        part, _, length = struct.unpack_from("QQQ", buffer, 16)
        # After a burst the buffer still shows lines that were written out, to a part that may since have been dropped.
        if part >= max(map(int, re.findall(rb"; Part = (\d+)", text)), default=0):
            text += b"\n" + buffer[64 : 64 + length]
        return len(set(re.findall(rb"^Freed .*?; Cols = (\d+)(?:;.*)?\n", text, re.MULTILINE)))

    def test_no_returned_call_is_lost_during_rotation(self):
        for seed in range(200, 400):
            with self.subTest(seed=seed):
                max_kib = 16 if seed % 4 < 2 else 96
                (_, frees, live), expected = self.kill(seed, VRAM_TRACE_MAX=f"{max_kib}K")
                self.assertIn(live, [each[2] for each in expected])
                self.assertEqual(frees, self.count_frees_on_disk())
                sizes = {path.stat().st_ino: path.stat().st_size for path in self.directory.glob("run.log*")}
                self.assertLessEqual(sum(sizes.values()), max_kib * 1024)


if __name__ == "__main__":
    VRAM, CRASH_CHILD = map(os.path.abspath, sys.argv[1:3])
    unittest.main(argv=sys.argv[:1] + sys.argv[3:])
