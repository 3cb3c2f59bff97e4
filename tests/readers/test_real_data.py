"""Other people's logs, snapshots and traces, which are not part of the project, give their known figures."""

import csv
import os
import sys
import unittest
from pathlib import Path

from reading import ReaderTest, Reading

DATA = Path(os.environ["VRAM_TEST_DATA"])


class RealData(ReaderTest):
    def test_logs(self):
        for name, figures in (("cntk_page.log", (10, 11, 2, 35225664, 5416, [108955528])),
                              ("rmm_6col_real.csv", (1, 1, 0, 1024, 0, []))):
            reading = Reading(DATA / "logs" / name)
            self.assert_no_warning(reading)
            self.assertEqual(reading.get_stats(), figures)
        self.assert_rejected(Reading(DATA / "logs/cntk_no_events.log"), "no events", "traceGPUMemoryAllocations")

    def test_snapshots(self):
        expected = {
            "attention_tiny": ((36, 26, 0, 3249143816, 31719428, []), 0, 3781165056),
            "lm_forward_bf16": ((1074, 937, 0, 779837440, 523811840, []), 137, 861929472),
            "lm_backward_windows": ((1950, 1721, 0, 13923997700, 1373919236, []), 229, 14180941824),
        }
        for name, figures in expected.items():
            reading = Reading(DATA / "snapshots" / f"{name}.pickle")
            self.assert_no_warning(reading)
            older = sum("existing" in event for event in reading.get_events("allocate"))
            self.assertEqual((reading.get_stats(), older, max(e.get("reserved", 0) for e in reading.events)), figures)

    def test_traces(self):
        rows = list(csv.DictReader((DATA / "traces/figures.tsv").read_text().splitlines(), delimiter="\t"))
        self.assertTrue(rows)
        for row in rows:
            with self.subTest(row["name"]):
                reading = Reading(DATA / "traces" / f"{row['name']}.trace.gz")
                self.assert_no_warning(reading)
                self.assertEqual(reading.get_stats(), (int(row["allocations"]), int(row["frees"]), 0,
                                                     int(row["peak_live_bytes"]), int(row["live_at_end_bytes"]), []))


if __name__ == "__main__":
    if not all((DATA / directory).is_dir() for directory in ("logs", "snapshots", "traces")):
        print(f"Skipped: there is no test data in {DATA}")
        sys.exit(77)
    unittest.main()
